"""A hook or a trainer that catches an error cannot hide what was lost with it."""

from contextlib import suppress
from dataclasses import replace

import pytest

from devtools import stored
from devtools.command import wait_for
from framework import Hook, StorageError
from framework.config import Composer
from framework.config.job import build_job
from framework.tasks.execution import Caller, execute
from framework.testing import FaultyStorage
from framework.trainers.xgboost.trainer import XGBoostTrainer


class Careless(Hook):
    """Writes once the store is idle, so that it is the one to hear of an earlier failure."""

    def __init__(self):
        self.caught = []

    def after_step(self, run):
        wait_for(lambda: not run.is_storing)
        try:
            run.store({"notes.txt": b"%d" % run.step})
            wait_for(lambda: not run.is_storing)
            run.in_background(lambda: None)
        except StorageError as error:
            self.caught.append(error)

    def after_run(self, run):
        with suppress(StorageError):
            run.store({"summary.txt": b"done"})
        self.after_step(run)


class Overheard(Careless):
    """Lets the checkpoint of step 4 fail only while it is listening."""

    is_listening = False

    def after_step(self, run):
        self.is_listening = run.step > 4
        if self.is_listening:
            super().after_step(run)


@pytest.fixture
def attempt(scenario, runs, tmp_path):
    def attempt(hook=None, lost=None, when=lambda: True):
        struck = []

        def rule(operation):
            if lost and operation.name == "put" and operation.arguments[0].endswith(lost) and not struck:
                struck.append(wait_for(when))
                raise StorageError("injected")
            return operation.perform()

        [composed], _ = Composer().jobs([*scenario.settings, "run.name=a", f"run.work_dir={tmp_path}/w"], False)
        job = build_job(composed.config)
        hooks = {**job.hooks, "mine": hook or Hook()}
        execute(replace(job, hooks=hooks, storage=FaultyStorage(runs.url, rule)), Caller.PROGRAM).unwrap()

    return attempt


def test_no_commit_follows_a_lost_one(attempt, scenario, cli, runs, tmp_path):
    hook = Overheard()
    with pytest.raises(StorageError, match="injected"):
        attempt(hook, lost="s000004.ckpt", when=lambda: hook.is_listening)
    assert hook.caught
    assert stored.steps(runs / "a")[-1] == 3
    scenario.check_rerun(cli, runs / "a", tmp_path)


@pytest.mark.parametrize("lost", ["notes.txt", "summary.txt"])
def test_a_lost_file_fails_the_run(attempt, scenario, cli, runs, tmp_path, lost):
    with pytest.raises(StorageError, match="injected"):
        attempt(Careless(), lost)
    scenario.check_rerun(cli, runs / "a", tmp_path)


@pytest.mark.parametrize("goes_on", [True, False])
def test_a_trainer_that_catches_a_snapshots_error(attempt, scenario, cli, runs, tmp_path, monkeypatch, goes_on):
    snapshot, loop = XGBoostTrainer.snapshot, XGBoostTrainer.train

    def fails_halfway(trainer, step):
        taken = snapshot(trainer, step)
        if step == 4:
            raise MemoryError("planted")
        return taken

    def catches(trainer, first_step, step_done):
        def report(*arguments, **options):
            with suppress(MemoryError):
                return step_done(*arguments, **options)
            return goes_on

        loop(trainer, first_step, report)

    with monkeypatch.context() as broken:
        broken.setattr(XGBoostTrainer, "snapshot", fails_halfway)
        broken.setattr(XGBoostTrainer, "train", catches)
        with pytest.raises(MemoryError, match="planted"):
            attempt()
    assert stored.result(runs / "a")["status"] == "failed"
    assert stored.steps(runs / "a")[-1] == 3
    scenario.check_rerun(cli, runs / "a", tmp_path)
