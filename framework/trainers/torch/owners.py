"""Finds the objects in which a program may keep something from step to step."""

import sys
import sysconfig
from collections.abc import Callable, Iterable, MutableMapping, Set
from enum import Enum
from functools import cache
from inspect import isroutine
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, Dataset

from framework.trainers.torch.values import has_state, is_scalar

LAYER_FIELDS = frozenset(vars(torch.nn.Module()))
"""The fields that PyTorch itself gives every layer."""

_MAX_DEPTH = 3
_LAYER_LIBRARIES = ("torch.", "transformers.", "peft.", "diffusers.")


class Owner(NamedTuple):
    """An object's fields, and the names of those that may be state."""

    fields: MutableMapping[str, Any]
    names: list[str]


class Owners:
    """One walk through the objects that are added, and through the helpers that those hold.

    It does not enter the `saved` objects, whose state is kept elsewhere, or those that are `the_librarys`.
    `base_fields` are those that the library's base class gives every network.
    """

    def __init__(self, saved: Iterable[object], the_librarys: Callable[[Any], bool], base_fields: Set[str]) -> None:
        self.found: dict[str, Owner] = {}
        self.keepers: dict[str, Any] = {}
        """The objects among the fields that have a `state_dict`, which the library does not ask for."""
        self._seen = set(map(id, saved))
        self._is_the_librarys = the_librarys
        self._base_fields = base_fields

    def add(self, name: str, owner: object, depth: int = 0, only: Iterable[str] | None = None) -> None:
        """Add an object with all of its fields, or `only` these."""
        self._add(name, vars(owner), list(vars(owner) if only is None else only), depth)

    def add_network(self, name: str, network: torch.nn.Module, depth: int = 0) -> None:
        """Add each layer's fields, and the buffers that `state_dict` leaves out."""
        for path, layer in network.named_modules(prefix=name):
            if type(layer).__module__.startswith(_LAYER_LIBRARIES):  # the rest is derived from its weights
                self.add_numbers(path, layer)
            else:
                self._add(path, vars(layer), [key for key in vars(layer) if key not in self._base_fields], depth)
            unsaved = [key for key in layer._buffers if key in layer._non_persistent_buffers_set]
            self.found[f"{path}._buffers"] = Owner(layer._buffers, unsaved)

    def add_numbers(self, name: str, owner: object) -> None:
        """Add an object with only its numbers and its text."""
        fields = getattr(owner, "__dict__", {})
        names = [key for key, value in fields.items() if is_scalar(value) and key not in self._base_fields]
        self.found[name] = Owner(fields, names)

    def _add(self, owner: str, fields: MutableMapping[str, Any], names: list[str], depth: int) -> None:
        self.found[owner] = Owner(fields, names)
        for name in names if depth < _MAX_DEPTH else ():
            value = fields[name]
            if id(value) in self._seen or self._is_the_librarys(value) or isinstance(value, Dataset | DataLoader):
                continue
            path = f"{owner}.{name}"
            if has_state(type(value)):
                self._seen.add(id(value))
                self.keepers[path] = value
                if isinstance(value, torch.nn.Module):
                    self.add_network(path, value, depth + 1)
            elif is_helper(value):
                self._seen.add(id(value))
                self.add(path, value, depth + 1)


def is_helper(value: Any) -> bool:
    """Whether a value is an object of one of the program's own classes, such as a running mean."""
    is_constant = isinstance(value, type | Enum) or isroutine(value)
    return hasattr(value, "__dict__") and not is_constant and is_programs(type(value).__module__)


@cache
def is_programs(module: str) -> bool:
    """Whether the module of this name is the program's own, and not an installed one."""
    file = getattr(sys.modules.get(module), "__file__", None)
    if file is None:
        return module == "__main__"
    return not (file.startswith(sysconfig.get_path("stdlib")) or "site-packages" in file or "dist-packages" in file)
