"""The loop holds out by entity and by time, as training does."""

import pandas as pd
import pytest

from framework.contracts.settings import DataSettings
from framework.data import split

ALL = "task.warm_start={type:continue,replay:1000}"
TIME = ["data.split=time", "data.time=t"]


def test_entities_keep_the_side_that_the_champions_training_gave_them(loop):
    loop.plain(loop.rows(1), "data.drop=[key]", "data.split_by=customer", "data.seed=3", "data.valid_fraction=0.4")
    names = [str(each) for each in range(40)]
    hashes = split.of_text(names, list(range(40)))
    is_held = split.validation_rows(DataSettings(seed=3, valid_fraction=0.4), hashes, hashes)
    expected = {name for name, held in zip(names, is_held, strict=True) if held}
    assert loop.version(1)["facts"]["validation_rows"] == loop.rows(1).customer.astype(str).isin(expected).sum()
    for cycle in (1, 2):
        rows = loop.rows(cycle + 1)
        loop.send(f"{cycle}.csv", rows)
        assert "Holding out as for the champion: data.split_by=customer" in loop().err
        assert set(loop.stored(cycle, "held").t) == set(rows.t[rows.customer.astype(str).isin(expected)])
    assert loop.model(3).schema.columns == ["t", "x"]


@pytest.mark.parametrize("second", [["data.seed=5"], TIME], ids=["another seed", "by time"])
def test_an_entity_is_on_one_side_in_all_cycles(loop, second):
    for number, settings in ((1, []), (2, second)):
        loop.send(f"{number}.csv", loop.rows(number).eval(f"customer = customer + {number} * 20"))
        loop("data.drop=[key]", "data.split_by=customer", *settings)
    train, held = ({each for n in (1, 2) for each in loop.stored(n, part).customer} for part in ("train", "held"))
    assert not train & held
    assert set(loop.stored(2, "held").customer) - set(loop.stored(1, "held").customer)


def test_a_row_that_is_corrected_to_the_other_side_is_used_on_neither(loop):
    rows = loop.rows(1)
    loop.send("a.csv", rows)
    loop("data.id=key", "data.split_by=customer")
    moved = rows[rows.key == loop.train.key[0]].assign(customer=loop.held.customer[0])
    loop.send("b.csv", moved)
    assert "neither trained on nor scored" in loop(ALL).err
    loop.send("c.csv", loop.rows(2))
    loop(ALL)
    assert sorted([*loop.train.key, *loop.held.key]) == sorted({*rows.key, *loop.rows(2).key} - set(moved.key))
    assert not set(loop.stored(3, "train").customer) & set(loop.held.customer)


def test_the_latest_rows_of_the_whole_cycle_are_held_out(loop):
    def send(number):
        rows = loop.rows(number).assign(t=lambda rows: pd.to_datetime(rows.t, unit="h"))
        loop.send(f"{number}a.csv", rows[100:].sample(frac=1, random_state=0))
        loop.send(f"{number}b.csv", rows[:100][::-1])
        return set(rows.key[-24:])

    latest = send(1)
    loop("data.id=key", "data.drop=[t]", *TIME)
    assert set(loop.held.key) == latest
    latest |= send(2)
    loop.send("fix.csv", loop.rows(1)[:1].assign(x=9, t="2030-01-01 00:00:00"))
    loop()
    assert set(loop.held.key) == latest
    assert "t" not in loop.model(2).schema.columns


def test_rows_of_the_period_that_a_champion_trained_on_are_not_held_out(loop):
    rows = loop.rows(1)
    loop.plain(rows, "data.drop=[key]", *TIME)
    loop.send("a.csv", rows[:50])
    assert "under data.split=time" in loop().json["reason"]
    loop.send("b.csv", rows[50:100])
    loop()
    assert sorted(loop.held.t) == list(rows.t[96:100])


def test_a_new_entity_column_is_pointed_out_and_leaves_a_refit(loop):
    loop.plain(loop.rows(1), "data.drop=[key]")
    loop.send("a.csv", loop.rows(2))
    done = loop("data.split_by=customer", "task.warm_start=refit")
    assert ("split another way" in done.err, done.json["promoted"]) == (True, True)
    assert loop.model(2).schema.columns == ["t", "x"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["data.folds=3", "data.fold=1"], "data.folds has no place"),
        (["data.split_by=client"], "data.split_by: the data has no column 'client'"),
        (["data.split=time", "data.time=key"], "has no order in time"),
        (["data.text=key", "data.id=t"], "data.id is for trainers that read a table"),
        (["data.test=absent.csv"], "absent.csv"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_stored(loop, runs, settings, message):
    loop.send("a.csv", loop.rows(1))
    assert message in loop(*settings, code=2).err
    assert not runs.files()


@pytest.mark.slow
def test_a_trainer_of_images_refuses_the_settings_of_tables(loop, cli):
    images = ["task=incremental", "task.inbox=inbox", "model.name=m", "trainer=mmcv"]
    for setting in ("data.split_by=customer", "model.threshold=0.3", "data.identifiers=drop"):
        assert "is for trainers that read a table" in cli(*images, setting, code=2).err
