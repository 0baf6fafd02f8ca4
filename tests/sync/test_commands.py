"""The sync hook and `task=sync`."""

import shutil
import signal
import time

import pytest

from devtools import stored
from devtools.command import wait_for
from devtools.saboteur import sabotage
from framework import HOOKS, Hook


@HOOKS.register_module("scribe")
class Scribe(Hook):
    def __init__(self, awaits: bool = False):
        self._awaits = awaits

    def after_step(self, run):
        if run.step == 2:
            (run.output_dir / "early.txt").write_text("early")
            run.extra_files["notes/added.txt"] = run.output_dir.parent / "elsewhere.txt"
            run.extra_files["notes/added.txt"].write_text("added")
        if run.step == 4 and self._awaits:
            wait_for(lambda: run.folder.get("output/early.txt") and run.folder.get("output/notes/added.txt"))

    def after_run(self, run):
        (run.output_dir / "last.txt").write_text(run.status)


@pytest.mark.parametrize("trigger", ["watch=true", "every_seconds=0.1", "every_n_steps=3", "every_n_epochs=3"])
def test_files_arrive_while_the_run_goes(cli, s3, few_flights, trigger):
    hooks = ["hooks.scribe.type=scribe", "hooks.scribe.awaits=true", f"hooks.sync.{trigger}"]
    cli(*few_flights, "storage=s3", "run.name=a", "trainer.rounds=5", *hooks)
    assert list(stored.everything(s3 / "a/output")) == [
        "early.txt",
        "last.txt",
        "logs/attempt-1.log",
        "notes/added.txt",
    ]


def test_it_drains_however_the_run_ends_and_keeps_earlier_logs(cli, s3, few_flights, tmp_path):
    settings = [*few_flights, "storage=s3", "run.name=a", "trainer.rounds=9", "hooks.scribe.type=scribe"]
    endings = [
        (sabotage("raise", 3), 1, b"failed"),
        (sabotage("SIGTERM", 5), 143, b"interrupted"),
        ([], 0, b"finished"),
    ]
    for ending, code, status in endings:
        cli(*settings, *ending, code=code)
        assert s3.get("a/output/last.txt") == status
        shutil.rmtree(tmp_path / ".framework")
    logs = [log.decode() for log in stored.everything(s3 / "a/output/logs").values()]
    assert len(logs) == 3
    assert "training and" in logs[0]
    assert "RuntimeError: sabotaged" in logs[0]
    assert "from step 5" in logs[2]


def test_a_failed_upload_exits_3_and_the_rerun_stores_it(cli, s3, link, few_flights):
    settings = [*few_flights, "storage=s3", "run.name=a", "trainer.rounds=3", "hooks.scribe.type=scribe"]
    link.rule = lambda request: "denied" if request.path.endswith("early.txt") else None
    assert "Could not sync 'early.txt'" in cli(*settings, code=3).err
    assert stored.result(s3 / "a")["status"] == "finished"
    link.rule = lambda request: None
    cli(*settings)
    assert s3.get("a/output/early.txt") == b"early"


def test_another_folder_and_destination(cli, runs, s3, few_flights, tmp_path):
    (tmp_path / "plot.svg").write_text("plot")
    hook = ["hooks.mine.type=sync", "hooks.mine.folder=.", f"hooks.mine.destination={s3.url}/copy"]
    cli(*few_flights, "trainer.rounds=2", *hook)
    assert stored.everything(s3) == {"copy/plot.svg": b"plot"}, "our own folders must be left out"


@pytest.mark.parametrize("stop", ["success", "failure", "SIGTERM"])
def test_the_task_watches_until_it_is_stopped(command, s3, link, tmp_path, stop):
    running = command.start("task=sync", "storage=s3", "run.name=a", "task.source=out", "task.until=[success,failure]")
    running.wait_for_line("Watching")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/early").write_text("1")
    wait_for(lambda: s3.get("a/output/early"))
    (tmp_path / "out/just before").write_text("2")
    running.process.send_signal(signal.SIGTERM) if stop == "SIGTERM" else (tmp_path / stop).touch()
    running.finish(143 if stop == "SIGTERM" else 0)
    (tmp_path / "out/after the end").write_text("3")
    time.sleep(0.5)
    assert stored.everything(s3 / "a/output") == {"early": b"1", "just before": b"2"}


def test_the_task_makes_one_pass(cli, s3, tmp_path):
    settings = ["task=sync", "storage=s3", "run.name=a", "task.source=out", "task.format=json"]
    assert "no folder" in cli(*settings, code=2).err
    (tmp_path / "out").mkdir()
    (tmp_path / "out/a.txt").write_text("a")
    (tmp_path / "out/b.tmp").write_text("b")
    assert [cli(*settings, "task.ignore_patterns=*.tmp").json["uploads"] for _ in range(2)] == [1, 0]
    assert "Create the bucket" in cli(*settings, "storage.url=s3://nowhere/runs", code=3).err
