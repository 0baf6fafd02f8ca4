"""The hook that stores each step's metrics."""

import json
import time

from pydantic import NonNegativeFloat

from framework.contracts import Hook, Run, Stage
from framework.core.records import without_nan
from framework.runs import layout

# Each write holds every row. Waiting for the file to grow by this factor keeps the total linear.
_GROWTH = 1.25


class History(Hook):
    """Writes `metrics.jsonl`, with each step once over all attempts: now and then, and when the attempt ends."""

    stage = Stage.SAVE

    def __init__(self, every_seconds: NonNegativeFloat = 60) -> None:
        self._seconds = every_seconds
        self._written_at = 0.0
        self._written_step = 0

    def has_work(self, run: Run) -> bool:
        return run.folder.size(layout.METRICS) is None

    def before_run(self, run: Run) -> None:
        self._written_at = time.monotonic()

    def after_step(self, run: Run) -> None:
        is_due = time.monotonic() - self._written_at >= self._seconds and run.step >= self._written_step * _GROWTH
        if is_due and not run.is_storing:
            self._write(run)

    def after_run(self, run: Run) -> None:
        self._write(run)

    def _write(self, run: Run) -> None:
        # The step comes first, and a metric of that name must not take its place.
        rows = ({"step": step, **without_nan(metrics)} | {"step": step} for step, metrics in enumerate(run.history, 1))
        run.store({layout.METRICS: "".join(f"{json.dumps(row)}\n" for row in rows).encode()})
        self._written_at = time.monotonic()
        self._written_step = run.step
