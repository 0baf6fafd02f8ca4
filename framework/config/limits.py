"""Limits on the size of settings. A few lines of aliases or interpolations can stand for billions of values."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import wraps
from itertools import accumulate
from typing import Any, TextIO

import yaml
from omegaconf import Container

from framework.core.errors import ConfigError

MOST_BYTES = 2 * 2**20
"""The limit for one file, as it is written and with its aliases written out, and for all that interpolations give."""
MOST_VALUES = 100_000
MOST_LEVELS = 32
MOST_INTERPOLATIONS = 5_000
MOST_JOBS = 10_000

_INTERPOLATING = ("_resolve_node_interpolation", "_evaluate_custom_resolver")


@dataclass
class _Size:
    """The size of a YAML node, with its aliases written out."""

    values: int = 1
    characters: int = 0
    levels: int = 0


@dataclass
class _Open:
    """A list or mapping whose end has not come yet."""

    anchor: str | None
    size: _Size = field(default_factory=lambda: _Size(levels=1))


def check_yaml(stream: TextIO) -> None:
    """Refuse a file that is past a limit. It reads the parser's events, so nothing is ever expanded."""
    anchors: dict[str | None, _Size] = {}
    stack = [_Open(None)]
    total = _Size(values=0)
    for event in yaml.parse(stream, yaml.SafeLoader):
        location = f"{stream.name}, line {event.start_mark.line + 1 if event.start_mark else 1}"
        # `added` counts towards the whole file. `finished` is a node that ends here, and counts towards its parent.
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append(_Open(event.anchor))
            added = _Size()
            finished = None
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = stack.pop()
            added = _Size(values=0)
            finished = closed.size
            anchors[closed.anchor] = closed.size
        elif isinstance(event, yaml.ScalarEvent):
            if "${" in event.value:
                check_text(event.value, location)
            added = finished = anchors[event.anchor] = _Size(characters=len(event.value))
        elif isinstance(event, yaml.AliasEvent):
            if any(each.anchor == event.anchor for each in stack):
                raise ConfigError(f"{location}: the alias *{event.anchor} lies inside what it stands for. Remove it.")
            added = finished = anchors.get(event.anchor, _Size())
        else:
            continue
        if finished:
            parent = stack[-1].size
            parent.values += finished.values
            parent.characters += finished.characters
            parent.levels = max(parent.levels, finished.levels + 1)
        total.values += added.values
        total.characters += added.characters
        total.levels = len(stack) - 1 + added.levels
        _check_size(total, location)


def check_text(text: str, location: str) -> None:
    """Refuse a value that the grammars of Hydra and OmegaConf would be slow even to parse."""
    depths = accumulate((character in "([{") - (character in ")]}") for character in text)
    _check_size(_Size(levels=max(depths, default=0)), location)
    if text.count("${") > MOST_INTERPOLATIONS:
        raise ConfigError(f"{location}: the limit is {MOST_INTERPOLATIONS:,} interpolations. Use fewer.")


def _check_size(size: _Size, location: str) -> None:
    if size.levels > MOST_LEVELS:
        raise ConfigError(f"{location}: the limit is {MOST_LEVELS} levels of nesting. Flatten it.")
    if size.values > MOST_VALUES or size.characters > MOST_BYTES:
        raise ConfigError(
            f"{location}: with its aliases written out, the file is past the limit of {MOST_VALUES:,} keys and values "
            f"or {MOST_BYTES // 2**20} MiB. Shorten it."
        )


@contextmanager
def bounded_interpolation() -> Iterator[None]:
    """Raise ConfigError if the interpolations that the block resolves go past a limit.

    OmegaConf offers no hook to count them, so two of its methods are wrapped meanwhile.
    """
    spent = _Size(values=0)

    def check() -> None:
        if spent.values > MOST_INTERPOLATIONS or spent.characters > MOST_BYTES:
            raise ConfigError(
                f"The settings' interpolations are past the limit of {MOST_INTERPOLATIONS:,} look-ups "
                f"or {MOST_BYTES // 2**20} MiB. Let fewer values refer to each other."
            )

    def counted(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def resolve(*arguments: Any, **named: Any) -> Any:
            spent.values += 1
            check()
            result = method(*arguments, **named)
            spent.characters += len(str(result))
            check()
            return result

        return resolve

    originals = {name: getattr(Container, name) for name in _INTERPOLATING}
    for name, method in originals.items():
        setattr(Container, name, counted(method))
    try:
        yield
    finally:
        for name, method in originals.items():
            setattr(Container, name, method)
