"""Reads and writes overrides in Hydra's grammar, the form in which its sweepers and launchers pass them on."""

import re
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Override, Quote, QuotedString

REMOVED = object()
"""The value of `~key`."""

# Hydra's keys are in ASCII, and a key of ours may end in any column's name.
_PLAIN_NAME = re.compile(r"[A-Za-z_$][\w$-]*|0|[1-9]\d*", re.ASCII)
_GROUP = re.compile(r"[A-Za-z_][\w-]*(/[A-Za-z_][\w-]*)*(@([A-Za-z_][\w-]*(\.[A-Za-z_][\w-]*)*)?)?", re.ASCII)
_ESCAPED = "_hex_"


class Setting(NamedTuple):
    """One key with one value."""

    key: str
    value: Any
    adds: bool = False
    """Whether it was written with a `+`."""


@lru_cache(maxsize=1024)
def parse(line: str) -> Override:
    """Hydra's reading of an override. Raises HydraException if it has none. Nobody may change the result."""
    return _parser().parse_override(line)


def key_of(override: Override) -> str:
    """An override's key as the user wrote it, without a prefix."""
    names = override.get_key_element().lstrip("+~").split(".")
    return ".".join(bytes.fromhex(name[len(_ESCAPED) :]).decode() if _is_escaped(name) else name for name in names)


def values_of(override: Override) -> list[Any]:
    """The values that an override stands for, in a fixed order. An interval gives its two ends."""
    if override.is_delete():
        return [REMOVED]
    value: Any = override.value()
    if not override.is_sweep_override():
        return [value]
    if override.is_interval_sweep():
        return [value.start, value.end]
    elements = value.list if isinstance(value, ChoiceSweep) else value.range()
    return [Override._convert_value(element) for element in elements]


def settings_of(lines: Iterable[str]) -> list[Setting]:
    """Each override with its value. A sweep has its first one, with which the sweep's own settings are composed."""
    return [
        Setting(key_of(each), first_value(each), each.is_add() or each.is_force_add()) for each in map(parse, lines)
    ]


def line(key: str, expression: str | None, adds: bool = False) -> str:
    """The override that gives a key this value or sweep. None removes the key."""
    names = (name if _PLAIN_NAME.fullmatch(name) else f"{_ESCAPED}{name.encode().hex()}" for name in key.split("."))
    escaped = key if _GROUP.fullmatch(key) else ".".join(names)
    if expression is None:
        return f"~{escaped}"
    return f"{'++' if adds else ''}{escaped}={expression}"


def written(values: Sequence[Any]) -> str:
    """One value, or a sweep over several, as Hydra reads it back unchanged."""
    return ",".join(Override._get_value_element_as_str(_quoted(value)) for value in values)


def first_value(override: Override) -> Any:
    """An override's value, or the first of a sweep's."""
    if override.is_range_sweep():  # it may be far too long to list
        sweep: Any = override.value()
        return sweep.start
    return values_of(override)[0]


def _is_escaped(name: str) -> bool:
    return bool(re.fullmatch(f"{_ESCAPED}([0-9a-f]{{2}})*", name))


def _quoted(value: Any) -> Any:
    if isinstance(value, list):
        return [_quoted(item) for item in value]
    if isinstance(value, dict):
        return {name: _quoted(item) for name, item in value.items()}
    return QuotedString(value, Quote.single) if isinstance(value, str) else value


@cache
def _parser() -> OverridesParser:
    return OverridesParser.create()
