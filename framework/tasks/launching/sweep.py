"""A sweep's jobs: checked before the first one starts, launched, and shown as they end."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from hydra.core.utils import JobReturn, JobStatus

from framework.config import grammar, sealing
from framework.config.command import Command, Composed
from framework.config.job import RunnableJob, source_of
from framework.contracts import Task
from framework.core import logs, signals
from framework.core.errors import FrameworkError, Interrupted, StorageError, gravest
from framework.tasks.execution import Outcome, build, execute
from framework.tasks.launching import application
from framework.tasks.launching.launcher import Launch, Launched, Launcher
from framework.tasks.launching.worker import JobFailedError, Returned, Worker
from framework.tasks.scores import score_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SweptJob:
    """A checked job of a sweep. It keeps no component that could come to hold data."""

    number: int
    overrides: Sequence[str]
    params: dict[str, Any]
    """The values that set it apart from the other jobs."""
    task: Task
    shape: str
    """The settings that may shape its model. Jobs that agree in these are likely to have one identity."""


class _CutShortError(Exception):
    """Ends the sweeper's loop. The cause is among the outcomes."""


class Sweep:
    """Runs a command's sweep. A signal or a storage failure ends it, and any other failure does not.

    `on_end` is called with each job and its outcome, in the jobs' order.
    """

    def __init__(self, command: Command, on_end: Callable[[SweptJob, Outcome], None]) -> None:
        self._command = command
        self._on_end = on_end
        self._worker = Worker(command.loader, keeps_output_clear=command.prints_json)
        self._runs_taken = Counter[str]()
        self._total = None if command.has_own_sweeper else len(command.combinations())
        self._is_direction_checked = not command.has_own_sweeper
        self._checked: dict[int, SweptJob] = {}

    @property
    def prints_json(self) -> bool:
        """Whether the first job's task does, which decides for all."""
        return self._worker.keeps_output_clear

    def run(self) -> None:
        if self._total:  # `hydra.sweeper.max_batch_size` must not let a job start before a later one is refused
            self._check(self._command.combinations(), 0)
        try:
            application.sweep(self._command, self._run_batch, self._worker)
        except _CutShortError:
            pass
        except JobFailedError as error:
            raise FrameworkError("The sweeper has stopped at a failed job.") from error

    def _run_batch(self, launcher: Launcher, batch: Sequence[Sequence[str]], first_number: int) -> list[JobReturn]:
        returns = []
        for together in _stretches(self._check(batch, first_number), launcher.is_parallel):
            launched = self._launch(launcher, together)
            for job, (outcome, for_hydra) in zip(together, launched, strict=True):
                self._on_end(job, outcome)
                self._check_direction(outcome)
                returns.append(self._for_sweeper(outcome, for_hydra))
            errors = [error for each in launched for error in each.outcome.errors]
            is_stopped = any(isinstance(error, Interrupted) for error in errors)
            is_last = together[-1].number + 1 == self._total
            if (stop := signals.received()) and not (is_stopped or is_last):  # it came between two jobs
                raise stop
            if stop or is_stopped or any(isinstance(error, StorageError) for error in errors):
                raise _CutShortError
        return returns

    def _check(self, batch: Sequence[Sequence[str]], first_number: int) -> list[SweptJob]:
        jobs = []
        for number, overrides in enumerate(batch, first_number):
            checked = self._checked.get(number)
            if not checked or list(checked.overrides) != list(overrides):  # `shuffle()` gives another order each time
                checked = self._checked[number] = self._swept_job(number, overrides)
            jobs.append(checked)
        return jobs

    def _swept_job(self, number: int, overrides: Sequence[str]) -> SweptJob:
        composed = self._command.compose(overrides, number)
        job = build(composed.config, own_sections=composed.own_sections)
        if source := source_of(job):  # a job that equals its source then gets a run of its own
            self._runs_taken |= Counter([source.url])
        if len(self._checked) == 0:
            self._worker.keeps_output_clear = job.task.format == "json"
        fixed = {setting.key for setting in grammar.settings_of(self._command.fixed)}
        params = {key: sealing.shown(value) for key, value, _ in grammar.settings_of(overrides) if key not in fixed}
        return SweptJob(number, overrides, params, job.task, _shape(job))

    def _launch(self, launcher: Launcher, jobs: Sequence[SweptJob]) -> list[Launched]:
        for job in jobs:
            label = " ".join(f"{key}={value}" for key, value in job.params.items())
            log.info("Job %d%s: %s", job.number + 1, f" of {self._total}" if self._total else "", label)
        work = partial(_run_job, self._runs_taken.copy())
        launched = launcher.launch([Launch(job.overrides, work) for job in jobs], jobs[0].number)
        taken = [(each.outcome.sweep or Counter()) - self._runs_taken for each in launched]
        in_all = sum(taken, Counter[str]())
        for position, (job, own) in enumerate(zip(jobs, taken, strict=True)):
            if any(in_all[url] > own[url] for url in own) and not signals.received():
                # They differ only in what turned out not to shape the model, such as a number of threads.
                launched[position] = self._launch(launcher, [job])[0]
                continue
            self._runs_taken += own
            errors = launched[position].outcome.errors
            if launcher.is_parallel and errors and not isinstance(gravest(errors), Interrupted):
                log.error("Job %d: %s", job.number + 1, gravest(errors))  # its own log may be on another machine
        return launched

    def _check_direction(self, outcome: Outcome) -> None:
        """Warn, once, unless another sweeper is sure to seek the right end of the metric. They minimise by default."""
        if self._is_direction_checked or not outcome.score:
            return
        self._is_direction_checked = True
        monitor = outcome.score.monitor
        sweeper = self._command.loader.load([*self._command.for_hydra, *self._command.overrides]).hydra.sweeper
        if ("maximize" in str(sweeper.get("direction"))) != (monitor.mode == "max"):
            log.warning(
                "The sweeper gets %s, which it must %s. Check its setting for that, such as hydra.sweeper.direction.",
                monitor.metric,
                "maximize" if monitor.mode == "max" else "minimize",
            )

    def _for_sweeper(self, outcome: Outcome, returned: JobReturn) -> JobReturn:
        """Hydra's basic sweeper would end the sweep for a failed job, so it hears of none. Others are told."""
        if self._command.has_own_sweeper:
            return returned
        return JobReturn(returned.overrides, status=JobStatus.COMPLETED, _return_value=Returned.of(outcome))


def _run_job(runs_taken: Counter[str], composed: Composed) -> Outcome:
    """The work of one job."""
    try:
        job = build(composed.config, runs_taken, composed.own_sections)
    except FrameworkError as error:
        logs.report(error)
        raise
    outcome = execute(job)
    errors = tuple(error.with_traceback(None) for error in outcome.errors)  # a traceback holds the job's data
    return replace(outcome, errors=errors, score=None if errors else score_of(job, outcome.result))


def _shape(job: RunnableJob) -> str:
    hooks = [hook.identity() for hook in job.hooks.values()]
    return repr([job.config["trainer"], job.config.get("data"), job.model.threshold, job.run.name, hooks])


def _stretches(jobs: Sequence[SweptJob], is_parallel: bool) -> Iterator[list[SweptJob]]:
    """The jobs in stretches that may run at once. Of two with one identity, the later must know of the earlier."""
    stretch: list[SweptJob] = []
    shapes: set[str] = set()
    for job in jobs:
        if stretch and (not is_parallel or job.shape in shapes):
            yield stretch
            stretch = []
            shapes = set()
        stretch.append(job)
        shapes.add(job.shape)
    if stretch:
        yield stretch
