"""A deletion is killed at each storage operation, and races with attempts."""

import shutil
import threading
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from devtools import stored
from devtools.command import wait_for
from framework import Hook, StorageError
from framework.core.errors import ConfigError
from framework.models.reference import resolve
from framework.runs import status
from framework.runs.claim import Claim
from framework.runs.deletion_mark import is_marked
from framework.runs.heartbeat import Beat
from framework.storage import Storage
from framework.tasks.execution import Caller, execute
from framework.testing import FaultyStorage

DATA = Path(__file__).parents[1] / "data"
DELETE = ["task=delete", "task.confirm=true"]
WRITES = ("put", "create", "delete", "sweep", "remove_empty_folders")


class Crash:
    """Lets so many writes through, with each file's deletion as one, and then fails every operation."""

    def __init__(self, writes, backend):
        self.left, self.backend, self.has_struck, self.lock = writes, backend, False, threading.Lock()

    def __call__(self, operation):
        with self.lock:
            if operation.name != "delete":
                self.spend(operation.name in WRITES)
                return operation.perform()
            for path in operation.arguments[0]:
                self.spend(1)
                self.backend.delete([path])
            return ()

    def spend(self, writes):
        self.left -= writes
        if self.left < 0:
            self.has_struck = True
            raise StorageError("crashed")


@pytest.mark.parametrize(
    ("what", "place"),
    [
        ("run", "local"),
        ("study", "local"),
        pytest.param("run", "s3", marks=pytest.mark.slow),
        pytest.param("study", "s3", marks=pytest.mark.slow),
    ],
)
def test_a_crash_at_each_write(request, trained, studied, job_of, tmp_path, what, place):
    files = stored.everything(stored.local(studied[1] if what == "study" else trained.parent))
    folders = sorted({name.partition("/")[0] for name in files})
    foreign = {f"{folders[0]}/model/mine.txt": b"mine"}
    base = request.getfixturevalue("s3") if place == "s3" else stored.local(tmp_path / "runs")
    job = job_of(*DELETE, f"task.match={folders[0]}", "task.older_than=0s")
    half_deleted = 0
    for writes in count():
        root = base / str(writes)
        for name, content in (files | foreign).items():
            root.put(name, content) if place == "s3" else plant(Path(root.path, name), content)
        crash, storage = Crash(writes, root.backend), Storage(root.url)
        outcome = execute(replace(job, storage=FaultyStorage(root.url, crash)), Caller.PROGRAM)
        assert outcome.exit_code == (3 if crash.has_struck else 0)

        left = stored.everything(root)
        for folder in folders:
            own = {name for name in files if name.startswith(f"{folder}/")}
            if is_marked(root / folder):
                half_deleted += 1
                with pytest.raises(ConfigError, match="half deleted"):
                    resolve(folder, storage, "model")
            else:
                assert own <= left.keys() or not own & left.keys(), "it is neither whole, nor marked, nor gone"
        execute(replace(job, storage=storage), Caller.PROGRAM).unwrap()
        assert stored.everything(root) == foreign
        if not crash.has_struck:
            break
    assert half_deleted >= len(files)


def plant(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


@pytest.fixture
def cut_short(job_of, runs):
    """Begins to delete a run or a study, and crashes before the first file goes."""

    def rule(operation):
        if operation.name == "delete":
            raise StorageError("crashed")
        return operation.perform()

    def cut_short(name):
        job = job_of(*DELETE, f"run.name={name}", storage=FaultyStorage(runs.url, rule))
        assert execute(job, Caller.PROGRAM).exit_code == 3

    return cut_short


def test_a_half_deleted_run_is_never_used(copy_run, cut_short, cli, train, runs, penguins):
    copy_run("a"), cut_short("a")
    before = stored.everything(runs)
    fix = "task=delete run.name=a task.confirm=true"
    assert fix in cli(*train, "run.name=a", code=2).err
    assert fix in cli("task=report", "run.name=a", code=2).err
    for model in ("a", "runs/a@4", "runs/a/model", "runs/a/model/model.ubj", "runs/a/checkpoints/a001-s000004.ckpt"):
        assert fix in cli("task=evaluate", f"task.models=[{model}]", f"task.input={penguins}", code=2).err
    [listed] = cli("task=status", "task.format=json").json["runs"]
    assert (listed["status"], listed["alive"], listed["metrics"]) == ("half-deleted", False, {})
    assert fix in cli("task=status", "run.name=a").out
    assert fix in cli("task=status", "task.verify=true", code=1).err
    assert stored.everything(runs) == before
    cli("task=report")
    cli(*fix.split())
    assert "Starting" in cli(*train, "run.name=a").err


def test_a_half_deleted_study_is_never_used(study, cut_short, cli, runs):
    cut_short("s")
    assert "half deleted" in cli(*study, code=2).err
    assert cli("task=status", "run.name=s", "task.format=json").json["status"] == "half-deleted"
    assert [each["status"] for each in cli("task=status", "task.format=json").json["studies"]] == ["half-deleted"]
    cli(*DELETE, "run.name=s")
    assert runs.folders() == []


def test_a_stored_beat_and_mark_of_format_1(cli, runs, tmp_path):
    shutil.copytree(DATA / "format-1-deletion", tmp_path, dirs_exist_ok=True)
    assert Beat.of(runs / "a", 1).ended
    assert status.summarise(runs / "a")["status"] == "half-deleted"
    cli(*DELETE, "run.name=a")
    assert runs.folders() == []


@pytest.mark.usefixtures("no_beats")
@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("is_name_taken", [False, True])
def test_a_stalled_attempt_writes_nothing_after_the_deletion(paused, age, cli, copy_run, runs, at_end, is_name_taken):
    with paused("a", "hooks.checkpoint.every_n_steps=1", at_end=at_end) as attempt:
        age("a", 2 * 86400)
        cli(*DELETE, "run.name=a")
        if is_name_taken:
            copy_run("a")
        before = stored.everything(runs)
    assert attempt.outcome.exit_code == 4
    wait_for(lambda: not any(thread.name == "heartbeat" for thread in threading.enumerate()))
    assert stored.everything(runs) == before and runs.folders() == ["a"] * is_name_taken


@pytest.mark.parametrize("moment", ["create", "put"], ids=["before the fence", "before the mark"])
def test_a_start_that_comes_first_keeps_its_run(copy_run, job_of, runs, moment):
    copy_run("a"), copy_run("b")
    before = stored.everything(runs)

    def rule(operation):
        if operation.name == moment and "/runs/a/" in operation.arguments[0]:
            Claim.take(runs / "a")
        return operation.perform()

    outcome = execute(job_of(*DELETE, "task.match=*", storage=FaultyStorage(runs.url, rule)), Caller.PROGRAM)
    assert outcome.exit_code == 4
    assert before.items() <= stored.everything(runs).items()
    assert [run["status"] for run in status.summarise_all(runs)] == ["finished", "finished"]


def test_a_start_that_has_planned_on_a_deleted_run_is_refused(copy_run, job_of, train, runs):
    copy_run("a")

    class Deleting(Hook):
        def check(self, run):
            execute(job_of(*DELETE, "run.name=a"), Caller.PROGRAM).unwrap()

    job = job_of(*train, "run.name=a", "trainer.rounds=6")
    assert execute(replace(job, hooks={**job.hooks, "deleting": Deleting()}), Caller.PROGRAM).exit_code == 4
    assert runs.folders() == []


def test_a_start_that_claims_a_marked_run_withdraws(copy_run, cut_short, job_of, train, runs):
    copy_run("a")
    marked = {}

    def rule(operation):
        if operation.name == "create" and not marked:
            cut_short("a")
            marked.update(stored.everything(runs))
        return operation.perform()

    job = job_of(*train, "run.name=a", "trainer.rounds=6", storage=FaultyStorage(runs.url, rule))
    assert execute(job, Caller.PROGRAM).exit_code == 4
    assert stored.everything(runs) == marked


def test_a_real_process_is_killed_while_it_deletes(trained, command, cli, train, link, s3):
    for name, content in stored.everything(stored.local(trained)).items():
        s3.put(f"a/{name}", content)
    link.rule = lambda request: running.kill() if request.method == "POST" else None
    running = command.start(*DELETE, "storage=s3", "run.name=a")
    running.finish(-9)
    link.rule = lambda request: None
    wait_for(lambda: s3.get("a/identity.json") is None)
    assert "half deleted" in cli(*train, "storage=s3", "run.name=a", code=2).err
    cli(*DELETE, "storage=s3", "run.name=a")
    assert s3.files() == []
