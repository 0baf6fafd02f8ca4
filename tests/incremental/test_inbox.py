"""Which rows of the inbox count as new, what is said about the others, and what finding that out costs."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from framework.models.versions.registered_model import RegisteredModel, locate
from framework.storage.backends.local import LocalBackend
from framework.tasks.incremental.learner import Learner
from framework.tasks.incremental.overlap import Overlaps

LOOP = ["task=incremental", "model.name=m", "task.inbox=inbox", "task.settle_seconds=0", "task.format=json"]
LOOP += ["data.label=y", "trainer.rounds=1", "hooks.report=null", "hooks.sync=null"]
ALWAYS = "gate.conditions=[]"


def table(seed, size=200, kinds=None):
    random = np.random.default_rng(seed)
    x = random.integers(kinds, size=size) if kinds else random.normal(size=size).round(9)
    return pd.DataFrame({"x": x, "y": (x % 2 + random.normal(size=size) > 1).astype(int)})


def corrected(rows, count=30):
    return rows.assign(y=rows.y.where(rows.index >= count, 1 - rows.y))


@pytest.fixture
def send(tmp_path):
    (tmp_path / "inbox").mkdir()
    return lambda name, rows: rows.to_csv(tmp_path / "inbox" / name, index=False)


def counted(runs):
    return [batch["rows"] for version in RegisteredModel(runs, "m").versions().values() for batch in version["batches"]]


@pytest.mark.parametrize(
    ("name", "again", "is_same_cycle", "new"),
    [
        ("a.csv", corrected, False, 30),
        ("b.csv", lambda rows: corrected(rows)[::-1], True, 30),
        ("b.csv", lambda rows: corrected(rows)[:30], False, 30),
        ("b.csv", lambda rows: pd.concat([corrected(rows)[:60], table(1)]), False, 230),
    ],
    ids=["in place", "in one cycle", "only the corrections", "among new rows"],
)
def test_corrected_labels_are_pointed_out_and_the_rest_counts_once(cli, send, runs, name, again, is_same_cycle, new):
    send("a.csv", table(0))
    if not is_same_cycle:
        cli(*LOOP)
    send(name, again(table(0)))
    done = cli(*LOOP, ALWAYS)
    assert counted(runs) == [200, new]
    assert done.json["relabelled"] == {name: 30}
    assert done.err.count(f"{name}: 30 rows are known from a.csv, and return with other labels") == 1


def test_one_corrected_label_among_new_rows_is_pointed_out(cli, send):
    send("a.csv", table(0))
    cli(*LOOP)
    send("b.csv", pd.concat([corrected(table(0))[:1], table(1)]))
    assert cli(*LOOP, ALWAYS).json["relabelled"] == {"b.csv": 1}


def test_a_batch_that_was_rolled_back_is_learnt_whole_once_corrected(cli, send, runs):
    for name, rows in (("a.csv", table(0)), ("b.csv", table(1))):
        send(name, rows)
        cli(*LOOP, ALWAYS)
    cli("task=rollback", "model.name=m")
    send("b.csv", corrected(table(1)))
    assert cli(*LOOP, ALWAYS).json["relabelled"] == {"b.csv": 30}
    assert counted(runs) == [200, 200, 200]


def test_corrections_are_noticed_against_a_cycle_of_format_1(cli, send, tmp_path, penguins):
    shutil.copytree(Path(__file__).parents[1] / "data/format-1/runs", tmp_path / "runs")
    rows = pd.read_csv(penguins)[::3].reset_index(drop=True)
    send("again.csv", rows.assign(species=rows.species.where(rows.index >= 17, "Gentoo")))
    done = cli(*LOOP, "model.name=birds", "data.label=species", "task.min_rows=100").json
    assert done["relabelled"] == {"again.csv": 17}
    assert "there are 17 unused rows" in done["reason"]


def test_a_table_with_few_distinct_rows_loses_none(cli, send, runs):
    send("a.csv", table(0, kinds=12).drop_duplicates("x"))
    send("b.csv", table(1, kinds=12))
    cli(*LOOP)
    send("c.csv", table(2, 1000, kinds=12))
    assert "other labels" not in cli(*LOOP).err
    assert counted(runs) == [12, 200, 1000]


@pytest.mark.parametrize("kinds", [4, 30, 300, 3000, 30000, 300000])
def test_chance_is_not_taken_for_repetition(kinds):
    random = np.random.default_rng(kinds)
    batches = [random.integers(kinds, size=size).astype(np.uint64) for size in [1, 5, 12, 40, 300, 2000] * 15]
    overlaps = Overlaps([*batches, batches[-1][::-1]])
    assert not any(overlaps.repeated_by(number) for number in range(len(batches)))
    assert (len(batches) - 1 in overlaps.repeated_by(len(batches))) == (kinds >= 3000)


def test_whatever_is_skipped_is_named(cli, send, tmp_path):
    for name in ("a.csv", "copy.csv", "b.csv.part", "rows.json", "_c.csv"):
        send(name, table(0))
    (tmp_path / "inbox/empty.csv").touch()
    said = cli(*LOOP).err
    assert [said.count(name) for name in ("copy.csv", "b.csv.part", "rows.json", "_c.csv", "empty.csv")] == [1] * 5
    send("later.csv", table(0)[::-1])
    assert "the same features and labels: later.csv." in cli(*LOOP).err


@pytest.mark.parametrize("change", ["lost", "damaged", "ahead"])
def test_the_index_is_only_a_cache(cli, send, runs, tmp_path, change):
    send("a.csv", table(0))
    cli(*LOOP)
    shutil.copytree(tmp_path / "runs", tmp_path / "backup")
    send("b.csv", table(1))
    cli(*LOOP, ALWAYS)
    index = tmp_path / "runs/models/m/cycles/index.zip"
    content = index.read_bytes()
    index.unlink()
    if change == "damaged":
        index.write_bytes(content[:-900] + b"?" + content[-899:])
    elif change == "ahead":
        shutil.rmtree(tmp_path / "runs")
        (tmp_path / "backup").rename(tmp_path / "runs")
        index.write_bytes(content)
    send("c.csv", corrected(table(0)))
    cli(*LOOP, ALWAYS)
    assert counted(runs) == [200, 200, 30]


@pytest.fixture
def reads(monkeypatch):
    """The paths that local storage is asked to read or list."""
    paths = []
    for name in ("get", "download", "files"):

        def counting(backend, path, *rest, read=getattr(LocalBackend, name)):  # noqa: B008
            paths.append(path)
            return read(backend, path, *rest)

        monkeypatch.setattr(LocalBackend, name, counting)
    return paths


@pytest.mark.parametrize("warm_start", ["continue", pytest.param("refit", marks=pytest.mark.slow)])
def test_a_later_cycle_reads_no_more(cli, send, reads, warm_start):
    settings = [*LOOP, ALWAYS, f"task.warm_start={{type:{warm_start},cycles:2}}", "task.held_out_cycles=1"]
    counts = []
    for number in range(5):
        for name in (f"{number}.csv", f"{number}_copy.csv"):
            send(name, table(number))
        reads.clear()
        cli(*settings)
        counts.append(sum("/models/" in path or "/inbox" in path for path in reads))
    assert counts[4] == counts[3]


def test_a_long_registry_is_not_read_whole(runs, reads):
    counts = []
    for number in range(12):
        reads.clear()
        registered = RegisteredModel(runs, "m")
        version = registered.add({"model": b"%d" % number}, None, {}, lambda champion: {"promoted": True})
        registered.apply_decision(version, None)
        assert locate("models:/m@champion", runs, "model")[1] == version
        counts.append(len(reads))
    assert counts[-1] == counts[1]


def test_finding_a_refused_batch_takes_few_trials(cli, send, monkeypatch):
    for number in range(32):
        send(f"{number}.csv", table(number).assign(y=-1.5 if number == 20 else np.arange(200) / 2))
    jobs, job = [], Learner._try
    monkeypatch.setattr(Learner, "_try", lambda learner, cycle: (jobs.append(len(cycle.train)), job(learner, cycle)))
    done = cli(*LOOP, "trainer.params.objective=count:poisson").json
    assert list(done["left_out"]) == ["20.csv"]
    assert len(jobs) <= 11
    assert sum(jobs) < 5 * 32 * 200


def test_a_wrong_setting_is_not_blamed_on_the_batches(cli, send):
    send("a.csv", table(0, size=1))
    send("b.csv", table(1))
    assert "subsample" in cli(*LOOP, "trainer.params.subsample=5", code=2).err
