"""One process's turn at a run."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import yaml

from framework.contracts import Hook, Job, Result
from framework.core import records, signals
from framework.core.errors import ConfigError, StorageError
from framework.runs.checkpoints.reader import CheckpointReader
from framework.runs.claim import Claim
from framework.runs.ledger import Ledger, check_result_format, has_stopped_at
from framework.storage.refusal import is_refusal
from framework.training.checkpointer import Checkpointer
from framework.training.finalizer import Finalizer, dispatch
from framework.training.live_run import LiveRun
from framework.training.logfile import LogFile
from framework.training.planning import Planned
from framework.training.workspace import Workspace
from framework.training.writer import Writer

log = logging.getLogger(__name__)


class Attempt:
    """Until `running` is entered nothing is written, so a refused command never disturbs a healthy run."""

    def __init__(self, job: Job, planned: Planned) -> None:
        self._job, self._hooks = job, dict(sorted(job.hooks.items(), key=lambda item: item[1].stage))
        self._identity, self._workspace = planned.identity, Workspace(job.run, planned.folder)
        self._identity.check(planned.folder)
        self.run = LiveRun(job, planned, self._workspace, Ledger.latest(planned.folder))
        self._stored = CheckpointReader(planned.folder).names()
        if self.run.ledger.attempt:
            check_result_format(planned.folder)
        self._check_length(next((name.step for name in reversed(self._stored) if name.is_manifest), 0))
        if self.run.result.status == "finished":
            self._check_length(self.run.result.step)
        dispatch(self._hooks, "check", self.run)
        self._paused = 0.0
        self._step_failure: BaseException | None = None

    def is_needed(self) -> bool:
        run, result = self.run, self.run.result
        if not run.ledger.closed or not (result.stopped_early or result.step == run.plan.total_steps):
            return True
        if faults := run.ledger.verify(run.folder):
            log.warning("Repairing the finished run %s: %s.", run.name, "; ".join(faults))
            return True
        if any(hook.has_work(run) for hook in self._hooks.values()):
            return True
        log.info("The run %s is already finished, so there is nothing to train.", run.name)
        return False

    @property
    def has_steps_left(self) -> bool:
        return not self.run.stopped_early and self.run.step < self.run.plan.total_steps

    @contextmanager
    def running(self, log_file: LogFile) -> Iterator[None]:
        """Claim and restore the run. The body trains, and however it ends, the run is saved and closed."""
        with ExitStack() as stack:
            stack.enter_context(self._workspace.held())
            self._writer = stack.enter_context(closing(Writer()))
            self._resume()
            stack.enter_context(signals.deferred())
            end, started = Finalizer(self.run, self._writer, log_file), dict[str, Hook]()
            try:
                log_file.open(self.run.output_dir / "logs" / f"attempt-{self.run.attempt}.log")
                self._open(started)
                yield
                self._end_training()
            except Exception as error:
                end.note(error)
            if self.run.status == "unfinished" and signals.received():
                self.run.status = "interrupted"
            end.run(started, self._settle)
            if interruption := signals.received():
                end.note(interruption)
            self.run.outcomes["paused_seconds"] = round(self._paused, 3)
            end.raise_any()

    def step_done(self, metrics: Mapping[str, float], *, ends_epoch: bool = False) -> bool:
        """A step that failed is the last, even for a trainer that catches its error and goes on."""
        if self._step_failure:
            return False
        try:
            return self._complete_step(metrics, ends_epoch)
        except BaseException as error:
            self._step_failure = error
            raise

    def _complete_step(self, metrics: Mapping[str, float], ends_epoch: bool) -> bool:
        run, started = self.run, time.perf_counter()
        run.step, run.epoch = run.step + 1, run.epoch + ends_epoch
        run.metrics = {name: float(value) for name, value in metrics.items()}
        run.history.append(run.metrics)
        self._writer.check()
        self._announce_commits()
        dispatch(self._hooks, "after_step", run)
        if ends_epoch:
            dispatch(self._hooks, "after_epoch", run)
        self._raise_caught_failure()
        goes_on = self.has_steps_left and not signals.received()
        if run.wants_checkpoint or (run.wants_last_checkpoint and not goes_on):
            run.wants_checkpoint = False
            self._checkpointer.save()
        self._paused += time.perf_counter() - started
        return goes_on

    def _raise_caught_failure(self) -> None:
        """End the attempt with an error that a hook or the trainer has caught."""
        if failure := self._step_failure or next(iter(self._writer.failures), None):
            raise failure

    def _check_length(self, done: int) -> None:
        if done > self.run.plan.total_steps:
            raise ConfigError(
                f"The run '{self.run.name}' has done {done} steps, and {self.run.plan.length_key} now asks for "
                f"{self.run.plan.total_steps}. Raise it again, or choose another run.name."
            )

    def _resume(self) -> None:
        run = self.run
        self._identity.establish(run.folder)
        highest = max([run.ledger.attempt, *(name.attempt for name in self._stored)])
        run.own(Claim.take(run.folder, after=highest), self._writer)
        self._sweep()
        self._checkpointer = Checkpointer(self._job, run, self._identity, self._writer, self._workspace.scratch)
        self._check_length(run.step)  # an attempt that was still running may have gone further
        if run.step and has_stopped_at(run.folder, run.ledger, run.step):
            run.record_stop()
        traces = [run.ledger.stored_step or 0, *(name.step for name in self._stored[-1:])]
        if max(traces) > run.step:
            log.warning("The checkpoint of step %d is missing or incomplete, so its steps are redone.", max(traces))
        if run.step:
            log.info("Resuming %s from step %d (attempt %d).", run.url, run.step, run.attempt)
        else:
            log.info("Starting %s.", run.url)
        if self.has_steps_left:
            resumes = sorted({step for step in (*run.ledger.resumes, run.step) if 0 < step <= run.step})
            run.ledger = replace(run.ledger, result=Result(step=run.step), resumes=resumes)

    def _sweep(self) -> None:
        try:
            self.run.folder.sweep()
        except StorageError as error:
            if not is_refusal(error):
                raise
            log.warning("Half-written files of an earlier attempt stay, and do no harm. %s", error)

    def _open(self, started: dict[str, Hook]) -> None:
        settings = yaml.safe_dump(dict(self.run.settings), sort_keys=False, allow_unicode=True)
        self.run.store({"config.yaml": f"# format: {records.FORMAT}\n{settings}".encode()})
        for name, hook in self._hooks.items():
            started[name] = hook
            dispatch({name: hook}, "before_run", self.run)

    def _end_training(self) -> None:
        self._raise_caught_failure()
        if self.has_steps_left and not signals.received():
            self.run.stopped_early = True  # the trainer ended by a rule of its own
            if self.run.wants_last_checkpoint:
                self._checkpointer.save()
            self.run.in_background(self._store_stop)
        if not self.has_steps_left:
            self.run.status = "finished"

    def _store_stop(self) -> None:
        """At once, since the step may have been saved before the trainer stopped, and a kill may come any time."""
        self.run.record_stop()
        self.run.ledger.write(self.run.folder)

    def _settle(self) -> None:
        self._writer.drain()
        self._announce_commits()
        self._checkpointer.finish()
        self._writer.drain()

    def _announce_commits(self) -> None:
        while self._checkpointer.committed:
            self.run.stored_step = self._checkpointer.committed.popleft()
            dispatch(self._hooks, "after_checkpoint", self.run)
