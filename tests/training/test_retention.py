import math

import pytest

from devtools import stored
from devtools.saboteur import sabotage
from framework import CheckpointRecord, Monitor
from framework.runs.checkpoints.retention import Rules, kept

FOREIGN = {"notes.txt": b"1", "checkpoints/a001-s000005.ckpt.bak": b"2", "checkpoints/mine/a001-s000005.ckpt": b"3"}


def test_storage_holds_exactly_what_the_rules_name(command, s3, few_flights):
    run = s3 / "a"
    for name, content in FOREIGN.items():
        run.put(name, content)
    command.defaults = [*few_flights, "storage=s3", "run.name=a", "trainer.rounds=130", "trainer.params.eta=0.05"]
    command.defaults += ["retention=best", "retention.keep_every=50", "hooks.checkpoint.every_n_steps=1"]
    for step in (45, 99, 112):
        command(*sabotage("SIGKILL", step, drained=False), code=-9)
    command()

    best = min(stored.history(run), key=lambda row: row["valid/logloss"])["step"]
    listed = command("task=status", "task.format=json").json["checkpoints"]
    expected = {best: ["keep_best"], 50: ["keep_every"], 100: ["keep_every"], 129: ["keep_last"], 130: ["keep_last"]}
    assert {checkpoint["step"]: checkpoint["kept_by"] for checkpoint in listed} == expected
    named = {name for checkpoint in listed for name in checkpoint["files"]}
    assert {f"checkpoints/{entry.name}" for entry in run.files("checkpoints")} - set(FOREIGN) == named
    assert {name: run.get(name) for name in FOREIGN} == FOREIGN


@pytest.mark.parametrize(("preset", "steps"), [("last", [4, 5, 6, 7, 8]), ("all", [1, 2, 3, 4, 5, 6, 7, 8])])
def test_presets(cli, runs, few_flights, preset, steps):
    cli(*few_flights, "run.name=a", "trainer.rounds=8", "hooks.checkpoint.every_n_steps=1", f"retention={preset}")
    assert stored.steps(runs / "a") == steps


def test_the_timer_does_not_pass_over_keep_every(cli, runs, few_flights):
    cli(*few_flights, "run.name=a", "trainer.rounds=25", "retention.keep_every=10", "retention.keep_last=1")
    assert stored.steps(runs / "a") == [10, 20, 25]


@pytest.mark.parametrize(
    ("rules", "mode", "steps"),
    [
        ({}, "max", [5]),
        ({"keep_best": 2}, "max", [2, 3, 5]),
        ({"keep_best": 1}, "min", [4, 5]),
        ({"keep_best": 9}, "min", [2, 3, 4, 5]),
        ({"keep_within": "2m"}, "max", [3, 4, 5]),
        ({"keep_last": 1, "keep_every": 2}, "max", [2, 4, 5]),
    ],
)
def test_rules(rules, mode, steps):
    values = [math.nan, 0.9, 0.9, 0.1, 0.5]
    records = [CheckpointRecord(1, step, step * 60, {"m": value}) for step, value in enumerate(values, 1)]
    assert [record.step for record in kept(records, Rules(**rules), Monitor("m", mode))] == steps
