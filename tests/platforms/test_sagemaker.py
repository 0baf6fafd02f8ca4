"""`platform=sagemaker`, in a folder laid out as the platform does it."""

import json
import re
import shutil
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import xgboost
from sklearn.datasets import dump_svmlight_file

from devtools import stored
from devtools.saboteur import sabotage
from framework import TRANSFORMS, Transform
from framework.runs import status

PARAMS = {"objective": "binary:logistic", "max_depth": 3, "eta": 0.2}
PLATFORM = "platform=sagemaker"


class Job:
    def __init__(self, base, flights):
        self.base, self.checkpoints = base, base / "checkpoints"
        self.rows = flights[["late", "distance", "sched_dep_time", "month", "temp"]][::10].dropna()
        self.matrix = xgboost.DMatrix(self.rows.to_numpy()[:, 1:], self.rows.late)
        self.checkpoints.mkdir(parents=True)
        self.write("checkpointconfig", {"LocalPath": str(self.checkpoints)})
        self.write("resourceconfig", {"current_host": "algo-1", "hosts": ["algo-1"]})
        self.set()
        self.channels("text/csv", lambda rows, path: rows.to_csv(path, header=False, index=False))

    def write(self, name, fields):
        (self.base / "input/config").mkdir(parents=True, exist_ok=True)
        (self.base / f"input/config/{name}.json").write_text(json.dumps(fields))

    def set(self, **more):
        self.write("hyperparameters", {name: str(value) for name, value in ({"num_round": 12} | PARAMS | more).items()})

    def channels(self, content_type, save):
        kind = {"ContentType": content_type} if content_type else {}
        self.write("inputdataconfig", {"train": kind, "validation": kind})
        for name, rows in {
            "train/a": self.rows[:900],
            "train/b": self.rows[900:],
            "validation/c": self.rows[:300],
        }.items():
            (path := self.base / "input/data" / name).parent.mkdir(parents=True, exist_ok=True)
            save(rows, str(path))

    def model(self):
        assert [path.name for path in (self.base / "model").iterdir()] == ["xgboost-model"]
        return xgboost.Booster(model_file=bytearray((self.base / "model/xgboost-model").read_bytes()))

    def check_model(self, rounds=12):
        expected = xgboost.train(PARAMS, self.matrix, rounds).predict(self.matrix)
        assert np.allclose(self.model().predict(self.matrix), expected, atol=1e-6)

    def outcome(self):
        return {path.name: path.read_text() for path in (self.base / "output").iterdir() if path.is_file()}


@pytest.fixture
def job(tmp_path, flights, monkeypatch):
    monkeypatch.setenv("SAGEMAKER_BASE_DIR", str(tmp_path / "ml"))
    return Job(tmp_path / "ml", flights)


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
    command(PLATFORM, *sabotage("SIGTERM", 5), code=143)
    job.check_model(5)
    assert stored.everything(s3) == {"job-1/output/intermediate/plots/a.txt": b"a"}
    for expected in (list(range(5, 12)), [11]):
        for name in ("model", "work"):
            shutil.rmtree(job.base / name)
        assert rounds_in(cli(PLATFORM).out) == expected
        job.check_model()
        assert job.outcome() == {"success": ""}


@pytest.mark.parametrize("total", [14, 10])
def test_it_takes_over_from_an_earlier_job(cli, job, total):
    for number, kind in ((8, "ubj"), (9, "json"), (10, "ubj")):
        saved = xgboost.train(PARAMS, job.matrix, number + 1).save_raw(kind)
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
    "2 hosts": lambda job: job.write("resourceconfig", {"current_host": "algo-2", "hosts": ["algo-1", "algo-2"]}),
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
    assert (list(job.checkpoints.iterdir()), (job.base / "model").exists()) == ([], False)


def test_the_caller_is_told_the_threshold_and_the_column_to_leave_out(cli, job):
    log = cli(PLATFORM, "model.threshold=f1", "data.id=4").err
    threshold = json.loads((job.checkpoints / "framework/model/schema.json").read_text())["threshold"]
    assert f"predict 1 for a probability of {threshold} or more" in log
    assert "the column '4' is no feature" in log
    assert job.model().num_features() == 3
