"""The function that Hydra's launchers call for each job, in this process or in another."""

import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from typing import Any, Self

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, read_write

from framework.config.command import Composed
from framework.config.fingerprint import Fingerprint
from framework.config.loader import Loader
from framework.core import invocation, logs, reuse, signals
from framework.core.errors import ConfigError, FrameworkError, Interrupted, StorageError, gravest
from framework.core.secrets import remember_environment
from framework.tasks.execution import Outcome
from framework.tasks.launching.stopping import StopFile, saving_before_requeue

Work = Callable[[Composed], Outcome]
"""What to do with a job's settings. It is pickled and may be stored, so it must hold no secret."""


class Returned(float):
    """A job's return value for Hydra. Sweepers optimise the number, which is the monitored metric."""

    outcome: Outcome

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        returned = cls(outcome.score.value if outcome.score and outcome.score.value is not None else math.nan)
        returned.outcome = outcome
        return returned


class JobFailedError(FrameworkError):
    """Tells Hydra and its callbacks that a job has failed or was stopped."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(str(gravest(outcome.without_secrets().errors)))
        self.outcome = outcome
        self.exit_code = outcome.exit_code

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.outcome,)


class SettingsChangedError(ConfigError):
    """A launched job has read other settings from the YAML files than the command did."""


def attempted(work: Work, compose: Callable[[], Composed]) -> Outcome:
    """The work's outcome, also if its settings cannot be composed or built."""
    try:
        return work(compose())
    except (Exception, Interrupted) as error:
        return Outcome.failed(error)


@dataclass
class Worker:
    """Hydra's task function. The command gives it the work of each launch before that begins."""

    loader: Loader
    works: dict[int, Work] = field(default_factory=dict)
    """By the job's number."""
    fingerprints: dict[int, Fingerprint] = field(default_factory=dict)
    """The settings that the command has composed, for the jobs that will read the files again."""
    stop_file: StopFile | None = None
    """None under the basic launcher, which leaves the command in control between jobs."""
    keeps_output_clear: bool = False
    """Whether standard output is kept for the command's JSON."""
    runs_parts: bool = False
    """Whether the jobs are trials or folds. To the settings those are all job 0, as they are without a launcher."""
    command_process: int = field(default_factory=os.getpid)
    invoked: invocation.Invocation = field(default_factory=invocation.current)
    """The user's command, of which a launched process's own arguments say nothing."""

    def __call__(self, config: DictConfig) -> Returned:
        job: Any = HydraConfig.get().job
        number = job.num
        if self.runs_parts:
            with read_write(job):
                job.num = 0

        def work() -> Outcome:
            return attempted(self.works[number], lambda: self._composed(number, config, job))

        with (
            redirect_stdout(sys.stderr if self.keeps_output_clear else sys.stdout),
            invocation.current_is(self.invoked),
        ):
            outcome = self._apart(number, work, self.stop_file) if self.stop_file else work()
        if outcome.errors:
            raise JobFailedError(outcome)
        return Returned.of(outcome)

    def _composed(self, number: int, config: DictConfig, job: DictConfig) -> Composed:
        expected = self.fingerprints.get(number)
        if expected and not expected.matches(config, job):
            raise SettingsChangedError(
                "A YAML file has changed since the command started, and this job would get other settings from it. "
                "Put it back and run the same command again."
            )
        return Composed.of(config, self.loader)

    def _apart(self, number: int, work: Callable[[], Outcome], stop_file: StopFile) -> Outcome:
        """Do the work apart from the command, which then gets an outcome that is safe to store."""
        outcome = Outcome.failed(FrameworkError("The job did not start."))

        with suppress(OSError):
            stop_file.start_mark.touch()

        def has_stopped() -> bool:
            return any(isinstance(error, Interrupted) for error in outcome.errors)

        with saving_before_requeue(has_stopped), signals.deferred(), stop_file.obeyed(), self._process(number):
            try:
                with signals.immediate():
                    reason = signals.received() or stop_file.reason()
                    outcome = Outcome.failed(reason) if reason else work()
            except Interrupted as stop:
                outcome = Outcome.failed(stop)
        outcome = outcome.without_secrets()
        if failures := [error for error in outcome.errors if isinstance(error, StorageError)]:
            stop_file.after_storage_failure(str(failures[0]))
        return outcome

    @contextmanager
    def _process(self, number: int) -> Iterator[None]:
        """Set the process up as the command's own is. One of joblib's does several jobs, which share their rows."""
        logs.set_up_logging()
        remember_environment()
        if os.getpid() == self.command_process:  # joblib starts none for `n_jobs=1`
            yield
            return
        reuse.from_now_on()
        with logs.labelled(f"[job {number + 1}] "):
            yield
