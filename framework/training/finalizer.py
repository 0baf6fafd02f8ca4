"""Ends an attempt. Every part is tried whatever failed before it, and the gravest error decides the exit code."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

from framework.contracts import Result, Stage
from framework.core import records
from framework.core.errors import FrameworkError, Interrupted, StorageError, TakenOverError, gravest
from framework.core.scratch import disk_full
from framework.runs import layout
from framework.runs.heartbeat import Heartbeat
from framework.training.dispatch import Hooks
from framework.training.live_run import LiveRun
from framework.training.logfile import LogFile
from framework.training.writer import Writer

log = logging.getLogger(__name__)


class Finalizer:
    """Collects an attempt's errors, calls `after_run` stage by stage, and records the result."""

    def __init__(self, run: LiveRun, hooks: Hooks, writer: Writer, log_file: LogFile, heartbeat: Heartbeat) -> None:
        self._heartbeat = heartbeat
        self._run = run
        self._hooks = hooks
        self._writer = writer
        self._log_file = log_file
        self._caught: list[BaseException] = []
        self._errors: list[BaseException] = []
        """The caught errors as they are reported, with a full disk explained."""
        self._recorded_result: Result | None = None
        self._is_model_safe = False

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Note a failure and go on. A failed write counts even if a hook or the trainer has caught its error."""
        try:
            yield
        except Exception as error:
            self.note(error)
        for failure in self._writer.failures:
            self.note(failure)

    def note(self, caught: BaseException) -> None:
        """Keep an error for the end, and update the run's status by it."""
        if any(caught is earlier for earlier in self._caught):
            return
        error = disk_full(caught) or caught
        self._caught.append(caught)
        self._errors.append(error)
        self._log_file.record(error)
        self._run.record_error(gravest(self._errors))
        if isinstance(error, Interrupted):
            self._run.mark_interrupted()
        # A model that is safely stored stays finished when only its publishing or an upload fails.
        elif not (self._is_model_safe and isinstance(error, StorageError)):
            self._run.mark_failed()

    def run_stages(self) -> None:
        """Call `after_run`. Each stage's writes are stored before the next stage begins."""
        run = self._run
        for stage in Stage:
            for name in self._hooks.started(stage):
                with self.guarded():
                    self._hooks.call(name, "after_run", run)
            with self.guarded():
                self._writer.drain()
            if stage is Stage.SAVE:
                self._record_result(closed=False)
                self._is_model_safe = run.status == "finished"
        self._record_result(closed=run.status == "finished" and not self._errors)

    def raise_gravest(self) -> None:
        """If anything failed, raise the error that decides the exit code, and log the others."""
        if not self._errors:
            return
        decisive = gravest(self._errors)
        if not isinstance(decisive, TakenOverError):  # a takeover makes the rest moot
            # A dead store fails every later write in the same words.
            for text in dict.fromkeys(map(str, self._errors)):
                if text != str(decisive):
                    log.error("%s", text)
        if isinstance(decisive, FrameworkError | Interrupted):
            decisive.output = self._run.summary()
        raise decisive

    def _record_result(self, closed: bool) -> None:
        """Store `result.json` if it has changed, and then the ledger that vouches for it."""
        run = self._run
        with self.guarded():
            if run.result != self._recorded_result:
                run.store({layout.RESULT: records.encode(asdict(run.result))})
                self._writer.drain()
            self._heartbeat.check_not_deleted()  # no fence guards the ledger, and it would bring the run back
            run.store_ledger(closed)
            self._recorded_result = run.result
