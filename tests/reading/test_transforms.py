"""`data.transforms`."""

import json
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import framework
from devtools import stored
from devtools.saboteur import sabotage
from framework import TRANSFORMS, Transform

TABLE = ["data.train=t.csv", "data.label=late", "trainer.rounds=6"]
DERIVE = "data.transforms=[{type: derive, scale: 2}]"


@TRANSFORMS.register_module("derive", force=True)
class Derive(Transform):
    def __init__(self, scale: float = 1, token: str | None = None):
        self.scale = scale

    def __call__(self, table):
        added = {
            "per_seat": pc.divide(pc.multiply(table["distance"], self.scale), table["seats"]),
            "route": pc.binary_join_element_wise(table["origin"], table["dest"], "-"),
            "week": pc.iso_week(table["date"]),
        }
        return pa.table({**dict(zip(table.column_names, table.columns, strict=True)), **added})


@TRANSFORMS.register_module("faulty", force=True)
class Faulty(Transform):
    def __init__(self, fault: str):
        self.fault = fault

    def __call__(self, table):
        faults = {
            "fewer_rows": lambda: table.slice(1),
            "frame": table.to_pandas,
            "label": lambda: table.append_column("leak", table["late"]),
            "makes_label": lambda: table.append_column("late", table["day"]),
            "twice": lambda: table.append_column("day", table["day"]),
            "sorts": lambda: table.sort_by("distance"),
            "centres": lambda: table.append_column("x", pc.subtract(table["day"], pc.mean(table["day"]))),
            "draws": lambda: table.append_column("x", pa.array(np.random.default_rng().random(len(table)))),
        }
        return faults[self.fault]()


@pytest.fixture(autouse=True)
def rows(flights, tmp_path):
    rows = flights[::20].reset_index(drop=True)
    rows.insert(0, "date", pd.to_datetime(rows[["month", "day"]].assign(year=2013)))
    rows.to_csv(tmp_path / "t.csv", index=False)
    return rows


def by_hand(rows):
    derived = {"per_seat": 2 * rows.distance / rows.seats, "route": rows.origin + "-" + rows.dest}
    return rows.assign(**derived, week=rows.date.dt.isocalendar().week)


@pytest.mark.parametrize(("trainer", "file"), [("xgboost", "model.ubj"), ("lightgbm", "model.txt")])
def test_the_model_is_that_of_a_table_transformed_by_hand(cli, runs, rows, tmp_path, trainer, file):
    by_hand(rows).to_parquet(tmp_path / "by_hand.parquet")
    cli(*TABLE, f"trainer={trainer}", DERIVE, "run.name=a")
    cli(*TABLE, f"trainer={trainer}", "data.train=by_hand.parquet", "run.name=b")
    assert runs.get(f"a/model/{file}") == runs.get(f"b/model/{file}")
    schema = json.loads(runs.get("a/model/schema.json"))
    assert schema["transforms"] == [{"type": "derive", "scale": 2, "token": None}]

    expected = framework.load(f"{runs.url}/b").predict(by_hand(rows))
    model = framework.load(f"{runs.url}/a")
    assert model.predict(tmp_path / "t.csv").equals(expected)
    assert model.predict(rows.drop(columns="late").iloc[:, ::-1]).equals(expected)
    assert model.predict(rows[7:8].to_dict("records")).equals(expected[7:8])
    assert model.predict(rows[:0]).column_names == expected.column_names


def test_a_transform_sees_the_same_values_in_a_file_as_people_save_it(cli, runs, rows, tmp_path):
    saved = rows.assign(date=rows.date.dt.strftime("%d/%m/%Y"), seats=rows.seats.fillna(-1))
    saved.to_csv(tmp_path / "saved.csv", index=False, sep=";", decimal=",")
    cli(*TABLE, DERIVE, "run.name=a")
    cli(*TABLE, DERIVE, "data.train=saved.csv", "data.missing=[-1]", "run.name=b")
    assert runs.get("a/model/model.ubj") == runs.get("b/model/model.ubj")
    ambiguous = (rows.day < 13) & (rows.day != rows.month)  # only the model knows that the day comes first
    expected = framework.load(f"{runs.url}/a").predict(rows[ambiguous])
    assert framework.load(f"{runs.url}/b").predict(saved[ambiguous]).equals(expected)


def test_a_dropped_column_is_needed_later_only_if_a_transform_uses_it(cli, runs, rows, tmp_path):
    rows.assign(nested=[[1]] * len(rows)).to_parquet(tmp_path / "t.parquet")
    cli(*TABLE, DERIVE, "data.train=t.parquet", "data.drop=[seats,temp,week,nested]", "run.name=a")
    model = framework.load(f"{runs.url}/a")
    assert {"seats", "temp", "week", "per_seat"} & set(model.model.schema.columns) == {"per_seat"}
    assert model.predict(rows.drop(columns="temp")).equals(model.predict(rows))
    with pytest.raises(framework.ConfigError, match="lacks the model's column 'seats'"):
        model.predict(rows.drop(columns="seats"))


def test_they_apply_to_validation_the_gate_and_further_training(cli, runs, rows, tmp_path):
    rows[::2].to_csv(tmp_path / "v.csv", index=False)
    settings = [*TABLE, "data.valid=v.csv", "publishing=registry", "task.format=json"]
    first = cli(*settings, DERIVE, "run.name=a").json
    plain = cli(*settings).json
    gate = plain["published"]["registry"]["gate"]
    assert gate["champion_metrics"]["logloss"] == pytest.approx(first["metrics"]["valid/logloss"], rel=1e-5)
    assert gate["candidate_metrics"]["logloss"] == pytest.approx(plain["metrics"]["valid/logloss"], rel=1e-5)

    on = cli(*settings, "trainer.base_model=a").json
    assert on["metrics"] == cli(*settings, DERIVE, "trainer.rounds=12").json["metrics"]
    assert "differs from the base" in cli(*settings, "trainer.base_model=a", "data.transforms=derive", code=2).err


def test_their_settings_are_part_of_the_identity_and_a_resume_is_exact(cli, runs):
    settings = [*TABLE, DERIVE, "hooks.checkpoint.every_n_steps=2"]
    cli(*settings, "run.name=unbroken")
    cli(*settings, "run.name=a", *sabotage("raise", 5), code=1)
    assert "data.transforms: was" in cli(*settings, "run.name=a", "data.transforms=[derive]", code=2).err
    assert "from step 4" in cli(*settings, "run.name=a").err
    assert stored.outcome(runs / "a") == stored.outcome(runs / "unbroken")


@pytest.mark.parametrize("name", ["absent", "planted", "planted.Transform", "planted:Transform"])
def test_a_stored_name_is_never_imported(cli, runs, tmp_path, monkeypatch, name):
    cli(*TABLE, DERIVE, "run.name=a")
    (tmp_path / "planted.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    schema = json.loads(runs.get("a/model/schema.json")) | {"transforms": [{"type": name}]}
    (tmp_path / "copy").mkdir()
    (tmp_path / "copy/schema.json").write_text(json.dumps(schema))
    (tmp_path / "copy/model.ubj").write_bytes(runs.get("a/model/model.ubj"))
    err = cli("task=predict", "task.model=copy", "task.input=t.csv", code=2).err
    assert f"'{name}' is not among the installed transforms" in err
    assert "custom_imports" in err
    assert "planted" not in sys.modules


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ("{type: faulty, fault: fewer_rows}", "turned 1,000 rows into 999"),
        ("{type: faulty, fault: frame}", "returned a DataFrame"),
        ("{type: faulty, fault: label}", "The transform 'faulty' failed: KeyError"),
        ("{type: faulty, fault: makes_label}", "'late', which has another role"),
        ("{type: faulty, fault: twice}", "two columns with one name"),
        ("{type: faulty, fault: sorts}", "depends on the other rows"),
        ("{type: faulty, fault: centres}", "depends on the other rows"),
        ("{type: faulty, fault: draws}", "depends on the other rows, or on chance"),
        ("{type: derive, scal: 2}", "Did you mean 'scale'"),
        ("{type: derive, token: hunter2hunter2}", "seems to be a secret"),
        ("derve", "Did you mean 'derive'"),
    ],
)
def test_a_faulty_transform_stores_nothing(cli, runs, transform, message):
    err = cli(*TABLE, f"data.transforms=[{transform}]", code=2).err
    assert message in err
    assert "hunter2" not in err
    assert not runs.files()
