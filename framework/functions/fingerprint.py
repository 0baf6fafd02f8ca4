"""A digest of what a function computes: the code that its result depends on, and the values that this code reads.

It is the same in any process, on any machine and under any version of Python, wherever the function stands in its file.
"""

import ast
import inspect
import json
import os
import sysconfig
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from functools import partial
from hashlib import sha256
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from framework.functions import paths
from framework.functions.slicing import result_slice
from framework.functions.source import definition_of, spelled

_LIBRARY_FOLDERS = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
_DEEPEST = 30
_ABSENT = object()


@dataclass(frozen=True)
class Fingerprint:
    digest: str
    blind_spots: list[str]
    """The names of what the result depends on, and the digest does not cover."""


def fingerprint(function: object) -> Fingerprint:
    reader = _Reader(_package_of(function.func if isinstance(function, partial) else function))
    name = getattr(function, "__name__", type(function).__name__)
    try:
        described = reader.value(function, name)
    except Exception:  # looking into a user's objects can fail in any way, and must not cost the training
        return Fingerprint("unknown", [f"the code of {name}"])
    digest = sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:16]
    return Fingerprint(digest, sorted(reader.blind_spots))


class _Reader:
    """Describes values as JSON. It follows calls into the user's own code, and only names those into libraries."""

    def __init__(self, package: str) -> None:
        self._package = package
        self._open: list[int] = []
        self.blind_spots: set[str] = set()

    def value(self, value: Any, name: str) -> object:
        if id(value) in self._open or len(self._open) > _DEEPEST:
            return None
        self._open.append(id(value))
        try:
            return self._callable(value, name) if callable(value) else self._data(value, name)
        finally:
            self._open.pop()

    def _data(self, value: Any, name: str) -> object:
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, Enum):
            return value.name
        if value is None or isinstance(value, int | float):
            return value if isinstance(value, bool | None) else f"{value:.12g}"  # machines differ in the last bits
        if isinstance(value, str) and os.sep not in value:  # a path is another on the next machine
            return value
        if isinstance(value, ModuleType):
            return None
        if isinstance(value, list | tuple):
            return [self.value(item, name) for item in value]
        if isinstance(value, set | frozenset):
            return sorted((self.value(item, name) for item in value), key=json.dumps)
        if isinstance(value, Mapping) and value is not os.environ:
            return sorted((self.value(pair, name) for pair in value.items()), key=json.dumps)
        if is_dataclass(value):
            return {field.name: self.value(getattr(value, field.name, None), name) for field in fields(value)}
        with suppress(TypeError, ValueError, RuntimeError):
            if hasattr(value, "__array__") and (array := np.asarray(value)).dtype.kind in "biuf":
                return [array.shape, sha256(array.astype("<f4").tobytes()).hexdigest()]
        self.blind_spots.add(name)
        return None

    def _callable(self, value: Any, name: str, given: Mapping[str, object] | None = None) -> object:
        """`given` holds the arguments that are bound already. They count only if the result depends on them."""
        if isinstance(value, partial):
            with suppress(TypeError, ValueError):
                if self._is_own(value.func):
                    bound = inspect.signature(value.func).bind_partial(*value.args, **value.keywords).arguments
                    return self._callable(value.func, name, {**bound, **(given or {})})
            return self.value([value.func, value.args, value.keywords], name)
        if isinstance(value, MethodType) and isinstance(method := value.__func__, FunctionType):
            owner = dict.fromkeys(method.__code__.co_varnames[:1], value.__self__)
            return self._callable(method, name, {**owner, **(given or {})})
        if isinstance(value, FunctionType) and self._is_own(value):
            return self._function(value, name, given or {})
        if wrapped := inspect.getattr_static(value, "__wrapped__", None):  # by a cache or a compiler
            return self._callable(wrapped, name, given)
        if isinstance(call := type(value).__call__, FunctionType) and self._is_own(call):
            return self._callable(MethodType(call, value), name, given)
        if not hasattr(value, "__name__") or (isinstance(value, type) and self._is_own(value)):
            self.blind_spots.add(name)
        return getattr(value, "__name__", None)

    def _function(self, function: FunctionType, name: str, given: Mapping[str, object]) -> object:
        if not (definition := definition_of(function)):
            self.blind_spots.add(f"the code of {name}")
            return None
        scope = {**_scope(function), **given}
        statements = result_slice(definition, scope)
        if (wrapped := getattr(function, "__wrapped__", None)) and _only_passes_on(statements):
            return self._callable(wrapped, name, given)

        # What the function itself changes has another value at each call. Rebinding an argument changes nothing.
        nodes = (node for statement in statements for node in ast.walk(statement))
        changed = {path for node in nodes if isinstance(node, ast.stmt) for path in paths.changed_by(node)}
        changed -= {(local,) for local in (*function.__code__.co_varnames, *function.__code__.co_cellvars)}
        values = {}
        for path in {path for statement in statements for path in paths.read_by(statement) if path[0] in scope}:
            value, path = self._follow(scope[str(path[0])], path)
            label = ".".join(map(str, path))
            if isinstance(value, ModuleType):
                continue
            if paths.overlaps(path, changed):
                self.blind_spots.add(label)
            else:
                values[label] = self.value(value, label)
        parameters = [argument.arg for argument in (*definition.args.posonlyargs, *definition.args.args)]
        free = [each for each in parameters if each not in scope]
        return {"parameters": free, "code": spelled(statements), "values": values}

    def _follow(self, value: Any, path: paths.Path) -> tuple[object, paths.Path]:
        """Go along a path as far as it leads through plain containers. Returns what lies there, and the way."""
        for length, key in enumerate(path[1:], 1):
            if (inner := self._member(value, key)) is _ABSENT:
                return value, path[:length]
            value = inner
        return value, path

    def _member(self, value: Any, key: object) -> object:
        if isinstance(value, Mapping):
            return value.get(key, _ABSENT)
        if not isinstance(key, str) or hasattr(value, "__array__"):
            return _ABSENT
        if isinstance(value, ModuleType) and not self._is_own(value):
            return _ABSENT
        member = inspect.getattr_static(value, key, _ABSENT)
        if isinstance(member, FunctionType | staticmethod | classmethod) or inspect.ismemberdescriptor(member):
            member = getattr(value, key, _ABSENT)
            return member if not callable(member) or self._is_own(member) else _ABSENT
        return _ABSENT if hasattr(member, "__get__") else member  # a property would run code

    def _is_own(self, thing: object) -> bool:
        if _package_of(thing) == self._package:
            return True
        file = thing.__code__.co_filename if isinstance(thing, FunctionType) else None
        file = file or getattr(inspect.getmodule(thing), "__file__", None)
        return bool(file) and not any(Path(str(file)).is_relative_to(folder) for folder in _LIBRARY_FOLDERS)


def _package_of(thing: object) -> str:
    name = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", None)
    return str(name).partition(".")[0]


def _scope(function: FunctionType) -> dict[str, object]:
    """What the names in a function stand for before it is called: globals, closure cells and defaults."""
    code = function.__code__
    scope = {
        key: value for key, value in function.__globals__.items() if key not in code.co_varnames + code.co_cellvars
    }
    for key, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the cell is still empty
            scope[key] = cell.cell_contents
    positional = code.co_varnames[: code.co_argcount]
    scope.update(zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False))
    return scope | (function.__kwdefaults__ or {})


def _only_passes_on(statements: list[ast.AST]) -> bool:
    """Whether all that a wrapper does for its result is to call another function with its own arguments."""
    match statements:
        case [ast.Return(ast.Call(ast.Name(), arguments, keywords))]:
            return all(isinstance(each, ast.Name | ast.Starred) for each in arguments) and not any(
                keyword.arg for keyword in keywords
            )
    return False
