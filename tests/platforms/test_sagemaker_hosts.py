"""Jobs with several hosts. Each host is a process of the image's entry point, and they meet on loopback."""

import inspect
import re
import shutil
import signal
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.datasets import dump_svmlight_file, load_digits
from sklearn.metrics import f1_score, log_loss

from devtools.command import wait_for
from devtools.saboteur import sabotage
from devtools.sagemaker import TrainingJob, built_in_regex, free_port, scraped, start_image
from devtools.sagemaker_container import emulated
from framework.platforms.sagemaker.hosts import HostsTrainer
from framework.trainers.xgboost.trainer import XGBoostTrainer
from framework.trainers.xgboost_dask.trainer import DaskTrainer

# Each pixel has 17 values, so one machine and several find the same bins, and so grow the same trees.
FEATURES, DIGITS = load_digits(return_X_y=True)
ROWS = np.column_stack([DIGITS >= 7, FEATURES])
TRAIN, VALID = ROWS[:1500], ROWS[1500:]
PARAMS = {"objective": "binary:logistic", "max_depth": 3}
SAMPLING = {"subsample": 0.7, "colsample_bytree": 0.7}
PARQUET = "application/x-parquet"
LEAN = ("hooks.report=null", "hooks.checkpoint.every_n_steps=2")


def as_csv(*parts):
    return {f"part-{n}": partial(np.savetxt, X=part, fmt="%g", delimiter=",") for n, part in enumerate(parts)}


def table(rows):
    return pd.DataFrame(rows).add_prefix("c")


def job_of(folder, instances=2, sharded_from=0, train=(TRAIN[:400], TRAIN[400:]), **hyperparameters):
    job = TrainingJob(folder, instances)
    job.set(**{"num_round": 10} | PARAMS | hyperparameters)
    job.channel("train", as_csv(*train), sharded_from=sharded_from)
    job.channel("validation", as_csv(VALID), sharded_from=sharded_from)  # sharded, only one host gets any
    return job


def finish(hosts, code=0):
    return [host.finish(code) for host in hosts]


def delivered(job):
    """The model, once it is clear that the first host alone has written one."""
    assert not [path for host in job.hosts[1:] for path in host.model.iterdir()]
    return (job.first.model / "xgboost-model").read_bytes()


def check_like_one_machine(job, params=PARAMS, rows=TRAIN, rounds=10, **matrix):
    booster = xgboost.train(params, xgboost.DMatrix(rows[:, 1:], rows[:, 0], **matrix), rounds)
    expected = booster.predict(xgboost.DMatrix(rows[:, 1:]))
    np.testing.assert_allclose(emulated(job.first.model, rows[:, 1:]), expected, atol=1e-5)


@pytest.mark.parametrize("sharded_from", [0, pytest.param(None, marks=pytest.mark.slow)])
def test_two_hosts_train_the_model_of_one_machine(command, tmp_path, sharded_from):
    """One shard holds a single class."""
    rows = TRAIN[np.argsort(TRAIN[:, 0], kind="stable")]
    job = job_of(tmp_path, 2, sharded_from, (rows[:400], rows[400:]), eval_metric="logloss,f1")
    first, second = finish(job.start(command))
    check_like_one_machine(job)
    assert "Read 1,500 training and 297 validation rows" in first.err
    assert "Empty dataset" not in first.out + first.err + second.out + second.err

    predicted = emulated(job.first.model, VALID[:, 1:])
    expected = {
        "f1": f1_score(VALID[:, 0], predicted > 0.5, average="macro"),
        "logloss": log_loss(VALID[:, 0], predicted),
    }
    for name, value in expected.items():
        assert scraped(first.out, built_in_regex(name))[-1] == pytest.approx(value, abs=1e-5)
        assert not scraped(second.out, built_in_regex(name))
    assert delivered(job)
    assert not list(job.hosts[1].checkpoints.iterdir())
    assert [host.outcome() for host in job.hosts] == [{"success": ""}] * 2


@pytest.mark.slow
def test_the_first_of_three_hosts_has_no_training_rows(command, tmp_path):
    """It has all validation rows, though. The rows have weights, and ten classes."""
    weights = 1 + np.arange(len(DIGITS)) % 3
    rows = np.column_stack([DIGITS, weights, FEATURES])
    params = {"objective": "multi:softprob", "num_class": 10, "max_depth": 2}
    job = job_of(tmp_path, 3, 1, (rows[:5], rows[5:1500]), csv_weights=1, num_round=3, **params)
    job.channel("validation", as_csv(rows[1500:]), sharded_from=0)
    first, *_ = finish(job.start(command, *LEAN))
    assert "The channel 'train' has no rows for 127.0.0.1." in first.err
    assert "297 validation rows" in first.err
    check_like_one_machine(job, params, np.delete(rows, 1, axis=1)[:1500], 3, weight=weights[:1500])


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["binary:logistic", "rank:ndcg"])
def test_libsvm_shards_of_different_widths(command, tmp_path, objective):
    rows = TRAIN.copy()
    rows[:400, 30:] = 0
    groups = np.arange(len(rows)) // 20 if objective == "rank:ndcg" else None

    def save(part, path):
        dump_svmlight_file(rows[part, 1:], rows[part, 0], path, query_id=None if groups is None else groups[part])

    job = job_of(tmp_path, 3, objective=objective)
    job.channel("train", {"a": partial(save, slice(400)), "b": partial(save, slice(400, None))}, None, sharded_from=0)
    job.channel("validation", {"c": partial(save, slice(400, 700))}, None)
    finish(job.start(command, *LEAN))
    check_like_one_machine(
        job,
        PARAMS | {"objective": objective},
        np.column_stack([rows[:, 0], np.where(rows, rows, np.nan)[:, 1:]]),
        qid=groups,
    )


@pytest.mark.slow
@pytest.mark.parametrize("lowest", [0, 1])
def test_the_index_0_on_any_host_spares_the_warning(command, tmp_path, lowest):
    job = TrainingJob(tmp_path, 2)
    job.set(num_round=1)
    texts = {"a": "1 1:3\n2 2:5\n", "b": "1 1:4\n" * 99 + f"1 {lowest}:0\n"}
    files = {name: lambda path, text=text: Path(path).write_text(text) for name, text in texts.items()}
    job.channel("train", files, "text/libsvm", sharded_from=0)
    first, _ = finish(job.start(command, *LEAN))
    assert ("Add 0:0 to each request" in first.err) == bool(lowest)


@pytest.mark.slow
@pytest.mark.parametrize("sharded_from", [0, 1])
def test_parquet_columns_are_matched_by_name_across_hosts(command, tmp_path, sharded_from):
    job = job_of(tmp_path)
    files = {"part-9": table(TRAIN[:400]).to_parquet, "part-10": table(TRAIN[400:]).iloc[:, ::-1].to_parquet}
    job.channel("train", files, PARQUET, sharded_from=sharded_from)
    job.channel("validation", {"c": table(VALID).sort_index(axis=1, ascending=False).to_parquet}, PARQUET)
    table(VALID).iloc[:, ::-1].to_parquet(tmp_path / "test.parquet")
    first, _ = finish(job.start(command, *LEAN, f"data.test={tmp_path}/test.parquet"))
    check_like_one_machine(job)
    loss = log_loss(VALID[:, 0], emulated(job.first.model, VALID[:, 1:]))
    assert float(re.search(r"test/logloss ([\d.]*\d)", first.err)[1]) == pytest.approx(loss, abs=1e-4)
    assert scraped(first.out, built_in_regex("logloss"))[-1] == pytest.approx(loss, abs=1e-5)


@pytest.mark.slow
def test_whatever_stops_the_hosts_they_resume_to_the_identical_model(command, tmp_path):
    settings = {"num_round": 20, "save_model_on_termination": "true", **SAMPLING}
    unbroken = job_of(tmp_path / "unbroken", **settings)
    finish(unbroken.start(command, *LEAN))
    job = job_of(tmp_path / "broken", **settings)

    def restart(*overrides):
        for host in job.hosts:
            host.replace()
        return job.start(command, *LEAN, *overrides)

    def stalled_at(step):
        hosts = restart(*sabotage("stall", step))
        wait_for((tmp_path / "stalled").exists)
        return hosts

    def rounds_of(done):
        return [int(number) for number in scraped(done.out, r"^\[(\d+)\]")]

    # The second host dies.
    first, second = stalled_at(3)
    second.kill()
    (tmp_path / "stalled").unlink()
    first.finish(1)
    assert "Start the job again" in job.first.outcome()["failure"]

    # The first host dies, and the second does not wait for it.
    first, second = restart(*sabotage("SIGKILL", 7))
    assert rounds_of(first.finish(-signal.SIGKILL))[0] == 2
    second.finish(1)

    # Only the second host is told to stop. The platform has given it a copy of the checkpoints, which now grows stale.
    shutil.copytree(job.first.checkpoints, job.hosts[1].checkpoints, dirs_exist_ok=True)
    stale = sorted(job.hosts[1].checkpoints.rglob("*"))
    first, second = stalled_at(9)
    second.process.terminate()
    (tmp_path / "stalled").unlink()
    stopped = rounds_of(finish([first, second])[0])
    assert stopped[0] == 6 and stopped[-1] < 19
    assert xgboost.Booster(model_file=bytearray(delivered(job))).num_boosted_rounds() == stopped[-1] + 1

    # Each host now gets the other's files.
    job.channel("train", as_csv(TRAIN[:400], TRAIN[400:]), sharded_from=1)
    first, _ = finish(restart())
    assert rounds_of(first) == list(range(stopped[-1] + 1, 20))
    assert "may differ" not in first.err
    assert delivered(job) == delivered(unbroken)
    assert sorted(job.hosts[1].checkpoints.rglob("*")) == stale

    # The run is finished, and a new machine needs only its model.
    finish(restart())
    assert delivered(job) == delivered(unbroken)


@pytest.mark.slow
def test_rows_that_are_divided_otherwise_resume_with_a_warning(command, tmp_path):
    job = job_of(tmp_path, num_round=4)
    finish(job.start(command, *LEAN))
    job.set(num_round=10, **PARAMS)
    job.channel("train", as_csv(TRAIN[:900], TRAIN[900:]), sharded_from=0)
    first, _ = finish(job.start(command, *LEAN))
    assert "the hosts' shares" in first.err
    assert "may differ" in first.err
    check_like_one_machine(job)


@pytest.mark.slow
def test_sigterm_on_every_host_and_the_containers_checkpoint_on_one(command, tmp_path):
    job = job_of(tmp_path, sharded_from=None)
    matrix = xgboost.DMatrix(TRAIN[:, 1:], TRAIN[:, 0])
    xgboost.train(PARAMS, matrix, 4).save_model(job.first.checkpoints / "xgboost-checkpoint_3.ubj")
    (job.hosts[1].checkpoints / "xgboost-checkpoint_7.ubj").write_bytes(b"{L")
    hosts = job.start(command, *LEAN, *sabotage("stall", 3))
    wait_for((tmp_path / "stalled").exists)
    for host in hosts:
        host.process.terminate()
    (tmp_path / "stalled").unlink()
    assert "Stopped at step 3" in finish(hosts, 143)[0].err

    first, _ = finish(job.start(command, *LEAN))
    assert scraped(first.out, r"^\[(\d+)\]") == [7, 8, 9]
    check_like_one_machine(job)


def with_other_copy(job):
    job.channel("train", as_csv(TRAIN))
    np.savetxt(job.hosts[1].base / "input/data/train/part-0", TRAIN[1:], fmt="%g", delimiter=",")


def with_a_bad_label(job):
    job.set(num_round=3, objective="count:poisson")
    job.channel("train", as_csv(TRAIN, np.vstack([TRAIN, -TRAIN[7:8]])), sharded_from=0)


def with_an_idle_host_and_median_leaves(job):
    job.set(num_round=3, objective="reg:absoluteerror")
    job.channel("train", as_csv(TRAIN), sharded_from=1)


def with_a_renamed_column(job):
    files = {"a": table(TRAIN).to_parquet, "b": table(TRAIN).rename(columns={"c5": "b5"}).to_parquet}
    job.channel("train", files, PARQUET, sharded_from=0)


MISTAKES = {
    "has the column 'b5'": with_a_renamed_column,
    "needs training rows on every host": with_an_idle_host_and_median_leaves,
    "has 63 features": lambda job: job.channel("train", as_csv(TRAIN, TRAIN[:, :-1]), sharded_from=0),
    "On the host 127.0.0.2": lambda job: (job.hosts[1].base / "input/data/train/part-2").write_text("1,2\n3,4\n"),
    "the hosts have different rows": with_other_copy,
    "No host has a file in the channel 'validation'": lambda job: job.channel("validation", {}, sharded_from=0),
    "label must be non": with_a_bad_label,
    "num_class is missing": lambda job: job.set(num_round=3, objective="multi:softprob"),
}


@pytest.mark.slow
@pytest.mark.parametrize("reason", MISTAKES)
def test_every_host_reports_a_refusal(command, tmp_path, reason):
    job = job_of(tmp_path)
    MISTAKES[reason](job)
    finish(job.start(command), 2)
    for host in job.hosts:
        assert reason in host.outcome()["failure"]
        assert not list(host.checkpoints.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("position", [0, 1])
def test_a_host_that_stays_alone_gives_up(command, tmp_path, position):
    host = job_of(tmp_path).hosts[position]
    start_image(command, "train", f"trainer.port={free_port()}", "trainer.wait_seconds=1", env=host.environment).finish(
        1
    )
    assert "have not met" in host.outcome()["failure"]


@pytest.mark.parametrize(
    ("override", "reason"),
    [("trainer.params.tree_method=exact", "hist or approx"), ("task=cv", "Several hosts train one run")],
)
def test_what_several_hosts_cannot_do_is_refused_before_they_meet(cli, tmp_path, monkeypatch, override, reason):
    host = job_of(tmp_path).hosts[1]
    monkeypatch.setenv("SAGEMAKER_BASE_DIR", str(host.base))
    cli("platform=sagemaker", "trainer.wait_seconds=1", f"trainer.port={free_port()}", override, code=2)
    assert reason in host.outcome()["failure"]


@pytest.mark.parametrize("trainer", [HostsTrainer, DaskTrainer])
def test_a_spread_trainer_has_the_settings_and_defaults_of_the_plain_one(trainer):
    plain, spread = (
        {name: each.default for name, each in inspect.signature(kind).parameters.items()}
        for kind in (XGBoostTrainer, trainer)
    )
    assert plain == {name: spread[name] for name in plain}
