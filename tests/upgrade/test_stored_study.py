"""A study in format 1, which SIGTERM stopped while it was being extended. `tests/data/README.md` says how."""

import json
import shutil
from pathlib import Path

import pytest

DATA = Path(__file__).parents[1] / "data"
SETTINGS = [
    *("task=tune", "data.train=penguins.csv", "data.label=species", "trainer.rounds=6", "run.name=a"),
    *("trainer.params.eta=interval(0.01,0.5)", "hooks.report=null", "hooks.sync=null", "retention.keep_last=1"),
    *("task.seed=1", "task.format=json"),
]


@pytest.fixture(autouse=True)
def copies(tmp_path):
    shutil.copytree(DATA / "format-1-study", tmp_path, dirs_exist_ok=True)
    shutil.copy(DATA / "penguins.csv", tmp_path)


def test_it_opens_and_names_its_earlier_winner(cli):
    assert cli("task=status", "run.name=a", "task.verify=true", "task.format=json").json["status"] == "unfinished"
    assert "the best of its first 2 trials" in cli("task=predict", "task.model=a", "task.input=penguins.csv").err


def test_it_resumes_to_the_unbroken_study(cli, tmp_path):
    done = cli(*SETTINGS, "task.trials=7")
    assert "a-trial-3 from step 3 " in done.err
    unbroken = json.loads((tmp_path / "unbroken.json").read_text())
    assert "pruned" in {trial["state"] for trial in unbroken["trials"]}
    assert done.json["trials"] == [trial | {"value": pytest.approx(trial["value"])} for trial in unbroken["trials"]]
