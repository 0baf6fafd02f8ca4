"""Splits the overrides of a command line into keys and values, before anything reads the values."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from framework.config.limits import MOST_LEVELS
from framework.core.errors import ConfigError

_OVERRIDE = re.compile(r"(\+{0,2}|~)([^\W\d][\w./@-]*)(?:=(.*))?", re.DOTALL)


class Argument(NamedTuple):
    """One `key=value` or `~key` from the command line, with its value still as text."""

    key: str
    text: str | None
    """The value as it was typed. None removes the key."""
    adds: bool = False
    """Whether it begins with `+` or `++`."""

    def __str__(self) -> str:
        return f"~{self.key}" if self.text is None else f"{'+' if self.adds else ''}{self.key}={self.text}"


def read(arguments: Sequence[str]) -> Iterator[Argument]:
    """Split each argument into its key and text."""
    for number, argument in enumerate(arguments, 1):
        found = _OVERRIDE.fullmatch(argument)
        if not found or (found[3] is None and found[1] != "~"):
            # Not quoted back, since it may be the second half of a secret.
            raise ConfigError(f"Setting number {number} is not of the form key=value. Quote values that hold spaces.")
        prefix, key, text = found.groups()
        if key.count(".") >= MOST_LEVELS:
            raise ConfigError(f"Setting number {number}: the limit is {MOST_LEVELS} levels of nesting. Flatten it.")
        yield Argument(key, None if prefix == "~" else text, prefix.startswith("+"))


def is_under(key: str, *names: str) -> bool:
    """Whether a key is one of these, or lies within one.

    A name that ends in a dot covers the keys of a section, but not the choice of its group.
    """
    return any(key == name or key.startswith(f"{name.removesuffix('.')}.") for name in names)
