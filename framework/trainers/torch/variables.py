"""Lists what a loader draws on: the fields of its parts, and the outside variables that the program's code in it uses.

It only looks, since a stream may not give the same batch twice.
"""

import dis
import gc
import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType
from typing import Any, NamedTuple

from torch.utils.data import DataLoader

from framework.trainers.torch.owners import is_programs

_WRAPPED = ("dataset", "datasets", "transform", "transforms", "collate_fn", "data_collator")
_MOST_WRAPPED = 100
_LOADING = ("__iter__", "__next__", "__getitem__", "__getitems__", "__call__")


class Variable(NamedTuple):
    """A value, with the name under which a warning shows it."""

    name: str
    value: Any


def of_loader(loader: Any) -> Iterator[Variable]:
    """The variables of a loader's data sets, transforms and collator, or of an iterator and those that it wraps."""
    parts = [getattr(loader, name, None) for name in _WRAPPED] if isinstance(loader, DataLoader) else [loader]
    for part in parts:
        own = list(_of_part(part))
        yield from own
        iterators = [value for _, value in own if isinstance(value, Iterator)]
        for inner in (*_wrapped_by(part), *iterators):
            if not any(inner is known for known in parts):
                parts.append(inner)


def _wrapped_by(part: Any) -> Iterator[Any]:
    for name in _WRAPPED:
        wrapped = getattr(part, "__dict__", {}).get(name)
        yield from wrapped[:_MOST_WRAPPED] if isinstance(wrapped, list | tuple) else [wrapped]


def _of_part(part: Any) -> Iterator[Variable]:
    kind = type(part)
    for holder in (part, *(each for each in kind.__mro__ if is_programs(each.__module__))):
        for name, value in getattr(holder, "__dict__", {}).items():
            yield Variable(f"{kind.__name__}.{name}", value)
    if isinstance(part, Iterator):
        yield from _of_iterator(part)
    for function in (part, *(getattr(kind, name, None) for name in _LOADING)):
        if inspect.isfunction(function) and is_programs(function.__module__):
            yield from _globals_of(function.__code__, function.__globals__)
            with suppress(ValueError):  # one of the enclosing function's variables has no value yet
                yield from map(Variable._make, inspect.getclosurevars(function).nonlocals.items())


def _of_iterator(iterator: Iterator[Any]) -> Iterator[Variable]:
    """The variables of a generator, or the iterators inside one of Python's own, such as `islice` or `zip`."""
    if inspect.isgenerator(iterator):
        frame = iterator.gi_frame
        if frame and is_programs(frame.f_globals.get("__name__", "")):
            yield from map(Variable._make, frame.f_locals.items())
            yield from _globals_of(frame.f_code, frame.f_globals)
        return
    for held in gc.get_referents(iterator):
        for each in held[:_MOST_WRAPPED] if isinstance(held, tuple) else [held]:
            if isinstance(each, Iterator):
                yield Variable(type(each).__name__, each)


def _globals_of(code: CodeType, module: Mapping[str, Any]) -> Iterator[Variable]:
    """The variables of a module that some code reads, also within a comprehension or a lambda."""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL" and instruction.argval in module:
            yield Variable(instruction.argval, module[instruction.argval])
        elif isinstance(instruction.argval, CodeType):
            yield from _globals_of(instruction.argval, module)
