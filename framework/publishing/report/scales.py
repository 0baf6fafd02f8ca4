"""The axes of a study's charts: the trials' values upwards, and their numbers or a parameter across."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from framework.contracts import Monitor
from framework.publishing.report.charts import Axis
from framework.publishing.report.parameters import exact
from framework.runs.study import Trial

Tick = tuple[float, str]
"""A position and its label."""

_BAND = 22
_FEWEST_TO_ZOOM = 4
_MOST_TICKS = 7
_NUMERIC_SWEEP = re.compile(r"(?P<log>tag\(log,)?(?P<kind>interval|range)\((?P<low>[^,]+),(?P<high>[^,)]+).*")


@dataclass(frozen=True)
class ValueScale:
    """The height of each trial. Outliers and failures get bands of their own, beside the axis."""

    axis: Axis | None
    """None if no trial has a value."""
    outliers: int | None
    failures: int | None

    @classmethod
    def of(cls, trials: Sequence[Trial], monitor: Monitor, top: int, bottom: int) -> "ValueScale":
        failures = None
        if any(trial.value is None for trial in trials):
            failures = bottom - _BAND // 2
            bottom -= _BAND
        values = [trial.value for trial in trials if trial.value is not None]
        if not values:
            return cls(None, None, failures)
        worst = _worst_score_shown(trials, monitor)
        axis = Axis.over([value for value in values if monitor.score(value) >= worst], bottom, top)
        if all(axis.low <= value <= axis.high for value in values):
            return cls(axis, None, failures)
        if monitor.mode == "max":
            return cls(Axis(axis.low, axis.high, bottom - _BAND - 6, top), bottom - _BAND // 2, failures)
        return cls(Axis(axis.low, axis.high, bottom, top + _BAND + 6), top + _BAND // 2, failures)

    def at(self, value: float | None) -> float | None:
        if value is None or self.axis is None:
            return self.failures
        return self.axis.at(value) if self.axis.low <= value <= self.axis.high else self.outliers

    @property
    def ticks(self) -> list[Tick]:
        return [(self.axis.at(tick), f"{tick:.6g}") for tick in self.axis.ticks] if self.axis else []

    @property
    def bands(self) -> list[Tick]:
        return [(y, label) for y, label in ((self.outliers, "worse"), (self.failures, "failed")) if y is not None]


@dataclass(frozen=True)
class Spread:
    """The position of each trial from left to right, in the order of the trials."""

    positions: Sequence[float]
    ticks: Sequence[Tick]
    kind: str
    """One of `linear`, `log` and `categories`."""


def by_number(trials: Sequence[Trial], left: int, right: int) -> Spread:
    numbers = [trial.number for trial in trials]
    return _linear(numbers, [0, *numbers], left, right, is_whole=True)


def by_parameter(settings: Sequence[Any], expression: str, left: int, right: int) -> Spread:
    """Spread a parameter's values over the range of its sweep expression, or else as categories."""
    sweep = _NUMERIC_SWEEP.fullmatch(expression)
    if not sweep or not all(map(_is_number, settings)):
        return _categories(settings, expression, left, right)
    high = float(sweep["high"])
    # A range stops short of its end, and its steps need not be whole.
    is_whole = sweep["kind"] == "range" and all(isinstance(setting, int) for setting in settings)
    span = [float(sweep["low"]), high - 1 if is_whole else high, *settings]
    if sweep["log"] and min(span) > 0:
        return _logarithmic(settings, span, left, right)
    return _linear(settings, span, left, right, is_whole)


def category(setting: object) -> str:
    """What tells one choice from another. Lists cannot be hashed, and Python takes `1` for `true`."""
    return json.dumps(setting, sort_keys=True, separators=(",", ":"))


def _worst_score_shown(trials: Sequence[Trial], monitor: Monitor) -> float:
    """The score three times as far from the best as the lower quartile. Complete trials set it, if there are enough."""
    scored = [trial for trial in trials if trial.value is not None]
    complete = [trial for trial in scored if trial.state == "complete"]
    basis = complete if len(complete) >= _FEWEST_TO_ZOOM else scored
    scores = sorted((monitor.score(trial.value) for trial in basis), reverse=True)
    best = scores[0]
    # Where most trials tie with the best, the next value down gives the scale.
    usual = next((score for score in scores[3 * (len(scores) - 1) // 4 :] if score < best), None)
    if usual is None or len(scores) < _FEWEST_TO_ZOOM:
        return -math.inf
    worst = best - 3 * (best - usual)
    return min(worst, max((monitor.score(trial.value) for trial in complete), default=worst))


def _linear(values: Sequence[float], span: Sequence[float], left: int, right: int, is_whole: bool) -> Spread:
    axis = Axis.over(span, left, right, is_whole)
    ticks = [(axis.at(tick), f"{tick:.6g}") for tick in axis.ticks if tick >= 0 or min(span) < 0]
    return Spread([axis.at(value) for value in values], ticks, "linear")


def _logarithmic(values: Sequence[float], span: Sequence[float], left: int, right: int) -> Spread:
    axis = Axis.over([math.log10(value) for value in span], left, right)
    decades = range(math.floor(axis.low), math.ceil(axis.high) + 1)
    for factors in ((1, 2, 5), (1, 3), (1,)):
        candidates = (factor * 10.0**decade for decade in decades for factor in factors)
        marks = [mark for mark in candidates if axis.low <= math.log10(mark) <= axis.high]
        if len(marks) <= _MOST_TICKS:
            break
    if len(marks) < 2:
        marks = sorted({min(span), max(span)})
    ticks = [(axis.at(math.log10(mark)), f"{mark:.4g}") for mark in marks[:: math.ceil(len(marks) / _MOST_TICKS)]]
    return Spread([axis.at(math.log10(value)) for value in values], ticks, "log")


def _categories(settings: Sequence[Any], expression: str, left: int, right: int) -> Spread:
    """A column for each choice that was tried: numbers by size, and the others in the expression's order."""

    def order(setting: Any) -> tuple[bool, float, str]:
        if _is_number(setting):
            return False, setting, ""
        return True, expression.find(f"'{setting}'" if isinstance(setting, str) else category(setting)), exact(setting)

    labels = {category(setting): exact(setting) for setting in sorted(settings, key=order)}
    width = (right - left) / len(labels)
    centres = {name: left + (index + 0.5) * width for index, name in enumerate(labels)}
    # Steps of the golden ratio fan a column's points out evenly, and alike on every page.
    shifts = ((0.5 + index * 0.618) % 1 - 0.5 for index in range(len(settings)))
    fan = min(width / 2, 48)
    positions = [round(centres[category(each)] + shift * fan, 1) for each, shift in zip(settings, shifts, strict=True)]
    ticks = [(round(centres[name], 1), label) for name, label in labels.items()]
    return Spread(positions, ticks[:: math.ceil(len(ticks) / _MOST_TICKS)], "categories")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
