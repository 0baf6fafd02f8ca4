"""What happens between two training steps."""

import time
from collections.abc import Mapping

from framework.core import signals
from framework.training.checkpointer import Checkpointer
from framework.training.dispatch import Hooks
from framework.training.live_run import LiveRun
from framework.training.writer import Writer


class Steps:
    """Takes the trainer's report of each step, calls the hooks, and saves a checkpoint when they ask for one."""

    def __init__(self, run: LiveRun, hooks: Hooks, checkpointer: Checkpointer, writer: Writer) -> None:
        self._run = run
        self._hooks = hooks
        self._checkpointer = checkpointer
        self._writer = writer
        self._failure: BaseException | None = None
        self._was_told_to_stop = False
        self.paused_seconds = 0.0
        """How long the trainer has waited for `step_done` in all."""

    def step_done(self, metrics: Mapping[str, float], *, ends_epoch: bool = False) -> bool:
        """The trainer's callback. A step that fails is the last, even if the trainer catches its error and goes on."""
        if self._failure:
            return False
        try:
            return self._complete_step(metrics, ends_epoch)
        except BaseException as error:
            self._failure = error
            raise

    def end(self) -> None:
        """Record why the trainer has returned: the steps are done, a signal came, or it stopped by its own rule."""
        self._raise_caught_failure()
        run = self._run
        has_stopped_itself = run.has_steps_left and not signals.received()
        if has_stopped_itself:
            run.request_stop()
        if run.wants_last_checkpoint and not self._was_told_to_stop:
            self._checkpointer.save(is_last=True)
        if has_stopped_itself:
            run.store_stop()
        if not run.has_steps_left:
            run.mark_finished()

    def wait_for_checkpoints(self) -> None:
        """Wait until every snapshot is stored, tell the hooks, and prune for the last time."""
        self._writer.drain()
        self._announce_commits()
        self._checkpointer.prune()
        self._writer.drain()

    def _complete_step(self, metrics: Mapping[str, float], ends_epoch: bool) -> bool:
        run = self._run
        started = time.perf_counter()
        run.advance(metrics, ends_epoch)
        self._writer.check()
        self._announce_commits()
        self._hooks.call_all("after_step", run)
        if ends_epoch:
            self._hooks.call_all("after_epoch", run)
        self._raise_caught_failure()

        goes_on = run.has_steps_left and not signals.received()
        self._was_told_to_stop = not goes_on
        is_wanted = run.take_checkpoint_request() or self._checkpointer.is_owed
        if is_wanted or (run.wants_last_checkpoint and not goes_on):
            self._checkpointer.save(is_last=not goes_on)
        self.paused_seconds += time.perf_counter() - started
        return goes_on

    def _announce_commits(self) -> None:
        for step in self._checkpointer.newly_committed():
            self._run.record_commit(step)
            self._hooks.call_all("after_checkpoint", self._run)

    def _raise_caught_failure(self) -> None:
        """End the attempt with an error that a hook or the trainer has caught."""
        if self._failure:
            raise self._failure
        if self._writer.failures:
            raise self._writer.failures[0]
