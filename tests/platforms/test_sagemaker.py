"""`platform=sagemaker`, in a folder laid out as the platform does it."""

import gzip
import json
import re
import threading
import time
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import xgboost
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import log_loss

from devtools import stored
from devtools.s3_server import BUCKET, s3_server
from devtools.saboteur import sabotage
from devtools.sagemaker import TrainingJob, built_in_regex, scraped, start_image
from devtools.sagemaker_container import emulated
from framework import TRANSFORMS, Transform
from framework.runs import status

PARAMS = {"objective": "binary:logistic", "max_depth": 3, "eta": 0.2}
PLATFORM = "platform=sagemaker"


class Job:
    """A job on one host, with real flights in its channels."""

    def __init__(self, folder, flights):
        self.platform = TrainingJob(folder)
        self.host = self.platform.first
        self.base, self.checkpoints, self.outcome = self.host.base, self.host.checkpoints, self.host.outcome
        self.rows = flights[["late", "distance", "sched_dep_time", "month", "temp"]][::10].dropna()
        self.matrix = xgboost.DMatrix(self.rows.to_numpy()[:, 1:], self.rows.late)
        self.set()
        self.channels("text/csv", SAVERS["CSV"])

    def set(self, **more):
        self.platform.set(**{"num_round": 12} | PARAMS | more)

    def channels(self, content_type, save, keys=("a", "b", "c")):
        parts = [partial(save, rows) for rows in (self.rows[:900], self.rows[900:], self.rows[:300])]
        self.platform.channel("train", dict(zip(keys[:2], parts, strict=False)), content_type)
        self.platform.channel("validation", {keys[2]: parts[2]}, content_type)

    def model(self):
        assert [path.name for path in self.host.model.iterdir()] == ["xgboost-model"]
        return xgboost.Booster(model_file=bytearray((self.host.model / "xgboost-model").read_bytes()))

    def check_model(self, rounds=12):
        expected = xgboost.train(PARAMS, self.matrix, rounds).predict(self.matrix)
        assert np.allclose(self.model().predict(self.matrix), expected, atol=1e-6)
        assert np.allclose(emulated(self.host.model, self.rows.to_numpy()[:, 1:]), expected, atol=1e-6)


@pytest.fixture
def job(tmp_path, flights, monkeypatch):
    job = Job(tmp_path, flights)
    monkeypatch.setenv("SAGEMAKER_BASE_DIR", str(job.base))
    return job


def rounds_in(log):
    return [
        int(number) for number in re.findall(r"(?m)^\[(\d+)\]\ttrain-\w+:\d\.\d{5}\t.*validation-\w+:\d\.\d{5}$", log)
    ]


SAVERS = {
    "CSV": lambda rows, path: rows.to_csv(path, header=False, index=False),
    None: lambda rows, path: dump_svmlight_file(rows.iloc[:, 1:], rows.late, path),
    "application/x-parquet": lambda rows, path: rows.to_parquet(path, index=False),
}


@pytest.mark.parametrize("content_type", SAVERS)
def test_a_job_gives_the_model_of_plain_xgboost(cli, job, content_type):
    job.channels(content_type, SAVERS[content_type])
    assert rounds_in(cli(PLATFORM).out) == list(range(12))
    job.check_model()
    assert job.outcome() == {"success": ""}


def test_weights_early_stopping_and_the_tuners_metric(cli, job):
    job.channels("csv", lambda rows, path: SAVERS["CSV"](rows.assign(w=rows.month).iloc[:, [0, 5, 1, 2, 3, 4]], path))
    job.set(
        csv_weights=1, eval_metric="error,logloss", _tuning_objective_metric="validation:auc", early_stopping_rounds=30
    )
    assert "validation-auc" in cli(PLATFORM).out
    job.matrix.set_weight(job.rows.month)
    job.check_model(stored.result(stored.local(job.checkpoints / "framework"))["best_step"])


def test_a_spot_interruption(command, cli, job, s3, monkeypatch):
    monkeypatch.setenv("TRAINING_JOB_NAME", "job-1")
    job.set(save_model_on_termination="true", sagemaker_s3_output=s3.url)
    (job.base / "output/intermediate/plots").mkdir(parents=True)
    (job.base / "output/intermediate/plots/a.txt").write_text("a")
    start_image(command, "train", *sabotage("SIGTERM", 5), env={}).finish(0)
    assert "failure" not in job.outcome()
    job.check_model(5)
    assert stored.everything(s3) == {"job-1/output/intermediate/plots/a.txt": b"a"}
    for expected in (list(range(5, 12)), [11]):
        job.host.replace()
        assert rounds_in(cli(PLATFORM).out) == expected
        job.check_model()
        assert job.outcome() == {"success": ""}


@pytest.mark.parametrize(("name", "keeps_current", "code"), [("SIGTERM", "false", 143), ("SIGHUP", "true", 129)])
@pytest.mark.slow
def test_any_other_stop_is_a_failure(command, job, name, keeps_current, code):
    job.set(save_model_on_termination=keeps_current)
    start_image(command, "train", *sabotage(name, 5), env={}).finish(code)
    assert job.outcome() == {"failure": f"Stopped by {name}."}


def test_the_model_after_a_checkpoint_can_be_served(cli, job):
    job.set(save_model_on_termination="true", num_round=30)
    cli(PLATFORM, "hooks.checkpoint.every_n_steps=1", *sabotage("raise", 25), code=1)
    rounds = job.model().num_boosted_rounds()
    assert 1 < rounds <= 25
    job.check_model(rounds)


@pytest.mark.parametrize("content_type", ["CSV", "application/x-parquet"])
def test_the_names_of_folders_are_no_features(cli, job, content_type):
    job.channels(content_type, SAVERS[content_type], ["year=2023/1=9/a", "year=2024/b", "c"])
    for _ in range(2):
        cli(PLATFORM)
        assert job.model().num_features() == 4
        job.check_model()


def test_without_the_platforms_files_nothing_is_trained_or_written(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("SAGEMAKER_BASE_DIR", str(tmp_path / "ml"))
    assert "Set SAGEMAKER_BASE_DIR" in cli(PLATFORM, code=2).err
    assert not list(tmp_path.iterdir())


def test_a_run_that_began_without_the_containers_checkpoint_goes_on_without_it(cli, job):
    """Earlier releases passed over a file of this name."""
    job.set(num_round=5)
    cli(PLATFORM)
    xgboost.train({"max_depth": 1}, job.matrix, 9).save_model(job.checkpoints / "xgboost-checkpoint_8.ubj")
    job.set()
    assert "xgboost-checkpoint_8.ubj is not used" in cli(PLATFORM).err
    job.check_model()


def test_it_takes_over_from_a_newer_container(cli, job):
    """That leaves the saving to XGBoost's own callback."""
    callback = xgboost.callback.TrainingCheckPoint(job.checkpoints, name="xgboost-checkpoint", interval=1)
    xgboost.train(PARAMS, job.matrix, 11, callbacks=[callback])
    assert rounds_in(cli(PLATFORM).out) == [11]
    job.check_model()


@pytest.mark.parametrize("total", [14, 10])
def test_it_takes_over_from_an_earlier_job(cli, job, total):
    for number, kind in ((8, "ubj"), (9, "json"), (10, "ubj")):
        booster = xgboost.train(PARAMS, job.matrix, number + 1)
        booster.set_attr(best_ntree_limit="4")  # as early stopping leaves it in XGBoost 1.7
        saved = booster.save_raw(kind)
        (job.checkpoints / f"xgboost-checkpoint.{number}").write_bytes(saved[:-99] if number == 10 else saved)
    (job.checkpoints / "xgboost-checkpoint.99.sagemaker-uploaded").touch()
    before = {path: path.read_bytes() for path in job.checkpoints.iterdir()}
    job.set(num_round=total)
    done = cli(PLATFORM, "hooks.checkpoint.every_n_steps=1")
    assert "xgboost-checkpoint.10 is damaged" in done.err
    assert rounds_in(done.out) == list(range(10, total))
    job.check_model(total)
    assert {path: path.read_bytes() for path in before} == before


def test_files_that_the_agent_is_uploading_are_not_deleted(cli, job, monkeypatch):
    """The stand-in agent takes a while over each file, and never finishes the first."""
    monkeypatch.setattr("framework.runs.checkpoints.pruner._LONGEST_WAIT", 6)
    monkeypatch.setattr("framework.runs.checkpoints.pruner._MOST_COMMITS", 1)
    from framework.storage.backends.local import MirroredBackend

    put, uploads, lost = MirroredBackend.put, [], []

    def upload(path):
        time.sleep(0.3)
        lost.extend([] if (job.base / path).exists() else [path])
        (job.base / f"{path}.sagemaker-uploaded").touch()

    def put_and_mark(backend, path, content):
        put(backend, path, content)
        (job.base / f"{path}.sagemaker-uploading").touch()
        if not path.endswith("s000001.ckpt"):
            uploads.append(threading.Thread(target=upload, args=(path,)))
            uploads[-1].start()

    monkeypatch.setattr(MirroredBackend, "put", put_and_mark)
    job.set(num_round=25)
    assert "still uploading" in cli(PLATFORM, "hooks.checkpoint.every_n_steps=1").err
    for thread in uploads:
        thread.join()
    run = stored.local(job.checkpoints / "framework")
    assert not lost
    assert stored.steps(run) == [1, 21, 22, 23, 24, 25]
    assert status.verify(run) == []


MISTAKES = {
    "script mode": lambda job: job.set(sagemaker_program='"train.py"', sagemaker_submit_directory='"s3://b/code"'),
    "_kfold": lambda job: job.set(_kfold=3),
    "a channel has one. Use survival:cox.": lambda job: job.set(objective="survival:aft"),
    "Pipe mode": lambda job: job.host.write("inputdataconfig", {"train": {"TrainingInputMode": "Pipe"}}),
    "one label": lambda job: job.channels("text/csv; label_size=2", SAVERS["CSV"]),
    "hold text or dates: 6, 5": lambda job: job.channels(
        "csv", lambda rows, path: SAVERS["CSV"](rows.assign(day="2013-01-05", carrier="UA"), path)
    ),
    "multi_output_tree": lambda job: job.set(
        objective="multi:softprob", num_class=3, multi_strategy="multi_output_tree"
    ),
    "pickled": lambda job: (job.checkpoints / "xgboost-checkpoint_3.pkl").write_bytes(b"\x80" + bytes(200)),
    "num_round": lambda job: job.set(num_round="many"),
    "Did you mean 'max_depth'": lambda job: job.set(max_dept=3),
    "Number them from 0": lambda job: job.channels(
        "csv", lambda rows, path: SAVERS["CSV"](rows.assign(late=rows.late + 1), path)
    ),
    "subsample": lambda job: job.set(subsample=7),
    "content type": lambda job: job.channels("application/x-recordio-protobuf", SAVERS["CSV"]),
    "save it again": lambda job: (job.checkpoints / "xgboost-checkpoint.3").write_bytes(b"binf" + bytes(200)),
}


@pytest.mark.parametrize("reason", MISTAKES)
def test_a_refusal_reaches_the_platform(cli, job, reason):
    MISTAKES[reason](job)
    cli(PLATFORM, code=2)
    assert list(job.outcome()) == ["failure"]
    assert reason in job.outcome()["failure"]
    assert not list(job.base.glob("model/*"))


def test_a_script_that_the_environment_names_is_refused(cli, job, monkeypatch):
    monkeypatch.setenv("SAGEMAKER_PROGRAM", "train.py")
    assert "script mode" in cli(PLATFORM, code=2).err


def test_the_command_line_wins_over_the_platform(cli, job):
    job.set(max_depth=9)
    cli(PLATFORM, "trainer.params.max_depth=3")
    job.check_model()


def test_weights_in_libsvm_and_an_empty_part(cli, job):
    def save(rows, path):
        pairs = (" ".join(f"{n}:{value}" for n, value in enumerate(row[1:])) for row in rows.to_numpy())
        Path(path).write_text("".join(f"{y}{':3' * y} {text}\n" for y, text in zip(rows.late, pairs, strict=True)))

    job.channels("libsvm", save)
    (job.base / "input/data/train/empty").touch()
    cli(PLATFORM)
    job.matrix.set_weight(1 + 2 * job.rows.late)
    job.check_model()


def test_only_damaged_checkpoints_stop_the_job(cli, job):
    (job.checkpoints / "xgboost-checkpoint.1").write_bytes(b"{L")
    assert "Every xgboost-checkpoint file" in cli(PLATFORM, code=1).err


@TRANSFORMS.register_module("reordered", force=True)
class Reordered(Transform):
    def __call__(self, table):
        return table.select(table.column_names[::-1])


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (["data.transforms=[{type:reordered}]"], "cannot apply transforms"),
        (["task=cv", "data.valid=null"], "delivers one model"),
    ],
)
def test_what_cannot_be_served_is_refused(cli, job, settings, reason):
    cli(PLATFORM, *settings, code=2)
    assert reason in job.outcome()["failure"]
    assert (list(job.checkpoints.iterdir()), list(job.host.model.iterdir())) == ([], [])


def test_the_caller_is_told_the_threshold_and_the_column_to_leave_out(cli, job):
    log = cli(PLATFORM, "model.threshold=f1", "data.id=4").err
    threshold = json.loads((job.checkpoints / "framework/model/schema.json").read_text())["threshold"]
    assert f"predict 1 for a probability of {threshold} or more" in log
    assert "the column '4' is no feature" in log
    assert job.model().num_features() == 3


def test_the_caller_is_told_of_dropped_columns_and_missing_values(cli, job):
    log = cli(PLATFORM, "data.drop=['2']", "data.missing=['-999']").err
    assert "data.drop: the column '2' is no feature" in log
    assert "takes -999 for values" in log


@pytest.mark.parametrize("zero_based", [True, False])
def test_libsvm_that_the_container_would_shift_gets_a_warning_and_a_way_out(cli, job, zero_based):
    job.channels(None, lambda rows, path: dump_svmlight_file(rows.iloc[:, 1:], rows.late, path, zero_based=zero_based))
    assert ("Add 0:0 to each request" in cli(PLATFORM).err) != zero_based
    lines = (job.base / "input/data/validation/c").read_text().splitlines()
    right = xgboost.train(PARAMS, job.matrix, 12).predict(job.matrix)[: len(lines)]
    assert np.allclose(emulated(job.host.model, "\n".join(lines)), right, atol=1e-6) == zero_based
    if not zero_based:
        body = "\n".join(line.replace(" ", " 0:0 ", 1) for line in lines)
        assert np.allclose(emulated(job.host.model, body), right, atol=1e-6)


PARQUET = "application/x-parquet"


@pytest.mark.parametrize("other", ["year=2024/b", "c"])
def test_parquet_columns_are_matched_by_name(cli, job, other):
    def save(rows, path):
        (rows.iloc[:, ::-1] if path.endswith(f"/{other}") else rows).to_parquet(path)

    job.channels(PARQUET, save, ["year=2023/a", "year=2024/b", "c"])
    for _ in range(2):
        last = cli(PLATFORM).out.splitlines()[-1]
        job.check_model()
    loss = log_loss(job.rows.late[:300], job.model().predict(job.matrix)[:300])
    assert scraped(last, built_in_regex("logloss")) == pytest.approx([loss], abs=1e-5)


@pytest.mark.parametrize("index", [["row"], ["row", "day"]])
def test_a_saved_index_is_no_feature(cli, job, index):
    def save(rows, path):
        rows.assign(**dict.fromkeys(index, rows.late * 7)).set_index(index).to_parquet(path)

    job.channels(PARQUET, save)
    cli(PLATFORM)
    job.check_model()


@pytest.mark.parametrize("compression", ["gzip", "zip"])
def test_packed_parquet_files_are_matched_by_name_too(cli, job, compression):
    def save(rows, path):
        content = (rows.iloc[:, ::-1] if path.endswith("/b") else rows).to_parquet()
        if compression == "gzip":
            Path(path).write_bytes(gzip.compress(content))
        else:
            with zipfile.ZipFile(path, "w") as archive:
                archive.writestr("rows.parquet", content)

    job.channels(PARQUET, save)
    cli(PLATFORM)
    job.check_model()


@pytest.mark.parametrize("key", ["data.valid", "data.test"])
def test_another_order_outside_the_channels_is_refused(cli, job, tmp_path, key):
    job.channels(PARQUET, SAVERS[PARQUET])
    job.rows.iloc[:, [0, 2, 1, 3, 4]].to_parquet(tmp_path / "own.parquet")
    assert "in another order than the training file a" in cli(PLATFORM, f"{key}=own.parquet", code=2).err
    job.rows.assign(further=0).to_parquet(tmp_path / "own.parquet")
    cli(PLATFORM, f"{key}=own.parquet")


def test_a_test_file_at_a_url_is_opened_with_the_data_options(cli, job):
    job.channels(PARQUET, SAVERS[PARQUET])
    with s3_server() as server:
        url = f"s3://{BUCKET}/test.parquet"
        server.client().put_object(Bucket=BUCKET, Key="test.parquet", Body=job.rows.to_parquet())
        options = [f"+data.options.{name}='{value}'" for name, value in server.options.items()]
        with pytest.MonkeyPatch.context() as patch:
            for name, value in server.environment("http://127.0.0.1:1").items():  # a closed port
                patch.setenv(name, value)
            assert "test/logloss" in cli(PLATFORM, f"data.test={url}", "storage.retry_seconds=1", *options).err


@pytest.mark.parametrize("other", ["b", "c"])
def test_parquet_files_with_other_names_are_refused(cli, job, other):
    def save(rows, path):
        rows.rename(columns={"temp": "dew"} if path.endswith(f"/{other}") else {}).to_parquet(path)

    job.channels(PARQUET, save)
    cli(PLATFORM, code=2)
    assert f"/{other} and the training file a has the column 'dew'" in job.outcome()["failure"]
