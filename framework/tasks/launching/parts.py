"""Runs the parts of one task, such as its trials or folds: one after another here, or through Hydra's launcher."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.types import HydraContext, RunMode

from framework.config.command import Command, Composed, Mode
from framework.config.job import RunnableJob
from framework.core import reuse, signals
from framework.tasks.execution import Outcome
from framework.tasks.launching.launcher import Launch, Launcher
from framework.tasks.launching.worker import Work, Worker, attempted

Part = tuple[Mapping[str, Any], Work]
"""The settings that a part has beyond its task's, by key, and what to do with them all."""


class Parts:
    """Runs a job's parts. Each is composed as the job was, so interpolations follow its own settings."""

    def __init__(self, job: RunnableJob, launcher: Launcher | None) -> None:
        self._job = job
        self._launcher = launcher
        self._launched = 0

    @property
    def is_parallel(self) -> bool:
        return self._launcher is not None

    def compose(self, params: Mapping[str, Any]) -> Composed:
        """The job's configuration with these settings."""
        command = self._job.command
        if not command or (not params and command.mode is Mode.RUN):
            return Composed(dict(self._job.config))
        return command.compose(command.with_params(params))

    def run(self, parts: Sequence[Part]) -> Iterator[Outcome]:
        """Each part's outcome, in order. Without a launcher, a part runs only once the one before has been taken."""
        command = self._job.command
        if not (self._launcher and command and parts):
            yield from (attempted(work, partial(self.compose, params)) for params, work in parts)
            return
        jobs = [Launch(command.with_params(params), work) for params, work in parts]
        launched = self._launcher.launch(jobs, self._launched)
        self._launched += len(jobs)
        if stop := signals.received():  # the rerun finds the runs that have finished
            raise stop
        yield from (job.outcome for job in launched)


@contextmanager
def parts_of(job: RunnableJob) -> Iterator[Parts]:
    """The runner of a job's parts. A job that is itself one of a sweep runs them in its own process."""
    with ExitStack() as stack:
        if not reuse.is_on():
            stack.enter_context(reuse.between_jobs())
        launcher = job.command and _launcher_of(job.command, job.task.format == "json")
        yield Parts(job, stack.enter_context(closing(launcher)) if launcher else None)


def _launcher_of(command: Command, keeps_output_clear: bool) -> Launcher | None:
    if not command.has_own_launcher:
        return None
    overrides = [*command.for_hydra, "hydra.mode=MULTIRUN", *command.only_job()]
    config = command.loader.load_configuration(None, overrides, RunMode.MULTIRUN)
    worker = Worker(command.loader, keeps_output_clear=keeps_output_clear, runs_parts=True)
    return Launcher(config, HydraContext(command.loader, Callbacks(config)), worker)
