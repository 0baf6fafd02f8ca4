"""Columns that name a row: `data.id`, and the identifiers that `data.identifiers=drop` finds."""

import json

import pandas as pd
import pytest

import framework

TABLE = ["data.train=t.csv", "data.label=late", "trainer.rounds=3"]


@pytest.fixture
def rows(flights, tmp_path):
    rows = flights[::20].reset_index(drop=True)
    rows = rows.assign(ticket=[f"{number:06}" for number in rows.index], note=[f"n{number}" for number in rows.index])
    rows.to_csv(tmp_path / "t.csv", index=False)
    return rows


def test_the_id_is_no_feature_and_predictions_carry_it_as_written(cli, runs, rows, tmp_path):
    cli(*TABLE, "data.id=ticket", "run.name=a")
    cli(*TABLE, "data.drop=[ticket]", "run.name=dropped")
    assert runs.get("a/model/model.ubj") == runs.get("dropped/model/model.ubj")
    for settings in (
        ["task.model=a"],
        ["task.model=a", "task.keep=[ticket]"],
        ["task.model=dropped", "data.id=ticket"],
    ):
        cli("task=predict", "task.input=t.csv", *settings)
        output = pd.read_csv(tmp_path / "predictions.csv", dtype=str)
        assert list(output.columns[:2]) == ["ticket", "prediction"]
        assert list(output.ticket) == list(rows.ticket)
    model = framework.load(f"{runs.url}/a")
    assert model.predict(rows)["ticket"].to_pylist() == list(rows.ticket)
    assert model.predict(rows.drop(columns="ticket")).column_names[0] == "prediction"
    assert "no column 'key'" in cli("task=predict", "task.model=a", "task.input=t.csv", "data.id=key", code=2).err


def test_repeated_ids_get_a_warning(cli, rows):
    repeats = rows.dest.duplicated().sum()
    assert f"data.id: {repeats:,} rows repeat an earlier row's 'dest'" in cli(*TABLE, "data.id=dest").err


def test_identifiers_are_left_out_and_named(cli, runs, rows):
    err = cli(*TABLE, "data.identifiers=drop", "run.name=a").err
    assert "Left out as identifiers, since most of their values are distinct: 'note'." in err
    cli(*TABLE, "data.drop=[note]", "run.name=dropped")
    for name in ("model.ubj", "schema.json"):
        assert runs.get(f"a/model/{name}") == runs.get(f"dropped/model/{name}")


def test_a_declared_text_column_is_kept(cli, runs, rows):
    cli(*TABLE, "data.identifiers=drop", "data.text_columns=[note]", "run.name=a")
    assert "note" in json.loads(runs.get("a/model/schema.json"))["columns"]
