"""What format 1 stored must open in every later release. `tests/data/README.md` says how it was made."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import framework
from devtools import stored

FIXTURE = Path(__file__).parents[1] / "data/format-1"
SETTINGS = ["data.label=species", "trainer.rounds=6", "trainer.params.max_depth=2"]


@pytest.fixture(autouse=True)
def copy(tmp_path):
    shutil.copytree(FIXTURE, tmp_path, dirs_exist_ok=True)


def test_every_hash_matches(cli):
    found = cli("task=status", "task.verify=true", "task.format=json").json
    assert {run["name"]: run["status"] for run in found["runs"]} == {"finished": "finished", "stopped": "interrupted"}
    assert [(model["champion"], len(model["versions"])) for model in found["models"]] == [(2, 2)]
    for subject in ("run.name=finished", "run.name=stopped", "model.name=birds"):
        cli("task=report", subject)


def test_the_models_predict_as_they_did(runs, penguins, tmp_path):
    expected = pd.read_csv(tmp_path / "predictions.csv")
    for reference in ("finished", "finished@6", "models:/birds/1"):
        predicted = framework.load(reference, storage_url=runs.url).predict(penguins).to_pandas()
        pd.testing.assert_frame_equal(predicted[:20], expected, check_dtype=False, atol=1e-6)


def test_the_runs_go_on(cli, runs, penguins):
    settings = [f"data.train={penguins}", *SETTINGS]
    assert "already finished" in cli(*settings, "run.name=finished", "publishing=registry", "model.name=birds").err
    assert "from step 5 " in cli(*settings, "run.name=stopped").err
    assert stored.history(runs / "stopped")[:5] == stored.history(runs / "finished")[:5]


def test_the_loop_goes_on(cli, penguins, tmp_path):
    loop = ["task=incremental", "model.name=birds", "task.inbox=inbox", "task.settle_seconds=0", "task.format=json"]
    (tmp_path / "inbox").mkdir()
    pd.read_csv(penguins)[::3].to_parquet(tmp_path / "inbox/used.parquet")
    pd.read_csv(penguins)[1::3].to_parquet(tmp_path / "inbox/new.parquet")
    assert cli(*loop).json.items() >= {"cycle": 2, "parent": 2, "batches": ["new.parquet"]}.items()
