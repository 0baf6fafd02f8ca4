"""What the names in a function stand for before it is called, and where paths from them lead."""

import ast
import builtins
import inspect
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from types import FunctionType, MethodType, ModuleType
from typing import Any

from framework.trainers.functions import paths
from framework.trainers.functions.libraries import Imported, OwnCode, dotted_name
from framework.trainers.functions.source import Definition

FREE = object()
"""Stands for an argument that only the call will tell."""

ABSENT = object()
"""Stands for a value that does not exist, or cannot be had without running the user's code."""


@dataclass(frozen=True)
class Arguments:
    """Those of a function's arguments that are known before the call."""

    positional: tuple[object, ...] = ()
    named: Mapping[str, object] = field(default_factory=dict)

    def after(self, positional: tuple[object, ...], named: Mapping[str, object]) -> "Arguments":
        """These arguments behind others that are bound already, as by `partial` or a method's `self`."""
        return Arguments((*positional, *self.positional), {**named, **self.named})


@dataclass(frozen=True)
class Computed:
    """The value of a property, which is known only by the method that computes it."""

    method: MethodType


@dataclass(frozen=True)
class Found:
    """Where a path leads, as far as it can be followed without running the user's code."""

    value: Any
    label: str
    rest: paths.Path
    """The keys that could not be followed."""
    trail: list[tuple[object, object]]
    """Each container on the way, with the key that was taken in it."""


class Scope:
    """A function's builtins, globals, closure cells, imports, defaults and known arguments."""

    def __init__(self, function: FunctionType, definition: Definition, arguments: Arguments, own: OwnCode) -> None:
        self._globals = function.__globals__
        self._own = own
        self.locals = paths.locals_of(definition)
        outer = {**vars(builtins), **function.__globals__, **_cells(function)}
        known = {name: value for name, value in _parameters(function, arguments).items() if value is not FREE}
        self._values = {name: value for name, value in outer.items() if name not in self.locals}
        self._values |= known | _imports(definition)
        nodes = [node for node in ast.walk(definition) if node is not definition]
        assigned = {node.id for node in nodes if isinstance(node, ast.Name) and paths.is_target(node)}
        self._shadowed = (assigned & self.locals).union(*map(paths.locals_of, nodes))

    def __contains__(self, name: object) -> bool:
        """Whether the name's value comes from outside the call."""
        return name in self._values or name not in self.locals

    def follow(self, path: paths.Path) -> Found:
        """Follow a path from its name, as far as that runs none of the user's code."""
        value = self._values.get(str(path[0]), ABSENT)
        steps: list[tuple[object, object]] = [(self._globals, path[0])]
        for key in path[1:]:
            if (inner := member(value, key, self._own)) is ABSENT:
                break
            steps.append((vars(value) if isinstance(value, ModuleType) else value, key))
            value = inner
        return Found(value, paths.label_of(path[: len(steps)]), path[len(steps) :], steps)

    def find(self, node: ast.AST) -> Found | None:
        """What an expression stands for, if its name means the same all through the function."""
        path = paths.path_of(node)
        return self.follow(path) if path and path[0] in self and path[0] not in self._shadowed else None

    def library_name(self, node: ast.AST) -> str:
        """The dotted name of what an expression stands for. Empty unless that belongs to a library."""
        found = self.find(node)
        if not found or (callable(found.value) and found.value in self._own):
            return ""
        if found.rest and not callable(found.value) and type(found.value) not in self._own:  # a method, as of a logger
            return f"{dotted_name(type(found.value))}.{paths.label_of(found.rest)}"
        return "" if found.rest else dotted_name(found.value)


def member(value: Any, key: object, own: OwnCode) -> object:
    """An item or attribute of a value, or ABSENT if there is none or fetching it would run the user's code."""
    if isinstance(value, ModuleType) and value not in own:
        value = Imported(value.__name__)
    if isinstance(value, Imported):
        return Imported(f"{value.name}.{key}") if isinstance(key, str) else ABSENT
    if key is paths.ANY or value is os.environ or value is sys.argv or isinstance(value, Computed):
        return ABSENT
    if any(getattr(type(value), name, None) in own for name in ("__getitem__", "__getattribute__")):
        return ABSENT
    if isinstance(value, list | tuple) and isinstance(key, int):
        return value[key] if key < len(value) else ABSENT
    if isinstance(value, tuple) and key in getattr(value, "_fields", ()):
        return getattr(value, str(key))
    if isinstance(value, Mapping) and not hasattr(type(value), str(key)):
        return value.get(key, ABSENT)
    return _attribute(value, key, own) if isinstance(key, str) and not hasattr(value, "__array__") else ABSENT


def _attribute(value: object, name: str, own: OwnCode) -> object:
    found = inspect.getattr_static(value, name, ABSENT)
    if isinstance(found, property) and found.fget and found.fget in own:
        return Computed(MethodType(found.fget, value))
    if isinstance(found, FunctionType | staticmethod | classmethod) or inspect.ismemberdescriptor(found):
        found = getattr(value, name, ABSENT)
        return found if isinstance(value, ModuleType) or not callable(found) or found in own else ABSENT
    is_of_class = name not in getattr(value, "__dict__", ()) or isinstance(value, type)
    return ABSENT if is_of_class and hasattr(found, "__get__") else found  # it would run code


def _cells(function: FunctionType) -> dict[str, object]:
    """The variables of a closure, by name."""
    cells = dict.fromkeys(function.__code__.co_freevars, ABSENT)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the cell is still empty
            cells[name] = cell.cell_contents
    return cells


def _parameters(function: FunctionType, arguments: Arguments) -> dict[str, object]:
    """The values of a function's parameters: its defaults, overridden by the known arguments."""
    code = function.__code__
    # A bare copy, since a decorator gives its wrapper the signature of another function.
    signature = inspect.signature(FunctionType(code, {}, closure=function.__closure__))
    defaults = zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False)
    bound = signature.bind_partial(*arguments.positional, **arguments.named).arguments
    return {**dict(defaults), **(function.__kwdefaults__ or {}), **bound}


def _imports(definition: Definition) -> dict[str, object]:
    """What the function imports for itself. Nothing is imported to find out more."""
    imports: dict[str, object] = {}
    for node in ast.walk(definition):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{'.' * node.level}{node.module or ''}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                name = alias.name if alias.asname else alias.name.partition(".")[0]
                imported = Imported(prefix + name)
                if imports.setdefault(alias.asname or name, imported) != imported:  # one of several
                    imports[alias.asname or name] = ABSENT
    return imports
