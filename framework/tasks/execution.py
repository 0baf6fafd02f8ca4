"""Runs one job. Every way in ends here: the command, a cycle, an embedded call and the contract suites."""

import pickle
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, NamedTuple

from framework.config.job import RunnableJob, build_job, valid_hooks
from framework.contracts import Hook, Monitor
from framework.core import logs, scratch, signals
from framework.core.errors import ConfigError, FrameworkError, Interrupted, exit_code, gravest
from framework.core.secrets import redact


class Caller(Enum):
    """Who runs a job. It decides how much of the process the job may take over."""

    LAUNCHER = auto()
    """The process is there for the job, as the command's or a worker's is. The job logs and handles signals."""
    PROGRAM = auto()
    """A user's program or a test. Its logging stays, and so do its signal handlers until there is work to save."""
    TASK = auto()
    """Another job's task. That job decides what the outcome means, and tells its own hooks."""


class Score(NamedTuple):
    """The monitored metric of a job's model."""

    run: str
    monitor: Monitor
    value: float | None
    rows: frozenset[str] = frozenset()
    """Stands for the rows on which it was measured, if those are known."""


@dataclass(frozen=True)
class Outcome:
    """How a job ended. It can be pickled, whatever its errors are."""

    result: Any
    """The task's JSON result, or what it had to show when it failed."""
    errors: tuple[BaseException, ...]
    """The task's error, if it failed, and then those of the hooks' `after_task`."""
    has_task_failed: bool
    sweep: Counter[str] | None
    """In a sweep, the job's `sweep` with its own run added. The next job starts from it."""
    score: Score | None = None
    """In a sweep, how good the job's model is, if it has trained one."""

    @classmethod
    def failed(cls, error: BaseException) -> "Outcome":
        """The outcome of a job that has not come as far as its task."""
        return cls(None, (error,), True, None)

    @property
    def exit_code(self) -> int:
        return exit_code(gravest(self.errors)) if self.errors else 0

    def unwrap(self) -> Any:
        """Return the result, or raise the task's error, or else the hooks' gravest. Other errors are logged."""
        if not self.errors:
            return self.result
        decisive = self.errors[0] if self.has_task_failed else gravest(self.errors)
        for error in self.errors:
            if error is not decisive:
                logs.report(error)
        raise decisive

    def without_secrets(self) -> "Outcome":
        """A copy that a launcher may store. Its errors keep only their kind and their redacted message."""
        return replace(self, errors=tuple(map(_redacted, self.errors)))

    def __reduce__(self) -> tuple[object, ...]:
        errors = tuple(map(_picklable, self.errors))
        return Outcome, (self.result, errors, self.has_task_failed, self.sweep, self.score)


def execute(job: RunnableJob, caller: Caller = Caller.LAUNCHER) -> Outcome:
    """Run a job's task, tell its hooks how that ended, and return the outcome. A failure is returned, not raised.

    The function, its job and its outcome can all be pickled, so `pool.submit(execute, job)` runs it in another process.
    """
    with executing(job, caller) as execution:
        execution.result = execution.job.task.run(execution.job)
    return execution.outcome


@dataclass
class Execution:
    """A job under way, as `executing` gives it."""

    job: RunnableJob
    result: Any = None
    """The block sets it to the task's JSON result."""
    outcome: Outcome = field(init=False)
    """There once the block has ended."""


@contextmanager
def executing(job: RunnableJob, caller: Caller) -> Iterator[Execution]:
    """All of `execute` but the task's own work, which is the body of the block. Its failure goes to the outcome."""
    owns_process = caller is Caller.LAUNCHER
    if owns_process:
        logs.set_up_logging()
    if job.sweep is not None:
        job = replace(job, sweep=job.sweep.copy())  # no job shares a counter, since another process could not
    execution = Execution(job)
    failure = None

    with signals.immediate() if owns_process else nullcontext(), scratch.inside(job.run.work_dir):
        try:
            with signals.honoured(), scratch.explained():
                yield execution
        except BaseException as error:
            failure = error
        result = getattr(failure, "output", None) if failure else execution.result
        errors = [failure] if failure else []
        if failure and owns_process and _is_failure(failure):
            logs.report(failure)  # before the hooks, which may wait long for a server

        if caller is not Caller.TASK and (failure or not job.task.reports_success):
            errors += _after_task(job.hooks.values(), job.config, result, failure, reports=owns_process)

    if failure and not _is_failure(failure):
        raise failure
    execution.outcome = Outcome(result, tuple(errors), failure is not None, job.sweep)


def build(
    config: Mapping[str, Any], sweep: Counter[str] | None = None, own_sections: Collection[str] = ()
) -> RunnableJob:
    """Check and build a job. If it is refused, those of its hooks that can be built hear of that."""
    try:
        return build_job(config, sweep, own_sections)
    except ConfigError as error:
        _after_task(valid_hooks(config), config, None, error, reports=True)
        raise


def _is_failure(error: BaseException) -> bool:
    """False for the likes of SystemExit and KeyboardInterrupt, which are meant for the whole program."""
    return isinstance(error, Exception | Interrupted)


def _after_task(
    hooks: Iterable[Hook], config: Mapping[str, Any], result: Any, failure: BaseException | None, reports: bool
) -> list[BaseException]:
    """Call every hook's `after_task`, and return the hooks' own errors. With `reports` they are logged too."""
    task = config.get("task")
    task_name = str(task.get("type") if isinstance(task, Mapping) else task)
    errors: list[BaseException] = []
    for hook in hooks:
        try:
            hook.after_task(task_name, result, failure)
        except Exception as error:
            errors.append(error)
            if reports:
                logs.report(error)
    return errors


def _redacted(error: BaseException) -> BaseException:
    """An error of the nearest kind that is made from a message alone, and so has no fields that could hold a secret."""
    if isinstance(error, Interrupted):
        return Interrupted(error.signal_number)
    if not isinstance(error, FrameworkError):
        return FrameworkError(redact(f"{type(error).__name__}: {error}"))
    kinds = (kind for kind in type(error).__mro__ if issubclass(kind, FrameworkError))
    plain = next(kind for kind in kinds if kind.__init__ is Exception.__init__)(redact(str(error)))
    plain.exit_code = error.exit_code
    return plain


def _picklable(error: BaseException) -> BaseException:
    """The error itself if it survives pickling, and otherwise one with its message and exit code."""
    try:
        if str(pickle.loads(pickle.dumps(error))) == str(error):
            return error
    except Exception:  # libraries' errors hold locks and sockets, or have constructors that pickle cannot call
        pass
    substitute = FrameworkError(f"{type(error).__name__}: {error}")
    substitute.exit_code = exit_code(error)
    return substitute
