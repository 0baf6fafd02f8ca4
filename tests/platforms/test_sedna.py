"""`platform=sedna`, against a stand-in controller that enforces the protocol, and the plain webhook."""

import threading

import pandas as pd
import pytest

import framework
from devtools import stored
from devtools.command import PATIENCE
from devtools.saboteur import sabotage

SEDNA = ["platform=sedna", "data.label=species", "trainer.rounds=4"]


def judge(call):
    message = call.json
    is_sound = (
        call.path == f"/sedna/workers/{message['name']}/info"
        and (message["namespace"], message["ownerName"], message["ownerKind"])
        == ("edge", "job", "incrementallearningjob")
        and message["kind"] in ("train", "eval")
        and message["status"] in ("completed", "failed")
        and all(result.keys() == {"format", "url", "metrics"} for result in message["results"])
        and all(
            isinstance(values, list) and all(isinstance(value, int | float) for value in values)
            for result in message["results"]
            for values in result["metrics"].values()
        )
    )
    return 200 if is_sound else 400


@pytest.fixture
def worker(listener, penguins, tmp_path, monkeypatch):
    def worker(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    listener.status_for = judge
    worker(LC_SERVER=listener.url, WORKER_NAME="worker-1", JOB_NAME="job", NAMESPACE="edge")
    worker(
        TRAIN_DATASET_URL=penguins,
        TEST_DATASET_URL=penguins,
        DATA_PATH_PREFIX=tmp_path / "data",
        MODEL_URL=tmp_path / "data/v1",
    )
    return worker


def test_train_evaluate_and_predict(cli, worker, listener, tmp_path):
    listener.status_for = lambda call: judge(call) if (tmp_path / "data/v1/model.ubj").exists() else 400
    cli(*SEDNA)
    checkpoint, model = listener.messages[0]["results"]
    assert (checkpoint["url"].startswith("/v1.runs/penguins-"), model["url"]) == (True, "/v1")
    worker(BASE_MODEL_URL=tmp_path / "data/v1", MODEL_URL=tmp_path / "database/v2")
    cli(*SEDNA)
    assert listener.messages[1]["results"][1]["url"] == f"{tmp_path}/database/v2"
    worker(MODEL_URLS=f"{tmp_path}/database/v2;{tmp_path}/data/v1")
    cli("platform=sedna", "task=evaluate")
    candidate, deployed = listener.messages[2]["results"]
    assert (listener.messages[2]["kind"], deployed["url"]) == ("eval", "/v1")
    assert len(candidate["metrics"]["precision"]) == len(candidate["metrics"]["recall"]) == 3
    assert candidate["metrics"]["mlogloss"] < deployed["metrics"]["mlogloss"]
    cli("platform=sedna", "task=predict")
    assert pd.read_csv(tmp_path / "predictions.csv").is_hard.mean() < 0.1
    worker(HEM_NAME="CrossEntropy", HEM_PARAMETERS='[{"key": "threshold_cross_entropy", "value": "0.99"}]')
    cli("platform=sedna", "task=predict")
    assert pd.read_csv(tmp_path / "predictions.csv").is_hard.all()
    cli("platform=sedna", "task=predict", "miner=none")
    assert "is_hard" not in pd.read_csv(tmp_path / "predictions.csv")
    assert len(listener.messages) == 3


def test_a_failure_is_reported_and_leaves_the_old_model(cli, worker, listener, tmp_path):
    served = stored.local(tmp_path / "data/v1")
    served.put("model.json", b"old")
    cli(*SEDNA, *sabotage("raise", 3), code=1)
    cli(*SEDNA, "trainer.roundz=1", code=2)
    assert [(message["status"], message["results"]) for message in listener.messages] == [("failed", [])] * 2
    assert stored.everything(served) == {"model.json": b"old"}
    cli(*SEDNA)
    assert stored.everything(served).keys() == {"model.ubj", "schema.json"}
    assert [path.read_bytes() for path in tmp_path.rglob("replaced/*/model.json")] == [b"old"]


def test_an_index_of_images(cli, worker, listener, digits, tmp_path):
    (tmp_path / "index.txt").write_text("".join(f"{path} {path.parent.name}\n" for path in digits.glob("[01]/*0.png")))
    worker(TRAIN_DATASET_URL=tmp_path / "index.txt")
    cli("platform=sedna", "trainer=mmcv", "trainer.epochs=1")
    assert listener.messages[0]["status"] == "completed"
    assert framework.load(tmp_path / "data/v1").classes == ["0", "1"]


def test_retries_are_bounded_and_the_rerun_reports(cli, worker, listener):
    given_up = threading.Event()
    listener.status_for = lambda call: given_up.wait(PATIENCE) and 503 if listener.calls == 1 else 503
    assert "Could not report" in cli(*SEDNA, "hooks.sedna.tries=2", "hooks.sedna.timeout_seconds=4", code=3).err
    given_up.set()
    assert listener.calls == 2
    listener.status_for = lambda call: 503 if listener.calls == 3 else judge(call)
    assert "already finished" in cli(*SEDNA).err
    assert [message["status"] for message in listener.messages] == ["completed"]


def test_any_webhook(cli, listener, few_flights, runs):
    url = f"{listener.url}/hooks/T0-a-long-and-secret-path"
    cli(*few_flights, "run.name=a", "trainer.rounds=2", "hooks.tell.type=webhook", f"hooks.tell.url={url}")
    [message] = listener.messages
    assert (message["task"], message["status"], message["result"]["step"]) == ("train", "completed", 2)
    assert not [name for name, content in stored.everything(runs).items() if b"secret-path" in content]


def test_each_worker_uses_the_threshold(cli, worker, listener, flights, tmp_path):
    flights[::20].to_parquet(rows := tmp_path / "rows.parquet")
    worker(TRAIN_DATASET_URL=rows, TEST_DATASET_URL=rows, MODEL_URLS=tmp_path / "data/v1")
    cli(*SEDNA, "data.label=late", "model.threshold=0.2", f"data.test={rows}")
    cli("platform=sedna", "task=evaluate")
    cli("platform=sedna", "task=predict")
    recall = (pd.read_csv(tmp_path / "predictions.csv").probability_1 >= 0.2)[flights.late[::20].to_numpy() == 1].mean()
    trained, evaluated = (message["results"][0]["metrics"] for message in listener.messages)
    assert [*trained["test/recall"], evaluated["recall"][1]] == pytest.approx([recall, recall])


def test_cross_validation_is_refused(cli, worker, tmp_path):
    assert "Cross-validate without platform=sedna" in cli(*SEDNA, "task=cv", code=2).err
    assert not (tmp_path / "runs").exists()
