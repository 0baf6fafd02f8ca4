"""Transforms, identifiers, test rows and thresholds reach each candidate."""

import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss

import framework
from framework.registry import TRANSFORMS
from framework.tasks.incremental import learner

REFIT = "task.warm_start=refit"
PARITY = "data.transforms=[{type:loop_remainder,by:2}]"


@TRANSFORMS.register_module("loop_remainder")
class Remainder(framework.contracts.Transform):
    """Needs the last digit of a large number, turns text into a number, and reads a date's hour."""

    def __init__(self, by: int):
        self._by = by

    def __call__(self, table):
        table = table.append_column("rest", pa.array(table["serial"].to_numpy() % self._by))
        table = table.append_column("hour", pa.compute.hour(table["when"]))
        sizes = [float(each.removesuffix(" kg")) for each in table["size"].to_pylist()]
        return table.set_column(table.column_names.index("size"), "size", pa.array(sizes))


def serials(loop, number):
    """Rows whose label is the parity of a number that float32 rounds."""
    rows = loop.rows(number)
    when = (pd.Timestamp("2024-03-13") + pd.to_timedelta(rows.t, unit="h")).dt.strftime("%Y-%m-%dT%H:%M:%S+02:00")
    return rows.assign(serial=10**12 + rows.t, y=rows.t % 2, size=rows.customer.astype(str) + " kg", when=when)


def test_a_first_cycle_with_transforms_has_the_columns_and_rows_of_plain_training(loop):
    settings = [PARITY, "data.drop=[serial,t]", "data.identifiers=drop"]
    plain = loop.plain(serials(loop, 1), *settings, "model.name=plain").json
    expected = framework.load(plain["published"]["registry"]["reference"], storage_url=str(loop.folder / "runs")).model
    loop.send("a.csv", serials(loop, 1))
    loop(*settings)
    ours, theirs = loop.model(1).schema, expected.schema
    assert (ours.features, ours.transforms) == (theirs.features, theirs.transforms)
    assert ours.inputs.items() >= {"serial": "number", "size": "text", "when": "date"}.items()
    assert "key" not in ours.inputs
    rows = pa.table(serials(loop, 2))
    np.testing.assert_array_equal(*(schema.encode(rows, {}) for schema in (ours, theirs)))
    assert set(loop.train.serial) | set(loop.held.serial) == set(serials(loop, 1).serial)


@pytest.mark.parametrize("warm_start", ["continue", "refit"])
def test_the_champions_transforms_are_inherited(loop, warm_start):
    loop.plain(serials(loop, 1), PARITY, "data.drop=[serial,key]")
    loop.send("copy.csv", serials(loop, 1))
    loop(f"task.warm_start={warm_start}")
    assert len(loop.held) == loop.version(1)["facts"]["validation_rows"]
    loop.send("b.csv", serials(loop, 2))
    loop(f"task.warm_start={warm_start}")
    first, last = loop.model(1).schema, loop.model(3).schema
    assert (last.transforms, last.features, last.inputs) == (first.transforms, first.features, first.inputs)
    assert last.input_dates == first.input_dates
    rows = serials(loop, 3)
    assert list(loop.model(3).scores(pa.table(rows)).argmax(axis=1)) == list(rows.y)
    assert loop.version(3)["gate"]["candidate_metrics"]["accuracy"] == 1


def test_only_a_refit_takes_other_transforms(loop):
    loop.send("a.csv", serials(loop, 1))
    loop("data.drop=[key,serial]")
    loop.send("b.csv", serials(loop, 2))
    assert "task.warm_start=refit" in loop(PARITY, code=2).err
    done = loop(PARITY, REFIT)
    assert ("lack a column that the transforms need" in done.err, done.json["promoted"]) == (True, True)
    assert set(loop.model(2).schema.columns) == {*loop.model(1).schema.columns, "rest", "hour"}
    loop.send("c.csv", serials(loop, 3))
    loop(PARITY.replace("2", "4"), REFIT)
    assert loop.model(3).schema.transforms == [{"type": "loop_remainder", "by": 4}]
    assert len(loop.train) + len(loop.held) == 240


@pytest.mark.parametrize("is_rejected", [False, True])
def test_identifiers_are_left_out_before_any_row_is_hashed(loop, is_rejected):
    rows = loop.rows(1)
    for start in range(0, 120, 40):  # no file has enough rows to tell
        loop.send(f"{start}.csv", rows[start : start + 40])
    done = (loop.rejected if is_rejected else loop)("data.identifiers=drop")
    assert "Left out as identifiers, since most of their values are distinct: 'key'" in done.err
    assert loop.model(1).schema.columns == ["customer", "t", "x"]
    held = len(loop.held)
    loop.send("all.csv", pd.concat([rows, loop.rows(2, 30)]))
    loop("data.identifiers=drop", REFIT)
    assert [batch["rows"] for batch in loop.version(2)["batches"]] == [30]
    loop.plain(rows, "data.identifiers=drop", "gate.conditions=[]")
    assert loop.version(3)["facts"]["validation_rows"] == held


def test_each_candidate_is_scored_on_the_test_rows(loop):
    test = loop.rows(9)
    test.drop(columns="key").to_csv(loop.folder / "test.csv", index=False, sep=";")
    for number in (1, 2):
        loop.send(f"{number}.csv", loop.rows(number))
        loop("data.id=key", "data.test=test.csv")
        expected = log_loss(test.y, loop.model(number).scores(pa.table(test)))
        assert loop.version(number)["metrics"]["test/logloss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("rule", [0.3, "f1"])
def test_a_refit_inherits_the_rule_for_the_threshold(loop, rule):
    for number, settings in ((1, [f"model.threshold={rule}"]), (2, [REFIT])):
        loop.send(f"{number}.csv", loop.rows(number))
        loop("data.drop=[key]", *settings)
        schema = loop.model(number).schema
        assert (schema.threshold_from or schema.threshold, schema.threshold is None) == (rule, False)


def test_the_loop_waits_until_f1_can_be_chosen(loop, runs):
    settings = ["data.drop=[key]", "data.split=time", "data.time=t", "model.threshold=f1"]
    loop.send("a.csv", loop.rows(1).assign(y=lambda rows: rows.y * (rows.index < 90)))
    assert "needs held-out rows of both classes" in loop(*settings).json["reason"]
    assert not runs.files()
    loop.send("b.csv", loop.rows(2))
    assert loop(*settings).json["promoted"]


@pytest.mark.slow
def test_a_killed_cycle_resumes_to_the_same_version(loop, monkeypatch):
    rules = [PARITY, "data.id=key", "data.split_by=customer", "data.split=time", "data.time=t", "data.drop=[serial]"]
    rest = ["data.identifiers=drop", "model.threshold=f1", "data.test=test.csv", "trainer.params.subsample=0.5", REFIT]
    serials(loop, 9).assign(note="n").to_csv(loop.folder / "test.csv", index=False)
    first = serials(loop, 1).assign(note=lambda rows: "n" + rows.key)
    runs, start = loop.folder / "runs", loop.folder / "start"
    runs.mkdir()

    def crash(planned):
        raise framework.StorageError("crash")

    for number, rows in ((1, first), (2, first.assign(x=first.x.where(first.index > 5, 0)))):
        loop.send("a.csv", rows)
        shutil.copytree(runs, start)
        loop(*rules, *rest)
        expected = loop.version(number)
        shutil.rmtree(runs)
        start.rename(runs)
        with monkeypatch.context() as faulty:
            faulty.setattr(learner, "train", crash)
            loop(*rules, *rest, code=3)
        (loop.folder / "inbox/a.csv").unlink()
        assert f"Going on with cycle {number}" in loop(*rest).err
        assert loop.version(number) | {"time": 0} == expected | {"time": 0}
