import platform
import socket
from pathlib import Path

import pandas as pd
import pytest
from mlflow import MlflowClient

from devtools import stored
from devtools.exported import Exports, assert_same, load_mlflow
from devtools.saboteur import sabotage
from framework.testing import HookContract


@pytest.fixture(scope="module")
def uri(tmp_path_factory):
    """One database for all tests, since making one takes seconds."""
    return f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/mlflow.db"


@pytest.fixture
def tracking(uri, tmp_path):
    MlflowClient(uri).create_experiment(tmp_path.name, artifact_location=str(tmp_path / "artifacts"))
    return ["tracking=mlflow", f"hooks.mlflow.tracking_uri={uri}", f"hooks.mlflow.experiment={tmp_path.name}"]


class TestMLflow(HookContract):
    @pytest.fixture
    def settings(self, tracking):
        return tracking


def test_a_killed_run_continues_the_same_mlflow_run(command, cli, runs, few_flights, tracking, uri, tmp_path):
    settings = [*few_flights, *tracking, "run.name=a", "trainer.rounds=12", "hooks.checkpoint.every_n_steps=2"]
    settings += ["storage.options.secret=very-secret-value"]
    command(*settings, *sabotage("SIGKILL", 7), code=-9)
    cli(*settings, *sabotage("raise", 10), code=1)
    cli(*settings)
    cli(*settings, "trainer.rounds=14")
    client = MlflowClient(uri)
    [tracked] = client.search_runs([client.get_experiment_by_name(tmp_path.name).experiment_id])
    logged = sorted((m.step, m.value) for m in client.get_metric_history(tracked.info.run_id, "valid/logloss"))
    assert logged == [(row["step"], row["valid/logloss"]) for row in stored.history(runs / "a")]
    assert tracked.info.status == "FINISHED"
    assert tracked.data.params.items() >= {"data.label": "late", "storage.options.secret": "***"}.items()
    assert tracked.data.tags["now.trainer.rounds"] == "14"
    model = client.download_artifacts(tracked.info.run_id, "model/model.ubj", str(tmp_path))
    assert Path(model).read_bytes() == runs.get("a/model/model.ubj")


def test_a_failure_at_the_end_exits_3_and_the_rerun_catches_up(cli, runs, few_flights, tracking, uri, monkeypatch):
    settings = [*few_flights, *tracking, "run.name=a", "trainer.rounds=5", "task.format=json"]
    with monkeypatch.context() as broken:
        broken.setattr(MlflowClient, "log_artifacts", lambda *_: 1 / 0)
        assert "Could not log to MLflow" in cli(*settings, code=3).err
    assert stored.result(runs / "a")["status"] == "finished"
    assert MlflowClient(uri).get_run(cli(*settings).json["mlflow_run_id"]).info.status == "FINISHED"


def test_the_logged_model_predicts_from_raw_columns(cli, penguins, tracking, uri, tmp_path, monkeypatch):
    settings = [f"data.train={penguins}", "data.label=species", "run.name=a", "trainer.rounds=5", "task.format=json"]
    tracked = cli(*settings, *tracking).json["mlflow_run_id"]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    found = load_mlflow(f"runs:/{tracked}/model").predict(pd.read_csv(penguins))
    assert_same(found, Exports(cli, tmp_path).predict("runs/a", penguins))


def test_a_model_without_that_form_is_logged_as_files(cli, few_flights, tracking, uri, monkeypatch):
    monkeypatch.delattr("framework.trainers.xgboost.model.XGBoostModel.engine")
    tracked = cli(*few_flights, *tracking, "trainer.rounds=2", "task.format=json").json["mlflow_run_id"]
    logged = MlflowClient(uri).list_artifacts(tracked, "model")
    assert [file.path for file in logged] == ["model/model.ubj", "model/schema.json"]


def test_tags_follow_the_newest_attempt_and_provenance_the_one_that_trained(cli, few_flights, tracking, uri):
    settings = [*few_flights, *tracking, "run.name=a", "trainer.rounds=2", "storage.options.secret=very-secret-value"]
    tracked = cli(*settings, "run.tags.team=search", "run.tags.stage=draft", "task.format=json").json["mlflow_run_id"]
    client = MlflowClient(uri)
    client.set_tag(tracked, "reviewed", "yes")
    cli(*settings, "run.tags.stage=null", "run.tags.owner=kim")
    tags = client.get_run(tracked).data.tags
    assert tags.items() >= {"team": "search", "owner": "kim", "reviewed": "yes"}.items()
    assert "stage" not in tags
    assert "run.tags.stage=draft" in tags["framework.environment.command"]
    assert tags["framework.environment.host"] == socket.gethostname()
    assert tags["framework.environment.versions.python"] == platform.python_version()
    assert "very-secret-value" not in str(tags)

    cli(*settings, "trainer.rounds=3")
    assert client.get_run(tracked).data.tags["framework.environment.command"].endswith("trainer.rounds=3")
