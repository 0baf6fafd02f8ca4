"""Parses the overrides of a command line, and lists the combinations of a sweep's values."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from framework.config import values
from framework.config.kinds import Kind
from framework.config.limits import MOST_JOBS, MOST_LEVELS
from framework.core.errors import ConfigError
from framework.core.secrets import mask

REMOVED = object()
"""The value of `~key`."""

_OVERRIDE = re.compile(r"(\+{0,2}|~)([^\W\d][\w./@-]*)(?:=(.*))?", re.DOTALL)


class Argument(NamedTuple):
    """One `key=value` or `~key` from the command line, with its value still as text."""

    key: str
    text: str | None
    """The value as it was typed. None removes the key."""

    def choices(self, kind: Kind, sweeping: bool) -> list[Any]:
        """The values that the text stands for: one, unless it is a sweep."""
        if self.text is None:
            return [REMOVED]
        choices = values.parse(self.key, self.text, kind, sweeping)
        if not choices:
            raise ConfigError(f"{self.key}: the sweep has no values.")
        mask({self.key.rpartition(".")[2]: choices[0]})  # before any error can show it
        return choices


def read(arguments: Sequence[str]) -> Iterator[Argument]:
    """Split each argument into its key and text. A leading `+` or `++` is allowed, and changes nothing."""
    for number, argument in enumerate(arguments, 1):
        found = _OVERRIDE.fullmatch(argument)
        if not found or (found[3] is None and found[1] != "~"):
            # Not quoted back, since it may be the second half of a secret.
            raise ConfigError(f"Setting number {number} is not of the form key=value. Quote values that hold spaces.")
        prefix, key, text = found.groups()
        if key.count(".") >= MOST_LEVELS:
            raise ConfigError(f"Setting number {number}: the limit is {MOST_LEVELS} levels of nesting. Flatten it.")
        yield Argument(key, None if prefix == "~" else text)


def combinations(axes: dict[str, list[Any]], already: int = 0) -> Iterator[dict[str, int]]:
    """Each way to pick one choice a key, by position. `already` counts the jobs that the sweep has besides."""
    if already + math.prod(map(len, axes.values())) > MOST_JOBS:
        raise ConfigError(f"The sweep is past the limit of {MOST_JOBS:,} jobs. Try fewer values.")
    for positions in itertools.product(*(range(len(choices)) for choices in axes.values())):
        yield dict(zip(axes, positions, strict=True))
