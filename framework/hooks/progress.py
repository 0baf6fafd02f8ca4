"""The hook that shows how far training has come."""

import logging
import sys
import time
from datetime import timedelta
from typing import TYPE_CHECKING

from pydantic import PositiveInt

from framework.contracts import Hook, Run, Stage
from framework.core import logs

if TYPE_CHECKING:
    from rich.progress import Progress as Bar

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 5.0
_SECONDS_BETWEEN_FRAMES = 0.25


class Progress(Hook):
    """Shows a bar on a terminal and plain lines elsewhere, with the time left and the last stored step."""

    stage = Stage.SAVE  # the bar is gone before other hooks print their outcomes

    def __init__(self, every_n_steps: PositiveInt | None = None) -> None:
        self._steps = every_n_steps
        self._bar: Bar | None = None
        self._started = self._shown_at = 0.0
        self._shown_step = 0

    def before_run(self, run: Run) -> None:
        self._shown_step = run.step
        if sys.stderr.isatty() and not logs.is_console_shared() and run.step < run.plan.total_steps:
            self._bar = _start_bar(run)

    def after_step(self, run: Run) -> None:
        now = time.monotonic()
        is_first = run.step == run.first_step + 1
        if is_first:
            self._started = now  # the first step includes start-up work, which would distort the estimate
        if self._steps and not self._bar:
            is_due = run.step % self._steps == 0
        else:
            is_due = now - self._shown_at >= (_SECONDS_BETWEEN_FRAMES if self._bar else _SECONDS_BETWEEN_LINES)
        # The last step is shown by `after_run`, once it is stored.
        if (is_first or is_due) and run.step < run.plan.total_steps:
            self._show(run)

    def after_run(self, run: Run) -> None:
        if self._bar or self._shown_step != run.step:
            self._show(run)
        if self._bar:
            self._bar.stop()

    def _show(self, run: Run) -> None:
        self._shown_at = time.monotonic()
        self._shown_step = run.step
        details = [f"{name} {value:.5g}" for name, value in run.metrics.items()]
        timed = run.step - run.first_step - 1
        if timed > 0 and run.status == "unfinished":
            left = (self._shown_at - self._started) / timed * (run.plan.total_steps - run.step)
            details.append(f"{timedelta(seconds=round(left))} left")
        details.append(f"stored step {run.stored_step}" if run.stored_step else "nothing stored yet")
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=run.step, description="  ".join(details), refresh=True)
        else:
            log.info("step %d/%d  %s", run.step, run.plan.total_steps, "  ".join(details))


def _start_bar(run: Run) -> "Bar":
    from rich import console, progress

    bar = progress.Progress(
        progress.BarColumn(bar_width=20),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=console.Console(stderr=True),
        auto_refresh=False,  # a drawing thread would compete with the trainer's
        redirect_stdout=False,
    )
    bar.add_task("", total=run.plan.total_steps, completed=run.step)
    bar.start()
    return bar
