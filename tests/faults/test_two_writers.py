"""Real attempts race on one run, and a state machine decides whose storage operation goes next."""

import json
import shutil
import threading
from collections import Counter
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from tempfile import mkdtemp

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from devtools import stored
from framework import Plan, Snapshot, StorageError, TakenOverError, Trainer
from framework.config import Composer
from framework.config.job import build_job
from framework.core.errors import DamageError
from framework.models.reference import resolve
from framework.runs.checkpoints.manifest import Name
from framework.runs.checkpoints.reader import CheckpointReader
from framework.storage import Storage
from framework.tasks.execution import Caller, execute
from framework.testing import FaultyStorage

STEPS = 14
CONFIG = Composer().settings({"run.name": "a", "hooks.checkpoint.every_n_steps": 1, "hooks.progress": None})
ENDINGS = Counter()
"""How the attempts of an exploration ended."""
CACHED = Counter()
"""Whether their restores found a cached file."""


def model_at(step):
    return b"".join(sha256(b"%d" % number).digest() for number in range(step))


class Counting(Trainer):
    """A model that only grows, and in which any lost or repeated step shows."""

    model, saved = b"", 0

    def prepare(self, setup):
        return Plan("counting", STEPS, {}, ["valid/loss"])

    def train(self, first_step, step_done):
        for step in range(first_step, STEPS):
            self.model += sha256(b"%d" % step).digest()
            if not step_done({"valid/loss": 1 / (step + 1)}):
                return

    def export(self, step):
        return {"schema.json": json.dumps({"trainer": "counting"}).encode(), "model": self.model}

    def snapshot(self, step):
        added, self.saved = self.model[self.saved :], len(self.model)
        return Snapshot(appended={"model": added}, cache=lambda: {"copy": self.model})

    def restore(self, folder):
        self.model = (folder / "model").read_bytes()
        self.saved = len(self.model)
        CACHED[(folder / "copy").exists()] += 1
        if (folder / "copy").exists():
            assert self.model.startswith((folder / "copy").read_bytes()), "a cached file is from a later step"

    @classmethod
    def load(cls, folder):
        raise NotImplementedError


class Process:
    """An attempt on a thread. It stands still before each storage operation until it is allowed one."""

    def __init__(self, job, url, committed):
        self.turn, self.committed = threading.Condition(), committed
        self.allowed, self.waiting, self.is_dead, self.has_ended, self.error = 0, 0, False, False, None
        threading.Thread(target=self.run, args=[replace(job, storage=FaultyStorage(url, self.gate))]).start()

    def run(self, job):
        try:
            execute(job, Caller.PROGRAM).unwrap()
        except Exception as error:
            self.error = error
        with self.turn:
            ENDINGS[type(self.error)] += 1
            self.has_ended = True
            self.turn.notify_all()

    def gate(self, operation):
        with self.turn:
            self.waiting += 1
            self.turn.notify_all()
            self.turn.wait_for(lambda: self.allowed or self.is_dead)
            self.waiting -= 1
            if self.is_dead:
                raise StorageError("crashed")
            self.allowed -= 1
            self.turn.notify_all()
            result = operation.perform()
            if operation.name == "put" and operation.arguments[0].endswith(".ckpt"):
                self.committed.add(Name.parse(Path(operation.arguments[0]).name))
            return result

    def advance(self, operations):
        with self.turn:
            self.allowed = operations
            self.turn.notify_all()
            assert self.turn.wait_for(lambda: self.has_ended or (self.waiting and not self.allowed), 120)
        assert self.is_dead or isinstance(self.error, TakenOverError | None), self.error

    def crash(self):
        with self.turn:
            self.is_dead = True
            self.turn.notify_all()
            assert self.turn.wait_for(lambda: self.has_ended, 120)


class TwoWriters(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.committed, self.processes = Path(mkdtemp()), set(), []
        self.run = stored.local(self.folder / "runs/a")

    def start(self):
        config = {**CONFIG, "run": {**CONFIG["run"], "work_dir": mkdtemp(dir=self.folder)}}
        config["retention"] = {**CONFIG["retention"], "keep_last": self.keep}
        return Process(replace(build_job(config), trainer=Counting()), self.run.parent.url, self.committed)

    @initialize(keep=st.sampled_from([1, 2, 3]))
    def start_both(self, keep):
        self.keep = keep
        self.processes = [self.start(), self.start()]

    @rule(which=st.sampled_from([0, 1]), operations=st.sampled_from([1, 2, 3, 7, 20, 45]))
    def advance_while_the_other_stalls(self, which, operations):
        for _ in range(operations):
            self.processes[which].advance(1)
            self.nothing_that_retention_names_is_lost()

    @rule(which=st.sampled_from([0, 1]))
    def crash_and_rerun(self, which):
        self.processes[which].crash()
        self.processes[which] = self.start()

    def nothing_that_retention_names_is_lost(self):
        newest = sorted({name.step: name for name in sorted(self.committed)}.values())[-self.keep :]
        reader = CheckpointReader(self.run)
        assert set(newest) <= set(reader.committed()), "a checkpoint that retention names is gone"
        for name in newest:
            parts = reader.manifests([name])[name].parts
            assert all(reader.store.size(part.name) == part.size for part in parts), "a checkpoint is incomplete"

    @invariant()
    def a_restore_gives_the_newest_step(self):
        scratch = Path(mkdtemp(dir=self.folder))
        if manifest := CheckpointReader(self.run).restore(scratch / "files", scratch / "journal"):
            assert manifest.name == max(self.committed)
            assert (scratch / "files/trainer/model").read_bytes() == model_at(manifest.record.step)

    def teardown(self):
        try:
            if self.processes and not any(process.is_dead for process in self.processes):
                self.finish()
        finally:
            for process in self.processes:
                process.crash()
            shutil.rmtree(self.folder)

    def finish(self):
        """The stalled writers wake up only after a rerun has finished, and do the most harm that they can."""
        for process in (self.start(), *self.processes, self.start()):
            process.advance(10_000)
        try:
            files = resolve(self.run.url, Storage(), "model")
        except DamageError as error:
            raise AssertionError("the last rerun did not repair the model") from error
        assert files["model"] == model_at(STEPS)
        assert [row["step"] for row in stored.history(self.run)] == list(range(1, STEPS + 1))
        assert stored.result(self.run)["status"] == "finished"
        self.nothing_that_retention_names_is_lost()


def explore(examples):
    limits = settings(
        max_examples=examples, stateful_step_count=25, phases=[Phase.generate], report_multiple_bugs=False
    )
    run_state_machine_as_test(TwoWriters, settings=limits)


# An example takes about a second, so the long search outlasts the usual timeout.
LONG_SEARCH = pytest.param(400, marks=[pytest.mark.slow, pytest.mark.timeout(1800)])


@pytest.mark.usefixtures("prune_each_commit", "cache_often")
@pytest.mark.parametrize("examples", [30, LONG_SEARCH])
def test_nothing_is_lost(examples):
    ENDINGS.clear()
    CACHED.clear()
    explore(examples)
    assert ENDINGS[TakenOverError], "no attempt was taken over"
    assert ENDINGS[StorageError], "no attempt crashed"
    assert CACHED[True] and CACHED[False], "no restore found a cached file, or all did"


@pytest.mark.usefixtures("prune_each_commit")
def test_the_machine_catches_a_planted_bug(planted_bug):
    with pytest.raises(AssertionError, match=planted_bug):
        explore(30)
