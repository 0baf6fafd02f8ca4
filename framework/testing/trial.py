"""Runs jobs in this process, with a hook that watches them and can break them."""

import json
from collections.abc import Mapping, Sequence
from contextlib import chdir, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from framework.config import Composer
from framework.config.job import RunnableJob, build_job
from framework.contracts import Hook, Job, Run
from framework.tasks.execution import Caller, execute


class BreakError(Exception):
    """The failure that a trial plants."""


class Watcher(Hook):
    """Records an attempt's steps and exports. It can fail, stop, or mark the best model at a given step."""

    def __init__(self, fail_at: int | None, stop_at: int | None, best_at: int | None) -> None:
        self._fail_at = fail_at
        self._stop_at = stop_at
        self._best_at = best_at
        self.steps: list[int] = []
        self.best_files: Mapping[str, bytes] = {}
        self.files: Mapping[str, bytes] = {}
        self.has_opened = False

    def check(self, run: Run) -> None:
        self.run = run

    def before_run(self, run: Run) -> None:
        self.has_opened = True

    def after_step(self, run: Run) -> None:
        self.steps.append(run.step)
        if run.step == self._fail_at:
            raise BreakError
        if run.step == self._best_at:
            run.mark_best()
            self.best_files = dict(run.export())
        if run.step == self._stop_at:
            run.request_stop()

    def after_run(self, run: Run) -> None:
        if run.status == "finished":
            self.files = dict(run.export())


@dataclass(frozen=True)
class Outcome:
    """What an attempt did, in a form that can leave its process."""

    steps: list[int]
    history: list[Mapping[str, float]]
    files: dict[str, bytes]
    states: str
    """The hooks' states, as JSON."""

    @classmethod
    def of(cls, watcher: Watcher, job: Job) -> "Outcome":
        states = json.dumps({name: hook.state_dict() for name, hook in job.hooks.items()})
        return cls(watcher.steps, list(watcher.run.history), dict(watcher.files), states)


class Trial:
    """Runs jobs with the same settings in one folder, saving every second step."""

    def __init__(self, folder: Path, settings: Sequence[str]) -> None:
        self._folder = folder.absolute()
        self._settings = ["hooks.checkpoint.every_n_steps=2", *settings]

    def job(self, *overrides: str) -> RunnableJob:
        """The trial's job with these further overrides, built and not run."""
        with chdir(self._folder):
            [composed], _ = Composer().jobs([*self._settings, *overrides], sweeping=False)
            return build_job(composed.config, own_sections=composed.own_sections)

    def run(self, name: str, *overrides: str, **steps: int) -> tuple[Watcher, Job]:
        """Make one attempt at a run. `fail_at`, `stop_at` and `best_at` name the steps at which the watcher acts."""
        watcher = Watcher(steps.get("fail_at"), steps.get("stop_at"), steps.get("best_at"))
        with chdir(self._folder), suppress(BreakError):
            job = self.job(f"run.name={name}", *overrides)
            execute(replace(job, hooks={**job.hooks, "watcher": watcher}), Caller.PROGRAM).unwrap()
        return watcher, job


def expect(found: Any, expected: Any, rule: str) -> None:
    """Fail with the rule that is broken. pytest does not explain the `assert` statements of an installed package."""
    if found != expected:
        raise AssertionError(f"{rule}\n  found:    {str(found)[:300]}\n  expected: {str(expected)[:300]}")
