"""The rule that stops unpromising trials: asynchronous successive halving, one trial after another.

A trial is compared with the earlier ones at a few rungs, and goes on only while it is among the best of them.
Progress is counted in validations, so that trials with different batch sizes are compared epoch by epoch.
A decision follows from stored records and the trial's own history alone, so a resumed trial decides as an unbroken one.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from framework.contracts import Hook, Monitor, Run
from framework.runs.study import Trial

log = logging.getLogger(__name__)

Curve = Sequence[Sequence[float]]
"""Pairs of a number of validations and the best value among them."""
History = Sequence[Mapping[str, float | None]]


def curve_of(history: History, monitor: Monitor) -> list[list[float]]:
    """A run's curve."""
    points: list[list[float]] = []
    best = None
    values = [row[monitor.metric] for row in history if monitor.metric in row]
    for count, value in enumerate(values, 1):
        if value is not None and math.isfinite(value) and monitor.score(value) > monitor.score(best):
            best = value
        if best is not None and (count & (count - 1) == 0 or count == len(values)):
            points.append([count, float(best)])
    return points


@dataclass(frozen=True)
class Bar:
    """What a trial must reach to go on."""

    monitor: Monitor
    rungs: Mapping[int, float] = field(default_factory=dict)

    @classmethod
    def set_by(cls, earlier: Sequence[Trial], monitor: Monitor) -> "Bar":
        rungs = {}
        for rung in (8, 16, 32, 64):
            scores = sorted(monitor.score(v) for trial in earlier for count, v in trial.curve if count == rung)
            if len(scores) >= 3:
                rungs[rung] = scores[-max(len(scores) // 3, 1)]
        return cls(monitor, rungs)

    def prunes(self, history: History) -> bool:
        if len(history) not in self.rungs:
            return False
        return max(self.monitor.score(row.get(self.monitor.metric)) for row in history) < self.rungs[len(history)]


class Pruner(Hook):
    """Stops a trial that falls short of the bar."""

    def __init__(self, bar: Bar) -> None:
        self._bar = bar

    def after_step(self, run: Run) -> None:
        if run.step < run.plan.total_steps and self._bar.prunes(run.history):
            log.info("Pruned at step %d: %s is behind that of earlier trials.", run.step, self._bar.monitor.metric)
            run.request_stop()
