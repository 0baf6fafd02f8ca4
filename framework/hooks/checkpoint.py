"""The hook that decides when to save."""

import time

from pydantic import NonNegativeFloat, PositiveInt

from framework.contracts import Hook, Run

# The timer stretches so that snapshots take at most one part in this many of the training time.
_TRAINING_PER_PAUSE = 30
# Hashing and sending a snapshot takes processor time from training too. The default timer allows for that.
_DEFAULT_SECONDS = 5
_BYTES_A_SECOND = 2 * 2**20
_MOST_SECONDS_FOR_SIZE = 120


class Checkpoint(Hook):
    """Decides when to save. The last step is always saved, also after a signal to stop."""

    def __init__(
        self,
        every_seconds: NonNegativeFloat | None = _DEFAULT_SECONDS,
        every_n_steps: PositiveInt | None = None,
        every_n_epochs: PositiveInt | None = None,
    ) -> None:
        self._steps = every_n_steps
        self._epochs = every_n_epochs
        self._seconds = None if every_n_steps or every_n_epochs else every_seconds
        self._asked_at = 0.0

    def before_run(self, run: Run) -> None:
        self._asked_at = time.monotonic()
        run.request_checkpoint(at_end=True)

    def after_step(self, run: Run) -> None:
        if (self._steps and run.step % self._steps == 0) or self._timer_fires(run):
            self._asked_at = time.monotonic()
            run.request_checkpoint()

    def after_epoch(self, run: Run) -> None:
        if self._epochs and run.epoch % self._epochs == 0:
            run.request_checkpoint()

    def _timer_fires(self, run: Run) -> bool:
        if self._seconds is None:
            return False
        interval = max(self._seconds, run.snapshot_seconds * _TRAINING_PER_PAUSE)
        if self._seconds == _DEFAULT_SECONDS:
            interval = max(interval, min(run.plan.snapshot_bytes / _BYTES_A_SECOND, _MOST_SECONDS_FOR_SIZE))
        is_due = time.monotonic() - self._asked_at >= interval and not run.is_storing
        return is_due or run.retention.wants(run.step) or _is_rare_validation(run)


def _is_rare_validation(run: Run) -> bool:
    """Whether this step was validated and the one before was not.

    The timer would miss such steps, and leave `keep_best` nothing to rank.
    """
    if not (run.retention.needs_monitor and run.monitor and run.step > 1):
        return False
    return run.monitor.metric in run.metrics and run.monitor.metric not in run.history[-2]
