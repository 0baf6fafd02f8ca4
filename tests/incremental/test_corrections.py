"""`data.id`: a corrected row replaces the wrong one, wherever that is used."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss

import framework
from framework.tasks.incremental import task

ID = ["data.id=key", "task.warm_start={type:continue,replay:1000}"]
REFIT = ["data.id=key", "task.warm_start=refit"]
INHERITED = ID[1:]


def flipped(rows, count=20):
    return rows.assign(y=rows.y.where(rows.index >= count, 1 - rows.y))


def cells(rows, names=("key", "x", "y")):
    return sorted(rows.astype({"x": "float32"})[list(names)].itertuples(index=False))


def given(loop):
    return pd.concat([loop.train, loop.held])


@pytest.mark.parametrize("settings", [ID, REFIT], ids=["continue", "refit"])
def test_corrections_replace_rows_on_their_side_and_in_later_cycles(loop, settings):
    first, second = loop.rows(1), loop.rows(2)
    loop.send("a.csv", first)
    loop(*settings)
    held = set(loop.held.key)
    right = flipped(first).assign(x=first.x.where(~first.index.isin(range(20, 50)), first.x + 1))
    loop.send("fix.csv", right[:60])
    done = loop(*settings[1:]).json
    assert done["corrected"] == {"fix.csv": 50}
    assert cells(given(loop)) == cells(right)
    assert set(loop.held.key) == held
    truth = right[right.key.isin(held)]
    expected = log_loss(truth.y, loop.model(1).scores(pa.table(truth)))
    assert loop.version(2)["gate"]["champion_metrics"]["logloss"] == pytest.approx(expected, rel=1e-5)
    loop.send("b.csv", second)
    assert loop(*settings[1:]).json["corrected"] == {}
    assert cells(given(loop)) == cells(pd.concat([right, second]))
    assert (loop.model(3).id, "key" in loop.model(3).schema.columns) == ("key", False)


@pytest.mark.parametrize("names", [["a.csv"] * 3, ["c.csv", "b.csv", "a.csv"]], ids=["saved again", "new files"])
def test_a_row_that_is_corrected_back_counts(loop, names):
    for name, rows in zip(names, [loop.rows(1), flipped(loop.rows(1), 1), loop.rows(1)], strict=True):
        loop.send(name, rows)
        done = loop(*ID).json
        assert cells(given(loop)) == cells(rows)
    assert done["corrected"] == {"a.csv": 1}
    assert loop(*ID).json["status"] == "waiting"


def test_the_later_line_and_the_later_name_win_for_good(loop):
    rows = loop.rows(1)
    loop.send("10.csv", flipped(rows, 5)[:5])
    loop.send("9.csv", pd.concat([rows, rows[100:103].assign(x=7.0)]))
    loop.send("8.csv", rows[:2].assign(x=9.0))
    done = loop(*ID)
    assert cells(given(loop)) == cells(flipped(rows, 5).assign(x=rows.x.where(~rows.index.isin([100, 101, 102]), 7.0)))
    assert done.json["corrected"] == {"9.csv": 3, "10.csv": 5}
    assert "8.csv: 2 rows give way" in done.err
    (loop.folder / "runs/models/m/cycles/index.zip").unlink()
    assert loop(*ID).json["status"] == "waiting"


def test_old_files_do_not_undo_a_correction(loop):
    rows = loop.rows(1)
    loop.send("a.csv", rows[:100])
    loop(*ID)
    loop.send("z_copy.csv", rows[:100][::-1])
    assert loop(*ID).json["status"] == "waiting"
    loop.send("fix.csv", flipped(rows)[:20])
    assert loop(*ID).json["corrected"] == {"fix.csv": 20}
    loop.send("a.csv", rows)
    loop.send("z_copy.csv", rows[:100])
    assert loop(*ID).json["corrected"] == {}
    assert cells(given(loop)) == cells(flipped(rows))


def test_equal_rows_with_other_ids_are_other_rows(loop):
    rows = loop.rows(1)
    loop.send("a.csv", rows)
    loop.send("b.csv", rows.assign(key=rows.key + "b"))
    loop(*ID)
    loop.send("c.csv", rows.assign(key=rows.key + "c"))
    loop(*ID)
    assert given(loop).key.nunique() == 360


@pytest.mark.parametrize("fate", ["rejected", "rolled back"])
def test_a_correction_outlasts_its_cycle(loop, cli, fate):
    loop.send("a.csv", loop.rows(1))
    loop(*ID)
    loop.send("fix.csv", pd.concat([flipped(loop.rows(1))[:20], loop.rows(2)]))
    if fate == "rejected":
        assert "corrections stay in force" in loop.rejected(*ID).err
    else:
        loop(*ID)
        cli("task=rollback", "model.name=m")
    loop.send("c.csv", loop.rows(3))
    loop(*INHERITED)
    assert cells(given(loop)) == cells(pd.concat([flipped(loop.rows(1)), loop.rows(3)]))


def test_a_rejected_batch_is_learnt_whole_once_corrected(loop):
    loop.send("a.csv", loop.rows(1))
    loop(*ID)
    loop.send("b.csv", loop.rows(2))
    loop.rejected(*ID)
    loop.send("b.csv", flipped(loop.rows(2)))
    assert loop(*ID).json["corrected"] == {"b.csv": 20}
    assert cells(given(loop)) == cells(pd.concat([loop.rows(1), flipped(loop.rows(2))]))


def test_cycles_of_corrections_push_no_batch_out_of_a_refit(loop):
    settings = ["data.id=key", "task.warm_start={type:refit,cycles:1}", "task.held_out_cycles=0"]
    for count in range(3):
        loop.send("a.csv", flipped(loop.rows(1), count))
        loop(*settings)
    assert cells(given(loop)) == cells(flipped(loop.rows(1), 2))


def test_known_rows_stay_known_when_a_refit_drops_a_column(loop):
    loop.send("a.csv", loop.rows(1))
    loop(*REFIT)
    loop.send("b.csv", flipped(loop.rows(1), 3))
    assert loop(*REFIT, "data.drop=[t]", gate="[]").json["corrected"] == {"b.csv": 3}
    loop.send("a.csv", pd.concat([loop.rows(1), loop.rows(2)]))
    assert loop(*REFIT).json["corrected"] == {}
    assert cells(given(loop)) == cells(pd.concat([flipped(loop.rows(1), 3), loop.rows(2)]))


def test_labels_are_corrected_in_cycles_that_stored_no_id(loop):
    rows = loop.rows(1)
    loop.send("a.csv", rows)
    loop("data.drop=[key]")
    held = set(loop.held.t)
    loop.send("b.csv", flipped(rows))
    done = loop.rejected(*ID)
    assert (done.json["corrected"], "ran without data.id" in done.err) == ({"b.csv": 20}, True)
    assert cells(given(loop), "txy") == cells(flipped(rows), "txy")
    loop.send("c.csv", rows[:5])
    loop(*INHERITED)
    assert cells(given(loop), "txy") == cells(pd.concat([rows[:5], flipped(rows)[5:]]), "txy")
    assert set(loop.held.t) == held


@pytest.mark.parametrize("warm_start", [ID[1], REFIT[1]])
def test_an_id_that_was_a_feature_finds_its_rows(loop, warm_start):
    rows = loop.rows(1).drop(columns="key")
    loop.send("a.csv", rows)
    loop()
    held = set(loop.held.t)
    right = rows.assign(x=rows.x.where(rows.index >= 30, 5.0))
    loop.send("b.csv", right)
    assert loop("data.id=t", warm_start).json.items() >= {"corrected": {"b.csv": 30}, "promoted": True}.items()
    assert cells(given(loop).astype({"t": int}), "txy") == cells(right, "txy")
    assert set(loop.held.t.astype(int)) == held
    assert ("t" in loop.model(2).schema.columns) == (warm_start == ID[1])


def test_a_file_without_ids_is_left_out_and_a_wrong_column_refused(loop, runs):
    loop.send("a.csv", loop.rows(1))
    assert "data.id: the data has no column 'kee'" in loop("data.id=kee", code=2).err
    assert not runs.files()
    loop.rows(4).drop(columns="key").to_csv(loop.folder / "trusted.csv", index=False)
    loop(*ID, "data.valid=trusted.csv")
    assert loop.held.key.isna().sum() == 120
    loop.send("b.csv", loop.rows(2).drop(columns="key"))
    loop.send("c.csv", loop.rows(3).assign(key=lambda rows: rows.key.where(rows.index > 0)))
    problems = loop(*ID).json["left_out"]
    assert ("no column 'key'" in problems["b.csv"], "is empty in 1 of" in problems["c.csv"]) == (True, True)


def test_only_a_cycle_with_rules_has_the_new_format(loop, runs):
    for number, settings in ((1, []), (2, ID)):
        loop.send(f"{number}.csv", loop.rows(number))
        loop("data.drop=[key]", *settings)
    first, second = (json.loads(runs.get(f"models/m/cycles/{number}.json")) for number in (1, 2))
    assert (list(first), first["format"]) == (["format", "parent", "batches", "rows", "checksum"], 1)
    assert second["format"] == 2


def test_cycles_of_format_2_keep_their_ids_and_sides(loop):
    shutil.copytree(Path(__file__).parents[1] / "data/format-2-cycles/runs", loop.folder / "runs")
    held = set(loop.stored(1, "held").key)
    loop.send("again.csv", flipped(loop.rows(1, 60), 8))
    assert loop(*INHERITED).json["corrected"] == {"again.csv": 3}
    assert cells(given(loop)) == cells(flipped(loop.rows(1, 60), 8))
    assert set(loop.held.key) == held


def test_a_watching_loop_remembers_the_files_that_it_passed_over(loop, monkeypatch):
    rows = loop.rows(1)
    arrivals = [("z.csv", rows), ("fix.csv", flipped(rows)[:20]), ("z.csv", rows[::-1]), ("b.csv", loop.rows(2))]

    def arrive(seconds):
        if not arrivals:
            raise framework.ConfigError("enough")
        loop.send(*arrivals.pop(0))

    monkeypatch.setattr(task, "time", SimpleNamespace(sleep=arrive))
    loop.send("a.csv", rows)
    assert "enough" in loop(*ID, "task.watch=true", code=2).err
    assert cells(given(loop)) == cells(pd.concat([flipped(rows), loop.rows(2)]))
    assert [batch["name"] for batch in loop.version(3)["batches"]] == ["b.csv"]


def test_ids_that_have_lost_their_zeros_get_a_warning(loop):
    rows = loop.rows(1)
    loop.send("a.csv", rows.assign(key=rows.t.map("{:06}".format)))
    assert "restore the zeros" not in loop(*ID).err
    loop.send("fix.csv", flipped(rows).assign(key=rows.t))
    assert "fix.csv: the id '1000' counts as a new row, and does not correct '001000'" in loop(*ID).err
