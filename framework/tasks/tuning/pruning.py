"""The rule that stops unpromising trials: successive halving, on a forecast of where each trial will end.

At each rung a trial goes on if its forecast is among the best of the earlier trials that got there.
Its value alone would favour high learning rates, which start fast and level off early.
It also goes on if it is likely to beat the best result, since trials that looked better may have gone on to overfit.
Progress is counted in validations, so that trials with different batch sizes are compared epoch by epoch.
A decision follows from stored records and the trial's own history alone, so a resumed trial decides as an unbroken one.
Other constants would change how a stored study goes on, so they need a `task.pruner` of another name.
"""

from __future__ import annotations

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
"""Each step's metrics. A step that has the monitored one, even as None, is a validation."""

_STARTUP_TRIALS = 2
"""How many trials must be complete before any is pruned."""
_WARMUP = 0.12
"""The share of the longest complete trial that every trial gets."""
_LATEST = 0.7
"""The share of it after which a trial is left to finish, since stopping it would save little."""
_KEPT = 0.1
"""The share of the trials that passes an early rung."""
_KEPT_AT_FIRST = 0.5
"""The same at the first validation, where a slow start cannot be told from a bad one."""
_SETTLED = 0.2
"""The share of the longest complete trial after which forecasts are firmer, so that only the best one passes."""
_CAUTION = 0.35
"""The share of a forecast gain that counts against a final value.

Curves level off, so about half of it comes true. A trial that would only just win is not worth its time.
"""


def curve_of(history: History, monitor: Monitor) -> list[list[float]]:
    """A run's best value so far at each rung and at its last validation, from its first finite value on."""
    values = [row[monitor.metric] for row in history if monitor.metric in row]
    curve: list[list[float]] = []
    best = None
    for count, value in enumerate(values, 1):
        if value is not None and math.isfinite(value) and monitor.score(value) > monitor.score(best):
            best = float(value)
        if best is not None and (_is_rung(count) or count == len(values)):
            curve.append([count, best])
    return curve


@dataclass(frozen=True)
class Bar:
    """What a trial must reach to go on. `Bar(monitor)` prunes nothing."""

    monitor: Monitor
    rungs: Mapping[int, float] = field(default_factory=dict)
    """For each number of validations at which a trial is judged, the lowest forecast that passes, as a score."""
    horizon: int = 0
    """The number of validations that forecasts look ahead to."""
    record: float = math.inf
    """The score with which the best complete trial ended."""

    @classmethod
    def set_by(cls, earlier: Sequence[Trial], monitor: Monitor) -> Bar:
        """The bar for the trial that follows these."""
        complete = [_scores(trial.curve, monitor) for trial in earlier if trial.state == "complete" and trial.curve]
        pruned = [_scores(trial.curve, monitor) for trial in earlier if trial.state == "pruned"]
        if len(complete) < _STARTUP_TRIALS:
            return cls(monitor)
        # The planned length would not do, since under early stopping it is only a limit.
        horizon = max(max(scores) for scores in complete)
        rungs = {}
        for rung in filter(_is_rung, range(math.ceil(horizon * _WARMUP), math.ceil(horizon * _LATEST))):
            forecasts = [_forecast(scores, rung, horizon) for scores in (*complete, *pruned) if rung in scores]
            # Of a trial that stopped early before this rung, the end is known.
            forecasts += [max(scores.values()) for scores in complete if max(scores) < rung]
            if len(forecasts) >= _STARTUP_TRIALS:
                rungs[rung] = _quantile(forecasts, 1 - _kept(rung, horizon))
        record = max(monitor.score(trial.value) for trial in earlier if trial.state == "complete")
        return cls(monitor, rungs, horizon, record)

    def prunes(self, history: History) -> bool:
        """Whether a trial with this history is to stop at its latest step."""
        if not self.rungs or not history or self.monitor.metric not in history[-1]:
            return False
        count = _validations(history, self.monitor.metric)
        if count not in self.rungs:
            return False
        scores = _scores(curve_of(history, self.monitor), self.monitor)
        if not scores:  # no value has been finite
            return True
        if count not in scores:  # the validations are irregular, and were miscounted
            return False
        forecast = _forecast(scores, count, self.horizon)
        cautious = scores[count] + _CAUTION * (forecast - scores[count])
        return forecast < self.rungs[count] and cautious < self.record


class Pruner(Hook):
    """Stops a trial that falls short of the bar."""

    def __init__(self, bar: Bar) -> None:
        self._bar = bar

    def after_step(self, run: Run) -> None:
        if run.step < run.plan.total_steps and self._bar.prunes(run.history):
            log.info("Pruned at step %d: earlier trials promised a better %s.", run.step, self._bar.monitor.metric)
            run.request_stop()


def _kept(rung: int, horizon: int) -> float:
    """The share of the earlier trials' forecasts that may be better than one which passes."""
    if rung == 1:
        return _KEPT_AT_FIRST
    return _KEPT if rung < horizon * _SETTLED else 0


def _is_rung(count: int) -> bool:
    """Whether a count is one of 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on. Half of a rung is one too."""
    odd_factor = count // (count & -count)
    return odd_factor in (1, 3)


def _validations(history: History, metric: str) -> int:
    """How many validations a history has, which ends in one."""
    # Counting after each of thousands of rounds would take quadratic time.
    validates_each_step = all(metric in row for row in (*history[:2], *history[-2:]))
    return len(history) if validates_each_step else sum(metric in row for row in history)


def _scores(curve: Curve, monitor: Monitor) -> dict[int, float]:
    return {int(count): monitor.score(value) for count, value in curve}


def _forecast(scores: Mapping[int, float], rung: int, horizon: int) -> float:
    """The score at the horizon, if each doubling of the trial's length gains as much as the last one did."""
    half = rung // 2
    if half not in scores:
        return scores[rung]
    gain = (scores[rung] - scores[half]) / math.log2(rung / half)
    return scores[rung] + gain * math.log2(horizon / rung)


def _quantile(values: Sequence[float], share: float) -> float:
    """The interpolated quantile. Between equal values it is exact, so a tie is never pruned."""
    ordered = sorted(values)
    position = share * (len(ordered) - 1)
    low, high = ordered[math.floor(position)], ordered[math.ceil(position)]
    return low + (high - low) * (position % 1)
