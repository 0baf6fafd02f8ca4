"""Ends an attempt. Every step is tried whatever failed before it, and the gravest error decides the exit code."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace

from framework.contracts import Hook, Stage
from framework.core import records
from framework.core.errors import FrameworkError, Interrupted, StorageError, TakenOverError, gravest
from framework.runs import layout
from framework.runs.ledger import Ledger
from framework.training.live_run import LiveRun
from framework.training.logfile import LogFile
from framework.training.workspace import disk_full
from framework.training.writer import Writer

log = logging.getLogger(__name__)


def dispatch(hooks: Mapping[str, Hook], event: str, run: LiveRun) -> None:
    for name, hook in hooks.items():
        try:
            getattr(hook, event)(run)
        except Exception as error:
            if not isinstance(error, FrameworkError):
                error.add_note(f"The hook '{name}' failed in {event}. Fix it, or remove it with hooks.{name}=null.")
            raise


class Finalizer:
    def __init__(self, run: LiveRun, writer: Writer, log_file: LogFile) -> None:
        self._run, self._writer, self._log = run, writer, log_file
        self._errors: list[BaseException] = []
        self._noted: list[BaseException] = []
        self._written: Ledger | None = None
        self._is_delivered = False

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Note a failure and go on. A failed write counts even if a hook or the trainer has caught its error."""
        try:
            yield
        except Exception as error:
            self.note(error)
        for failure in self._writer.failures:
            self.note(failure)

    def note(self, error: BaseException) -> None:
        if any(error is earlier for earlier in self._noted):
            return
        self._noted.append(error)
        run = self._run
        self._errors.append(disk_full(error) or error)
        run.error = gravest(self._errors)
        self._log.record(self._errors[-1])
        if isinstance(error, Interrupted):
            run.status = "interrupted" if run.status == "unfinished" else run.status
        # A model that is safely stored stays finished when only its publishing or an upload fails.
        elif not (self._is_delivered and isinstance(self._errors[-1], StorageError)):
            run.status = "failed"

    def run(self, hooks: Mapping[str, Hook], settle: Callable[[], None]) -> None:
        """`settle` waits for the checkpoints. `hooks` are those whose `before_run` was called."""
        with self.guarded():
            settle()
        for stage in Stage:
            for name, hook in hooks.items():
                if hook.stage is stage:
                    with self.guarded():
                        dispatch({name: hook}, "after_run", self._run)
            with self.guarded():
                self._writer.drain()
            if stage is Stage.SAVE:
                self._record(closed=False)
                self._is_delivered = self._run.status == "finished"
        self._record(closed=self._run.status == "finished" and not self._errors)

    def raise_any(self) -> None:
        if not self._errors:
            return
        decisive = gravest(self._errors)
        # A dead store fails every later write in the same words, and a takeover makes the rest moot.
        others = dict.fromkeys(str(error) for error in self._errors if str(error) != str(decisive))
        for text in () if isinstance(decisive, TakenOverError) else others:
            log.error("%s", text)
        if isinstance(decisive, FrameworkError | Interrupted):
            decisive.output = self._run.summary()
        raise decisive

    def _record(self, closed: bool) -> None:
        run = self._run
        with self.guarded():
            if not self._written or self._written.result != run.result:
                run.store({layout.RESULT: records.encode(asdict(run.result))})
                self._writer.drain()
            run.ledger = replace(run.ledger, result=run.result, stored_step=run.stored_step, closed=closed)
            if run.ledger != self._written:
                run.ledger.write(run.folder)
                self._written = run.ledger
