"""A run that was stored with its margins. `tests/data/README.md` has the command."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from devtools import stored
from framework.trainers.xgboost.library import xgboost
from framework.trainers.xgboost.margins import Margins

DATA = Path(__file__).parents[1] / "data"
SETTINGS = ["data.train=penguins.csv", "data.label=species", "trainer.rounds=6", "run.name=a"]


@pytest.fixture(autouse=True)
def copies(tmp_path):
    shutil.copytree(DATA / "format-1-margins", tmp_path, dirs_exist_ok=True)
    shutil.copy(DATA / "penguins.csv", tmp_path)


def test_its_margins_are_those_of_its_first_rounds(cli, runs):
    margins = Margins.read(Path((runs / "a" / "cache").path))
    cli(*SETTINGS[:2], "trainer.rounds=3", "run.name=short")
    today = Margins.read(Path((runs / "short" / "cache").path))
    assert (margins.rounds, margins.values.keys()) == (3, today.values.keys())
    for name, values in margins.values.items():
        np.testing.assert_allclose(values, today.values[name], atol=1e-5)


def test_it_resumes_to_the_unbroken_run(cli, runs, tmp_path):
    assert "from step 3 " in cli(*SETTINGS).err
    unbroken = stored.history(stored.local(tmp_path / "unbroken") / "a")
    assert stored.history(runs / "a") == [pytest.approx(row) for row in unbroken]
    cli("task=status", "task.verify=true")


def test_only_the_xgboost_that_stored_the_margins_uses_them(cli, runs, tmp_path, skew_margins):
    skew_margins()
    cli(*SETTINGS)
    unbroken = stored.history(stored.local(tmp_path / "unbroken") / "a")
    is_spoiled = stored.history(runs / "a") != [pytest.approx(row) for row in unbroken]
    assert is_spoiled == (xgboost.__version__ == "3.2.0")


def test_the_finished_run_is_recognised_beside_the_note_of_other_code(cli):
    assert "already finished" in cli(*SETTINGS, "storage.url=unbroken").err
