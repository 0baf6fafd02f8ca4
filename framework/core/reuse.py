"""Lets each job of a sweep take over what the job before it has made, such as its encoded rows."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_kept: ContextVar[dict[Hashable, tuple[object, Any]] | None] = ContextVar("kept", default=None)
"""For each kind of thing, the last that was made, with its recipe."""


@contextmanager
def between_jobs() -> Iterator[None]:
    """Within this block, `reused` keeps one thing of each kind. Outside it, nothing is kept."""
    token = _kept.set({})
    try:
        yield
    finally:
        _kept.reset(token)


def from_now_on() -> None:
    """As `between_jobs`, for the rest of a process that a launcher has started."""
    if not is_on():
        _kept.set({})


def is_on() -> bool:
    return _kept.get() is not None


def reused(kind: Hashable, recipe: object, make: Callable[[], T]) -> T:
    """The last thing of this kind if it had an equal recipe, and otherwise a new one. Nobody may change it."""
    kept = _kept.get()
    if kept is None:
        return make()
    if kind not in kept or kept[kind][0] != recipe:
        kept.pop(kind, None)  # so that memory never holds two
        kept[kind] = (recipe, make())
    thing: T = kept[kind][1]
    return thing
