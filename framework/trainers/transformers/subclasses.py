"""Tells what a program's subclass has added to one of Transformers' classes."""

import inspect
from functools import cache
from typing import Any


def added_fields(owner: object) -> dict[str, Any]:
    """The fields that no method of the library's own classes mentions."""
    kind: type = type(owner)
    if _is_the_librarys(kind):
        return {}
    known = _names_in_library(kind)
    return {name: value for name, value in vars(owner).items() if name not in known}


@cache
def _names_in_library(kind: type) -> set[str]:
    names: set[str] = set()
    for base in filter(_is_the_librarys, kind.__mro__):
        for name, member in vars(base).items():
            names.add(name)
            function = getattr(member, "func", member)  # of a cached property
            if inspect.isfunction(function):
                names.update(inspect.unwrap(function).__code__.co_names)
    return names


def _is_the_librarys(kind: type) -> bool:
    return kind.__module__.startswith("transformers.")
