"""A search space: for each key, the values that its sweep expression allows."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from hydra.core.override_parser.types import Override

from framework.config import grammar, sealing
from framework.config.arguments import is_under
from framework.core.errors import ConfigError
from framework.core.records import without_nan

_NOT_SEARCHED = ("task", "run", "storage", "monitor", "publishing", "gate", "model.name", "custom_imports")
_DIGITS = 4


@dataclass(frozen=True)
class Choice:
    """Values in no order, from a list, `choice()` or `glob()`."""

    values: Sequence[Any]

    @property
    def expression(self) -> str:
        listed = grammar.written(self.values)
        return listed if None in self.values else f"choice({listed})"  # Hydra's function takes no null

    @property
    def size(self) -> float:
        return len(self.values)

    def example(self, number: int) -> Any:
        return self.values[number % len(self.values)]


@dataclass(frozen=True)
class Numbers:
    """The numbers from `low` to `high`, both included: all of them, or those a `step` apart."""

    low: float
    high: float
    step: float | None
    is_log: bool

    @property
    def is_whole(self) -> bool:
        return isinstance(self.step, int)

    @property
    def expression(self) -> str:
        if self.step is None:
            plain = f"interval({self.low},{self.high})"
        else:
            plain = f"range({self.low},{_tidy(self.high + self.step)},{self.step})"
        return f"tag(log,{plain})" if self.is_log else plain

    @property
    def size(self) -> float:
        return math.inf if self.step is None else round((self.high - self.low) / self.step) + 1

    @property
    def values(self) -> list[float]:
        """Each number, if they are a step apart."""
        return [_tidy(self.low + position * (self.step or 0)) for position in range(int(self.size))]

    def example(self, number: int) -> float:
        return (self.low, self.high, self.rounded((self.low + self.high) / 2))[number % 3]

    def rounded(self, value: float) -> float:
        """The nearest value that is short to type. Rounding also hides the last bits, in which processors differ."""
        if self.step is not None:
            return _tidy(self.low + round((value - self.low) / self.step) * self.step)
        width = self.high - self.low
        scale = min(value, width) if self.is_log else width
        return min(max(round(value, _DIGITS - 1 - math.floor(math.log10(scale))), self.low), self.high)


Space = dict[str, Choice | Numbers]


def space_of(lines: Iterable[str]) -> Space:
    """The space of the overrides that are sweeps. Its keys are sorted, so their order on the command line is free."""
    sweeps = {grammar.key_of(each): each for each in map(grammar.parse, lines) if each.is_sweep_override()}
    return {key: _dimension(key, sweeps[key]) for key in sorted(sweeps)}


def examples(space: Space) -> list[dict[str, Any]]:
    """A few points of the space that stay the same in every release, to check the other settings with."""
    points = [{key: dimension.example(number) for key, dimension in space.items()} for number in range(3)]
    return [point for number, point in enumerate(points) if point not in points[:number]]


def _dimension(key: str, override: Override) -> Choice | Numbers:
    if is_under(key, *_NOT_SEARCHED):
        raise ConfigError(f"{key} has several values, but a study needs one for all of its trials. Choose one.")
    if sealing.is_sealed(override.input_line):
        raise ConfigError(f"{key}: a study stores its search space, and this holds a secret. Move it to data.options.")
    sweep: Any = override.value()
    if unknown := sweep.tags - {"log"}:
        raise ConfigError(f"{key}: the only tag is log, and not {', '.join(sorted(unknown))}. Correct it.")
    is_log = "log" in sweep.tags
    if override.is_choice_sweep():
        values = grammar.values_of(override)
        if is_log or without_nan(values) != values:
            raise ConfigError(f"{key}: a choice takes neither tag(log), nor nan or inf. Remove that.")
        return Choice(values)

    numbers = _interval(sweep, is_log) if override.is_interval_sweep() else _range(sweep, is_log)
    if not numbers or not math.isfinite(numbers.high - numbers.low):
        raise ConfigError(f"{key}: there is nothing to search in it. Give a finite start below a finite end.")
    if is_log and (numbers.low <= 0 or (numbers.step is not None and not (numbers.is_whole and numbers.step == 1))):
        raise ConfigError(f"{key}: tag(log) needs numbers above 0, in an interval or a range with the step 1.")
    return numbers


def _interval(sweep: Any, is_log: bool) -> Numbers | None:
    is_whole = isinstance(sweep.start, int) and isinstance(sweep.end, int)  # only after int(...)
    return Numbers(sweep.start, sweep.end, 1 if is_whole else None, is_log) if sweep.start < sweep.end else None


def _range(sweep: Any, is_log: bool) -> Numbers | None:
    """As in a sweep, the range's end is left out."""
    steps = (sweep.stop - sweep.start) / sweep.step if sweep.step else 0
    if not 0 < steps < math.inf:
        return None
    is_whole = all(isinstance(number, int) for number in (sweep.start, sweep.stop, sweep.step))
    start, step = (sweep.start, sweep.step) if is_whole else (float(sweep.start), float(sweep.step))
    last = _tidy(start + (math.ceil(_tidy(steps)) - 1) * step)
    return Numbers(min(start, last), max(start, last), abs(step), is_log)


def _tidy(number: float) -> float:
    """A sum of decimal fractions without its binary error, as in 0.30000000000000004."""
    return number if isinstance(number, int) else float(f"{number:.12g}")
