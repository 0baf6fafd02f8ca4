"""A digest of what a function computes: the code that its result depends on, and the values that this code reads.

It is the same in any process, on any machine and under any version of Python, wherever the function stands in its file.
What the result may depend on is either in the digest or named as a blind spot. In doubt it is named, since a digest
that covered a timer or a kill switch would keep a run from resuming.
"""

import ast
import inspect
import json
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from functools import partial
from hashlib import sha256
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from framework.trainers.functions import calls, effects, libraries, paths
from framework.trainers.functions.scope import ABSENT, FREE, Arguments, Computed, Scope, member
from framework.trainers.functions.slicing import result_slice
from framework.trainers.functions.source import definition_of, tree_as_json

_MAX_DEPTH = 30
# A subclass, or any other class, may hold more than its content and behave in its own way.
_PLAIN = (type(None), bool, int, float, str, bytes, range, slice, list, tuple, set, frozenset, dict, np.ndarray)
_CACHES_AND_COMPILERS = ("functools", "numba")


@dataclass(frozen=True)
class Fingerprint:
    """A function's digest, together with what that digest fails to cover."""

    digest: str
    blind_spots: list[str]
    """The names of what the result may depend on, and the digest does not cover."""


def fingerprint(function: object, inputs: Mapping[str, object] | None = None) -> Fingerprint:
    """The fingerprint of a function, which is read and never called.

    `inputs` are objects that the function will be called with. What the user has attached to them counts too.
    """
    own = libraries.OwnCode(libraries.package_of(function.func if isinstance(function, partial) else function))
    name = getattr(function, "__name__", type(function).__name__)
    changes = effects.Changes()
    try:
        reader = _Reader(own, changes)
        described = reader.whole(function, name, inputs or {})
        if changes:  # one helper may change what another, which was read before it, depends on
            reader = _Reader(own, changes)
            described = reader.whole(function, name, inputs or {})
    except Exception:  # looking into a user's objects can fail in any way, and must not cost the training
        return Fingerprint("unknown", [f"the code of {name}"])
    digest = sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:16]
    return Fingerprint(digest, sorted(reader.blind_spots))


class _Reader:
    """Describes values as JSON. It follows calls into the user's own code, and only names those into libraries."""

    def __init__(self, own: libraries.OwnCode, changes: effects.Changes) -> None:
        self._own = own
        self._changes = changes
        self._open: list[object] = []
        self._attributes: set[str] = set()
        self.blind_spots: set[str] = set()

    def whole(self, function: object, name: str, inputs: Mapping[str, object]) -> object:
        """Describe a function, and the attributes that it reads from its inputs."""
        described = self._call(function, name, Arguments())
        attached = {}
        seen = set[str]()
        while unseen := sorted(self._attributes - seen):  # a method of an input reads further attributes
            seen.update(unseen)
            for label, holder in inputs.items():
                for key in filter(partial(self._is_attached, holder), unseen):
                    attached[f"{label}.{key}"] = self._value(member(holder, key, self._own), f"{label}.{key}")
        return [described, attached]

    def _is_attached(self, holder: object, key: str) -> bool:
        """Whether the user, and not a library, gave the object this attribute."""
        own_classes = [kind for kind in type(holder).__mro__ if kind in self._own]
        return any(key in getattr(each, "__dict__", ()) for each in (holder, *own_classes))

    def _inside(self, key: object, name: str, describe: Callable[[], object]) -> object:
        """Describe something, unless it is being described already. That ends cycles."""
        if key in self._open:
            return self._open.index(key)
        if len(self._open) > _MAX_DEPTH:
            return self._blind(name)
        self._open.append(key)
        try:
            return describe()
        finally:
            self._open.pop()

    def _blind(self, name: str) -> object:
        """Record a blind spot. Returns the None that stands for it in the description."""
        self.blind_spots.add(name)
        return None

    def _value(self, value: Any, name: str, is_looked_up: bool = False) -> object:
        """Describe any value. `is_looked_up` says that the code only takes items from it by their keys."""
        if value is FREE:
            return None
        if value is os.environ or value is sys.argv or self._changes.reach_into(value):
            return self._blind(name)
        if isinstance(value, libraries.Imported):
            return value.name if libraries.only_computes(value.name) else self._blind(value.name)
        if isinstance(value, Computed):
            return self._call(value.method, name, Arguments())
        if callable(value):
            if self._has_fields(value):  # code that is handed it may read those, and not only call it
                self._blind(name)
            return self._call(value, name, Arguments())
        value = value.item() if isinstance(value, np.generic) else value
        if type(value) not in _PLAIN:
            self._blind(name)
        return self._inside(id(value), name, lambda: self._content(value, name, is_looked_up))

    def _has_fields(self, function: object) -> bool:
        if isinstance(function, FunctionType):
            return function in self._own and any(not name.startswith("__") for name in vars(function))
        return type(function) in self._own

    def _content(self, value: Any, name: str, is_looked_up: bool) -> object:
        """Describe a value that is data and not code."""
        if isinstance(value, Enum):
            return [value.name, self._value(value.value, name)]
        if isinstance(value, float):
            return f"{value:.12g}"  # machines differ in the last bits
        if isinstance(value, int | range | slice | bytes | None):
            return str(value)
        if isinstance(value, str) and os.sep not in value:  # a path is another on the next machine
            return ascii(value)
        if isinstance(value, list | tuple):
            return [self._value(item, name) for item in value]
        if isinstance(value, set | frozenset):
            return sorted((self._value(item, name) for item in value), key=json.dumps)
        if isinstance(value, Mapping):
            if len(value) > 1 and not is_looked_up:  # one that was built from a set has another order in each process
                self._blind(f"the order of {name}")
            return sorted((self._value(pair, name) for pair in value.items()), key=json.dumps)
        if is_dataclass(value):
            return {field.name: self._value(getattr(value, field.name, None), name) for field in fields(value)}
        with suppress(TypeError, ValueError, RuntimeError):
            if hasattr(value, "__array__") and (array := np.asarray(value)).dtype.kind in "biuf":
                stored = array.astype("<f4" if array.dtype.kind == "f" else "<i8")
                return [array.shape, sha256(stored.tobytes()).hexdigest()]
        return self._blind(name)

    def _call(self, value: Any, name: str, arguments: Arguments) -> object:
        """Describe a callable. Known arguments count only as far as the result depends on them."""
        if type(value) is partial:
            return self._call(value.func, name, arguments.after(value.args, value.keywords))
        if isinstance(value, MethodType):
            return self._call(value.__func__, name, arguments.after((value.__self__,), {}))
        if isinstance(value, FunctionType) and value in self._own:
            key = (id(value), *map(id, arguments.positional), *((k, id(v)) for k, v in arguments.named.items()))
            return self._inside(key, name, lambda: self._function(value, name, arguments))
        call = type(value).__call__
        if isinstance(call, FunctionType) and call in self._own:
            return self._call(call, name, arguments.after((value,), {}))
        if (wrapped := inspect.getattr_static(value, "__wrapped__", None)) and inspect.unwrap(wrapped) in self._own:
            if libraries.package_of(type(value)) not in _CACHES_AND_COMPILERS:
                self._blind(f"the decorator of {name}")
            return self._call(wrapped, name, arguments)
        given = [*arguments.positional, *sorted(arguments.named.items())]
        owner = getattr(value, "__self__", None)
        if not isinstance(owner, ModuleType | None):  # a method written in C
            given.append(owner)
        elif not libraries.only_computes(libraries.dotted_name(value)):
            self._blind(name)
        return [getattr(value, "__name__", None), *(self._value(each, name) for each in given)]

    def _function(self, function: FunctionType, name: str, arguments: Arguments) -> object:
        """Describe one of the user's functions by the code, values and helpers that lead to its result."""
        if not (definition := definition_of(function)):
            return self._blind(f"the code of {name}")
        scope = Scope(function, definition, arguments, self._own)
        cut = result_slice(definition, scope)
        self._changes.note(definition, scope)
        self.blind_spots.update(effects.doubts(cut, scope))
        if (wrapped := vars(function).get("__wrapped__")) and calls.passes_on_to(wrapped, definition, cut.kept, scope):
            return self._call(wrapped, name, arguments)

        helpers = [self._call(*call) for call in calls.take_out(cut.kept, scope, self._changes)]
        nodes = [node for statement in cut.kept for node in ast.walk(statement)]
        self._attributes.update(node.attr for node in nodes if isinstance(node, ast.Attribute))
        values = {}
        for path in {path for statement in cut.kept for path in paths.read_by(statement) if path[0] in scope}:
            found = scope.follow(path)
            if found.value is ABSENT or self._changes.replace(found):
                self._blind(found.label)
            else:
                is_looked_up = bool(found.rest) and not hasattr(dict, str(found.rest[0]))
                values[repr(path)] = self._value(found.value, found.label, is_looked_up)
        parameters = [argument.arg for argument in (*definition.args.posonlyargs, *definition.args.args)]
        free = [each for each in parameters if each not in scope]
        return {"parameters": free, "code": tree_as_json(cut.kept), "values": values, "helpers": helpers}
