"""Finds the random generators that a loader's data has for itself. Only the global ones are seeded by position.

It only looks, since a stream may not give the same batch twice.
"""

import inspect
import random
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from framework.trainers.torch.owners import is_programs

_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)
_GLOBAL = (random.random.__self__, np.random.mtrand._rand, torch.default_generator)  # type: ignore[attr-defined]
_WRAPPED = ("dataset", "datasets", "transform", "transforms", "collate_fn", "data_collator")
_MOST_WRAPPED = 100
_LOADING = ("__iter__", "__next__", "__getitem__", "__getitems__", "__call__")


def own_generators(loader: Any) -> list[str]:
    """The names of those that the data holds in a field, or that the program's code for loading it uses."""
    parts = [getattr(loader, name, None) for name in _WRAPPED] if isinstance(loader, DataLoader) else [loader]
    found = []
    for part in parts:
        for name, value in _variables(part):
            if isinstance(value, _GENERATORS) and not any(value is each for each in _GLOBAL):
                found.append(name)
        for name in _WRAPPED:
            wrapped = getattr(part, "__dict__", {}).get(name)
            inner = wrapped[:_MOST_WRAPPED] if isinstance(wrapped, list | tuple) else [wrapped]
            parts += [each for each in inner if not any(each is known for known in parts)]
    return list(dict.fromkeys(found))


def _variables(part: Any) -> Iterator[tuple[str, Any]]:
    """The fields of a data set, a transform or a collator, and the outside variables of its code, by their names."""
    for name, value in getattr(part, "__dict__", {}).items():
        yield f"{type(part).__name__}.{name}", value
    if inspect.isgenerator(part) and part.gi_frame:
        yield from _globals_of(part.gi_code, part.gi_frame.f_globals)
    for function in (part, *(getattr(type(part), name, None) for name in _LOADING)):
        if inspect.isfunction(function) and is_programs(function.__module__):
            yield from _globals_of(function.__code__, function.__globals__)
            with suppress(ValueError):  # one of the enclosing function's variables has no value yet
                yield from inspect.getclosurevars(function).nonlocals.items()


def _globals_of(code: CodeType, module: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The variables of a module that some code names, also within a comprehension or a lambda."""
    yield from ((name, module[name]) for name in code.co_names if name in module)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_of(constant, module)
