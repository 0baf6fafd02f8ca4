"""The inbox must read collected rows as the server did."""

import numpy as np
import pandas as pd
import pytest

import framework
from devtools.command import wait_for
from devtools.stored import local

ALL_HARD = {"miner": "threshold", "miner.threshold": 1, "task.hard_folder": "hard"}
QUICK = ("data.train=t.csv", "data.label=y", "run.name=r", "trainer.rounds=3", "hooks.report=null")


@pytest.fixture
def table(tmp_path):
    """Made-up rows, saved with semicolons and decimal commas."""
    rows = pd.DataFrame({"x": np.random.default_rng(0).uniform(0, 2000, 200).round(3), "on": [0, 1] * 100})
    rows.assign(y=(rows["x"] > 700) * 1).to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)
    return rows


def features_in(folder, tmp_path, **reading):
    model = framework.load(tmp_path / "runs/r").model
    [rows] = model.read(framework.Source(local(tmp_path / folder), "", framework.Reading(**reading)))
    return model.schema.encode(rows, {})


def test_decimal_commas_come_back_as_they_were_read(cli, serve, table, tmp_path):
    cli(*QUICK, "data.decimal=,")
    table.to_parquet(tmp_path / "t.parquet")
    client = serve("r", **ALL_HARD)
    client.post("x;on\n534,286;1\n", "text/csv")
    client.predict([{"x": 34.412, "on": 0}, {"x": "1.559,5", "on": 0}])
    client.stop()
    for name in ("csv", "parquet"):
        mining = ("miner=threshold", "miner.threshold=1", f"task.hard_folder={name}")
        cli("task=predict", "run.name=r", f"task.input=t.{name}", *mining)

    for reading in ({}, {"decimal": ","}):
        np.testing.assert_allclose(features_in("hard", tmp_path, **reading)[:, 0], [534.286, 34.412, 1559.5], 1e-6)
        for name in ("csv", "parquet"):
            np.testing.assert_allclose(features_in(name, tmp_path, **reading), table, 1e-6)


def test_truth_values_and_numbers_may_share_a_column(cli, serve, table, tmp_path):
    cli(*QUICK)
    client = serve("r", **ALL_HARD)
    for cell in (True, 1, 0, "No", None):
        client.predict([{"x": 1, "on": cell}])
    client.stop()

    np.testing.assert_array_equal(features_in("hard", tmp_path)[:, 1], [1, 1, 0, 0, np.nan])


def test_the_same_rows_again_do_not_overwrite_their_labels(cli, serve, table, tmp_path):
    cli(*QUICK)
    (tmp_path / "one.csv").write_text("x,on\n1,0\n")
    client = serve("r", task__hard_seconds=0.05, **ALL_HARD)
    client.predict([{"x": 1, "on": 0}])
    [file] = wait_for(lambda: list(tmp_path.glob("hard/*.csv")))
    file.write_text("x,on,y\n1,0,1\n")

    client.predict([{"x": 1, "on": 0}])
    client.stop()
    cli("task=predict", "run.name=r", "task.input=one.csv", *(f"{key}={value}" for key, value in ALL_HARD.items()))

    assert [each.read_text() for each in file.parent.iterdir()] == ["x,on,y\n1,0,1\n"]
