"""What each attempt records about how it was started, and a run's tags."""

import getpass
import platform
import shlex
import socket
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from devtools.stored import local
from framework.core import invocation
from framework.runs import provenance

DATA = Path(__file__).parents[1] / "data"
SMALL = (f"data.train={DATA / 'penguins.csv'}", "data.label=species", "trainer.rounds=2", "hooks.report=null")


def git(folder, *arguments):
    identity = ["-c", "user.name=Ada", "-c", "user.email=ada@example.org"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()


def test_each_attempt_records_its_command_machine_and_versions(cli, runs):
    cli(*SMALL, "run.name=a", "run.tags.note=it's a test")
    cli(*SMALL, "run.name=a", "trainer.rounds=3")

    first, second = provenance.of_attempts(runs / "a")
    assert (first["attempt"], second["attempt"]) == (1, 2)
    assert first["time"] < second["time"]
    typed = ["python", "-m", "framework", *SMALL, "run.name=a", "run.tags.note=it's a test"]
    assert shlex.split(first["environment"]["command"]) == typed
    latest = provenance.latest(runs / "a")
    assert "trainer.rounds=3" in latest["command"]
    assert (latest["host"], latest["user"], latest["git"]) == (socket.gethostname(), getpass.getuser(), None)
    assert latest["versions"]["python"] == platform.python_version()
    for package in ("durable-training", "xgboost"):
        assert latest["versions"][package] == version(package)


def test_attempts_of_older_releases_have_no_environment():
    run = local(DATA / "format-1" / "runs") / "finished"
    assert [(each["attempt"], each["environment"]) for each in provenance.of_attempts(run)] == [(1, None)]
    assert provenance.latest(run) is None
    assert provenance.tags(run) == {}


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        (["storage.options.secret=zq1"], "storage.options.secret=***"),
        (["storage.options.secret=zq1", "storage.options.secret=zq2"], "storage.options.secret=***"),
        (["vars.db={port:1,password:zq1}"], "vars.db={port:1,password:'***'}"),
        (["vars.all=[{token:zq1}]"], "vars.all=[{token:'***'}]"),
        (["vars.url=https://me:zq1@host/a?sig=zq2"], "vars.url=https://***@host/a?***"),
        (["-m", "vars.url=https://me:zq1@a/,https://b/?sig=zq2"], "vars.url=https://***@a/,https://b/?***"),
        (["vars.a=zq1-8f3kd92k", "storage.options.secret=${vars.a}"], "vars.a=***"),
        (["storage.options.secret=${oc.env:MY_KEY}"], "storage.options.secret=${oc.env:MY_KEY}"),
    ],
)
def test_the_command_is_stored_without_its_secrets(cli, runs, monkeypatch, typed, stored):
    monkeypatch.setenv("MY_KEY", "zq3-k38d9s7f")
    cli(*SMALL, *typed)
    command = provenance.latest(runs / runs.folders()[0])["command"]
    assert stored in shlex.split(command)
    assert "zq" not in command


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("--token abc --epochs 3", "--token *** --epochs 3"),
        ("--hf-token=abc db.password=12 --key -abc", "--hf-token=*** db.password=*** --key ***"),
        ("--use-auth-token --max-tokens 512 a.csv", "--use-auth-token --max-tokens 512 a.csv"),
        ("""--db '{"password": "abc"}' -H 'Authorization: Bearer abc'""", "--db *** -H ***"),
        ("--data https://me:abc@host/a?sig=abc", "--data https://host/a?***"),
    ],
)
def test_a_programs_arguments_are_stored_without_their_secrets(monkeypatch, typed, stored):
    monkeypatch.setattr(sys, "argv", ["train.py", *shlex.split(typed)])
    monkeypatch.setattr(sys.modules["__main__"], "__spec__", None)
    assert shlex.split(provenance.environment()["command"]) == ["python", "train.py", *stored.split()]


def test_a_checkout_is_dirty_once_a_tracked_file_changes(cli, runs, tmp_path):
    git(tmp_path, "init")
    (tmp_path / "notes.txt").write_text("one")
    cli(*SMALL, "run.name=unborn")
    git(tmp_path, "add", "notes.txt")
    git(tmp_path, "commit", "-m", "Begin")
    cli(*SMALL, "run.name=clean")
    (tmp_path / "notes.txt").write_text("two, and more")
    cli(*SMALL, "run.name=dirty")

    commit = git(tmp_path, "rev-parse", "HEAD")
    found = [provenance.latest(runs / name)["git"] for name in ("unborn", "clean", "dirty")]
    assert found == [None, {"commit": commit, "dirty": False}, {"commit": commit, "dirty": True}]


def test_a_machine_without_git_or_a_users_name_records_neither(monkeypatch):
    for name in ("LOGNAME", "USER", "LNAME", "USERNAME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr("os.getuid", lambda: 1_234_567)
    recorded = provenance.environment()
    assert (recorded["git"], recorded["user"]) == (None, None)


@pytest.mark.slow
def test_a_slow_git_leaves_open_whether_the_checkout_is_dirty(monkeypatch, tmp_path):
    (tmp_path / "git").write_text('#!/bin/sh\n[ "$2" = status ] && exec /bin/sleep 600\necho abc\n')
    (tmp_path / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert invocation.current().git == {"commit": "abc", "dirty": None}


@pytest.mark.slow
def test_a_launched_job_records_the_users_command(command, runs):
    typed = ["-m", *SMALL, "trainer.params.max_depth=2,3", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    command(*typed, "storage.options.secret=zq1")
    commands = [shlex.split(provenance.latest(runs / name)["command"]) for name in runs.folders()]
    assert commands == [["python", "-m", "framework", *typed, "storage.options.secret=***"]] * 2


def test_tags_stay_text_and_can_be_changed_on_a_finished_run(cli, runs):
    cli(*SMALL, "run.tags.ticket=007", "run.tags.release=1.10", "run.tags.ok=yes", "run.tags.who=a, b")
    [name] = runs.folders()
    assert provenance.tags(runs / name) == {"ticket": "007", "release": "1.10", "ok": "yes", "who": "a, b"}

    for _ in range(2):
        cli(*SMALL, "run.tags.ok=true", "run.tags.who=null")
    assert runs.folders() == [name]
    assert provenance.tags(runs / name) == {"ticket": "007", "release": "1.10", "ok": "true"}
    assert len(provenance.of_attempts(runs / name)) == 2


@pytest.mark.parametrize(("typed", "fix"), [("run.tags=best", "needs a key"), ("run.tags.a.b=c", "no dot in its key")])
def test_a_tag_that_is_no_text_under_a_key_is_refused(cli, typed, fix):
    assert fix in cli(*SMALL, typed, code=2).err
