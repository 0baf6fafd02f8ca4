"""The geometry of the charts. The templates draw them as SVG, and escape their text."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

LEFT, RIGHT, TOP, BOTTOM = 64, 620, 24, 230
_MOST_POINTS = 300
_ROUND_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    """Maps the values from `low` to `high` onto the pixels from `start` to `end`."""

    low: float
    high: float
    start: int
    end: int
    is_whole: bool = False

    @classmethod
    def over(cls, values: Sequence[float], start: int, end: int, is_whole: bool = False) -> "Axis":
        low, high = min(values), max(values)
        margin = (high - low) * 0.04 or abs(high) * 0.01 or 1
        return cls(low - margin, high + margin, start, end, is_whole)

    def at(self, value: float) -> float:
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[float]:
        """About six round values to label."""
        rough = (self.high - self.low) / 6
        unit = 10 ** math.floor(math.log10(rough))
        step = max(next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough), self.is_whole)
        return [number * step for number in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


@dataclass(frozen=True)
class Chart:
    """Two axes, and the points of each line by its name."""

    x: Axis
    y: Axis
    lines: Mapping[str, Sequence[Point]]


def chart(series: Mapping[str, Iterable[tuple[float, float | None]]]) -> Chart | None:
    """A chart of these lines, without their missing values. None if there is nothing to draw."""
    lines = {name: [(x, y) for x, y in points if y is not None and math.isfinite(y)] for name, points in series.items()}
    everything = [point for points in lines.values() for point in points]
    if not everything:
        return None
    xs, ys = zip(*everything, strict=True)
    thinned = {name: _thinned(points) for name, points in lines.items() if points}
    return Chart(Axis.over(xs, LEFT, RIGHT, is_whole=True), Axis.over(ys, BOTTOM, TOP), thinned)


def round_share(highest: float) -> float:
    """A round number up to 1 that is no less than a share."""
    return next((each for each in _ROUND_SHARES if highest <= each), 1.0)


def square(highest: float) -> tuple[Axis, Axis]:
    """The two axes of a curve of shares, from 0 to a round number that is no less than `highest`."""
    top = round_share(highest)
    return Axis(0, top, 60, 312), Axis(0, top, 260, 8)


def stairs(recalls: Sequence[float], precisions: Sequence[float]) -> list[Point]:
    """A precision-recall curve as steps. A straight line between two points would promise too much precision."""
    steps = zip([0, *recalls], recalls, precisions, strict=False)
    return [(x, precision) for before, recall, precision in steps for x in (before, recall)]


def _thinned(points: Sequence[Point]) -> Sequence[Point]:
    """Fewer points to draw. Each stretch keeps its extremes, so that a spike stays visible."""
    size = math.ceil(len(points) / _MOST_POINTS)
    stretches = (points[start : start + size] for start in range(0, len(points), size))
    extremes = (pick(stretch, key=lambda point: point[1]) for stretch in stretches for pick in (min, max))
    return sorted({points[0], points[-1], *extremes})
