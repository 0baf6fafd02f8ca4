"""A stored fold whose schema has format 3. It also pins which rows a fold of entities holds out."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pyarrow.compute as pc
import pytest

import framework
from devtools import stored

DATA = Path(__file__).parents[1] / "data"
SETTINGS = ["data.train=labelled.csv", "data.label=high", "data.id=key", "data.missing=[-999]", "trainer.rounds=6"]
SETTINGS += ["data.split_by=guest", "data.folds=3", "data.fold=2", "data.transforms=[weeks]", "model.threshold=f1"]


@framework.TRANSFORMS.register_module("weeks", force=True)
class Weeks(framework.Transform):
    def __init__(self, days: int = 7):
        self.days = days

    def __call__(self, table):
        return table.append_column("week", pc.divide(pc.day_of_year(table["booked"]), self.days))


def write_labelled(folder):
    rows = pd.read_csv(DATA / "visits.csv", dtype=str)
    high = rows.pop("y").astype(float) > 80
    rows.assign(key=rows.index, guest=rows.index % 23, high=high).to_csv(folder / "labelled.csv", index=False)


@pytest.fixture(autouse=True)
def name(tmp_path, runs):
    shutil.copytree(DATA / "format-3-visits", tmp_path, dirs_exist_ok=True)
    write_labelled(tmp_path)
    [name] = runs.folders()
    return name


def test_the_same_command_finds_its_run_and_ends_it(cli, runs, tmp_path, name):
    assert "from step 3 " in cli(*SETTINGS).err
    unbroken = stored.local(tmp_path / "unbroken") / name
    assert stored.history(runs / name) == [pytest.approx(row) for row in stored.history(unbroken)]
    now, then = (json.loads(run.get("model/schema.json")) for run in (runs / name, unbroken))
    assert then["format"] == 3
    assert now == then | {"threshold": pytest.approx(then["threshold"])}


def test_the_model_predicts_as_it_did(tmp_path, name):
    predicted = framework.load(tmp_path / "unbroken" / name).predict(tmp_path / "labelled.csv").to_pandas()
    expected = pd.read_csv(tmp_path / "predictions.csv", dtype={"key": str, "prediction": str})
    pd.testing.assert_frame_equal(predicted, expected, check_dtype=False, atol=1e-4)
