import json
import shutil
import threading
from contextlib import contextmanager
from dataclasses import replace

import pytest

from devtools.command import wait_for
from framework import Hook
from framework.config import Composer
from framework.config.job import build_job
from framework.tasks.execution import Caller, execute


@pytest.fixture(scope="session")
def train(penguins):
    """The overrides of a short run."""
    return [f"data.train={penguins}", "data.label=species", "trainer.rounds=4", "hooks.report=null"]


@pytest.fixture(scope="session")
def trained(cli_in, train, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    cli_in(folder, *train, "run.name=a", "hooks.checkpoint.every_n_steps=1", "retention.keep_last=2")
    return folder / "runs/a"


@pytest.fixture
def copy_run(trained, tmp_path):
    """Puts a finished run into the storage under a name."""
    return lambda name: shutil.copytree(trained, tmp_path / "runs" / name)


@pytest.fixture(scope="session")
def studied(cli_in, train, tmp_path_factory):
    """The overrides of a finished study `s` of two trials, and its storage."""
    folder = tmp_path_factory.mktemp("studied")
    settings = [*train, "task=tune", "run.name=s", "task.trials=2", "trainer.params.eta=interval(0.1,0.5)"]
    cli_in(folder, *settings)
    return settings, folder / "runs"


@pytest.fixture
def study(studied, tmp_path):
    """Puts that study into the storage, and gives its overrides."""
    shutil.copytree(studied[1], tmp_path / "runs", dirs_exist_ok=True)
    return studied[0]


@pytest.fixture
def age(tmp_path):
    """Moves a run's beats into the past."""

    def age(name, seconds):
        for file in (tmp_path / "runs" / name / "heartbeats").iterdir():
            beat = json.loads(file.read_text())
            file.write_text(json.dumps({**beat, "time": beat["time"] - seconds}))

    return age


@pytest.fixture
def job_of(tmp_path):
    """Builds the job of some overrides, for the storage and the work folder that `cli` uses."""

    def job_of(*overrides, **changes):
        storage = [] if "storage=s3" in overrides else [f"storage.url={tmp_path}/runs"]
        [composed], _ = Composer().jobs([*storage, f"run.work_dir={tmp_path}/.framework", *overrides], sweeping=False)
        return replace(build_job(composed.config), **changes)

    return job_of


class Pause(Hook):
    """Holds an attempt in its second step, or else after its model is saved."""

    def __init__(self, at_end):
        self.at_end, self.reached, self.released, self.outcome = at_end, threading.Event(), threading.Event(), None

    def after_step(self, run):
        if run.step == 2 and not self.at_end:
            self.hold(run)

    def after_run(self, run):
        if self.at_end:
            self.hold(run)

    def hold(self, run):
        wait_for(lambda: not run.is_storing)
        self.reached.set()
        self.released.wait()


@pytest.fixture
def paused(job_of, train):
    """A block during which an attempt stands still on a thread. Afterwards it has ended, and has its `outcome`."""

    @contextmanager
    def paused(name, *overrides, at_end=False, **changes):
        pause = Pause(at_end)
        job = job_of(*train, f"run.name={name}", "hooks.sync=null", *overrides, **changes)
        job = replace(job, hooks={**job.hooks, "pause": pause})

        def attempt():
            pause.outcome = execute(job, Caller.PROGRAM)

        thread = threading.Thread(target=attempt)
        thread.start()
        try:
            wait_for(lambda: pause.reached.is_set() or pause.outcome)
            assert not pause.outcome, pause.outcome
            wait_for(lambda: (job.storage.root / name).files("heartbeats"))
            yield pause
        finally:
            pause.released.set()
            thread.join()

    return paused


@pytest.fixture
def quick_beats(monkeypatch):
    monkeypatch.setattr("framework.runs.heartbeat.BEAT_SECONDS", 0.02)


@pytest.fixture
def no_beats(monkeypatch):
    """After its first beat, an attempt is as silent as a stalled one, and its lease is over."""
    monkeypatch.setattr("framework.runs.heartbeat.BEAT_SECONDS", 1000)
    monkeypatch.setattr("framework.runs.heartbeat.LEASE_SECONDS", 0)
