"""Status tells a live run from a dead one, and the heartbeat never gets in a run's way."""

import shutil
import threading
import time
from pathlib import Path

import pytest

from devtools import stored
from devtools.command import wait_for
from devtools.saboteur import sabotage
from framework import StorageError
from framework.runs import activity
from framework.runs.claim import Claim
from framework.runs.heartbeat import Beat
from framework.runs.study import Study

DATA = Path(__file__).parents[1] / "data"


@pytest.fixture
def shown(cli):
    return lambda *settings: cli("task=status", "task.format=json", *settings).json


def is_beating():
    return any(thread.name == "heartbeat" for thread in threading.enumerate())


@pytest.mark.usefixtures("quick_beats")
@pytest.mark.parametrize("at_end", [False, True], ids=["in a step", "while it publishes"])
def test_a_run_beats_until_it_ends(paused, shown, cli, runs, at_end):
    with paused("a", at_end=at_end):
        first = shown("run.name=a")
        assert first["alive"] and shown()["runs"][0]["alive"]
        wait_for(lambda: activity.of_run(runs / "a").last_seen > first["last_seen"])
        assert " yes " in cli("task=status").out
        before_the_end = time.time()
    wait_for(lambda: not is_beating())
    last = shown("run.name=a")
    assert not last["alive"] and before_the_end <= last["last_seen"] <= time.time()


@pytest.mark.parametrize(("action", "code", "status"), [("raise", 1, "failed"), ("SIGTERM", 143, "interrupted")])
def test_a_run_that_stopped_is_not_alive(cli, train, shown, action, code, status):
    cli(*train, "run.name=a", *sabotage(action, 2), code=code)
    wait_for(lambda: not is_beating())
    run = shown("run.name=a")
    assert (run["status"], run["alive"]) == (status, False)


@pytest.mark.usefixtures("no_beats")
@pytest.mark.parametrize(("seconds", "alive"), [(31, False), (-3600, True)], ids=["silent", "its clock is ahead"])
def test_silence_tells_of_a_kill(paused, age, shown, cli, seconds, alive):
    with paused("a"):
        age("a", seconds)
        assert shown("run.name=a")["alive"] == alive
        assert (" yes " in cli("task=status").out) == alive


def test_an_attempt_that_has_only_claimed_is_alive(copy_run, runs, shown):
    copy_run("a")
    Claim.take(runs / "a")
    assert shown("run.name=a")["alive"]


@pytest.mark.usefixtures("no_beats")
def test_without_beats_the_checkpoints_tell(paused, runs, tmp_path, monkeypatch):
    with paused("a", "hooks.checkpoint.every_n_steps=1"):
        shutil.rmtree(tmp_path / "runs/a/heartbeats")
        monkeypatch.setattr("framework.runs.heartbeat.DEAD_AFTER_SECONDS", 0)  # so the claim is too old to count
        assert activity.of_run(runs / "a").alive
        monkeypatch.setattr("framework.runs.activity._DEAD_AFTER_CHECKPOINT", 0)
        assert not activity.of_run(runs / "a").alive


def test_runs_of_format_1_were_last_seen_at_their_checkpoints(shown):
    listed = shown(f"storage.url={DATA}/format-1/runs")["runs"]
    assert [(run["alive"], run["environment"], run["tags"]) for run in listed] == [(False, None, {})] * 2
    assert [round(run["last_seen"], -4) for run in listed] == [1798200000] * 2


@pytest.mark.usefixtures("quick_beats")
def test_a_takeover_stops_the_beats(paused, runs):
    with paused("a") as first:
        Claim.take(runs / "a")
        wait_for(lambda: not is_beating())
    assert first.outcome.exit_code == 4
    assert [entry.name for entry in runs.files("a/heartbeats")] == ["1.json"]
    assert not Beat.of(runs / "a", 1).ended


def test_a_finished_rerun_does_not_beat(copy_run, cli, train, runs):
    copy_run("a")
    before = stored.everything(runs)
    assert "already finished" in cli(*train, "run.name=a").err
    assert stored.everything(runs) == before


@pytest.mark.usefixtures("quick_beats")
@pytest.mark.parametrize("fault", ["busy", "denied", "hang"])
def test_lost_beats_do_not_harm_a_run(cli, train, link, s3, fault):
    link.rule = lambda request: fault if "/heartbeats/" in request.path and request.method == "PUT" else None
    assert "Warning" not in cli(*train, "storage=s3", "run.name=a").err
    assert any("/heartbeats/" in request.path for request in link.requests)
    assert stored.result(s3 / "a")["status"] == "finished" and not s3.files("a/heartbeats")
    assert not activity.of_run(s3 / "a").alive


def test_a_single_try_leaves_later_requests_their_retries(job_of, link):
    root = job_of("task=status", "storage=s3").storage.root
    link.rule = lambda request: "busy" if request.number < 3 else None
    with pytest.raises(StorageError):
        root.trying_once(60).put("x", b"1")
    assert len(link.requests) == 1
    root.put("x", b"2")
    assert root.get("x") == b"2"


@pytest.mark.usefixtures("no_beats")
def test_a_study_is_alive_through_its_runs(study, paused, shown, age, tmp_path):
    assert not shown("run.name=s")["alive"]
    (tmp_path / "runs/s/best.json").unlink()
    for trial in ("s-trial-0", "s-trial-1"):
        age(trial, 1000)
    assert not shown("run.name=s")["alive"]
    with paused("s-trial-2"):
        assert shown("run.name=s")["alive"] and shown("task.match=s")["studies"][0]["alive"]
    assert not shown("run.name=s")["alive"]


@pytest.mark.slow
def test_a_real_process_is_alive_until_it_is_killed(command, train, shown, s3, tmp_path):
    running = command.start(*train, "storage=s3", "run.name=a", *sabotage("stall", 2))
    wait_for((tmp_path / "stalled").exists)
    first = wait_for(lambda: Beat.of(s3 / "a", 1))
    wait_for(lambda: Beat.of(s3 / "a", 1) != first)
    command("task=delete", "storage=s3", "run.name=a", "task.confirm=true", code=4)
    running.kill()
    wait_for(lambda: time.sleep(1) or not activity.of_run(s3 / "a").alive)
    assert not shown("storage=s3", "run.name=a")["alive"]
    command("task=delete", "storage=s3", "run.name=a", "task.confirm=true")
    assert s3.files() == []


def test_a_study_is_alive_and_stays_between_its_trials(study, cli, command, runs, monkeypatch):
    seen = []
    propose = Study.propose

    def look_first(self, *arguments):
        wait_for(lambda: not Beat.of(runs / "s", 1).ended)
        seen.append(command("task=status", "run.name=s", "task.format=json").json["alive"])
        seen.append(command("task=delete", "run.name=s", "task.confirm=true", code=None).code)
        return propose(self, *arguments)

    monkeypatch.setattr(Study, "propose", look_first)
    cli(*study, "task.trials=3")

    assert seen == [True, 4]
    wait_for(lambda: not is_beating())
    assert not cli("task=status", "run.name=s", "task.format=json").json["alive"]
