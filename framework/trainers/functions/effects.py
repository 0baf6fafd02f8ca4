"""A function's side effects, and whether they may reach its result after all."""

import ast
from collections import deque
from collections.abc import Iterator

from framework.trainers.functions import libraries, paths
from framework.trainers.functions.scope import ABSENT, Found, Scope
from framework.trainers.functions.slicing import Slice
from framework.trainers.functions.source import Definition

_COLLECTIONS = (list, dict, set, deque)
_UNCHANGEABLE = (int, float, str, bytes, tuple, frozenset, type(None))


class Changes:
    """The values outside a call that it changes. They are others at each call, so they cannot be compared."""

    def __init__(self) -> None:
        # By id, since one object may have several names. Each is held, so that no other gets its id.
        self._objects: dict[int, object] = {}
        self._holders: dict[int, object] = {}
        self._slots: set[tuple[int, object]] = set()

    def __len__(self) -> int:
        return len(self._objects) + len(self._slots)

    def note(self, definition: Definition, scope: Scope) -> None:
        """Record what a function assigns to, or changes in place, outside its own locals."""
        nodes = list(ast.walk(definition))
        shared = {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
        for node in nodes:
            if paths.is_target(node) and (path := paths.path_of(node)) and path[0] in scope:
                if len(path) > 1 or path[0] in shared:
                    self._note_assignment(scope.follow(path))
            elif isinstance(node, ast.AugAssign):
                self._note_object(paths.path_of(node.target), scope)
            elif isinstance(node, ast.keyword) and node.arg == "out":
                self._note_object(paths.path_of(node.value), scope)
            else:
                self._note_object(paths.called_for_effect(node), scope)

    def replace(self, found: Found) -> bool:
        """Whether the path may lead to another value at the next call."""
        return any(id(holder) in self._objects or (id(holder), key) in self._slots for holder, key in found.trail)

    def reach_into(self, value: object) -> bool:
        """Whether the value, or one of its fields or items, is changed."""
        return id(value) in self._objects or id(value) in self._holders

    def _note_assignment(self, found: Found) -> None:
        holder, key = (found.value, found.rest[0]) if found.rest else found.trail[-1]
        if key is paths.ANY:
            self._objects[id(holder)] = holder
        elif not isinstance(holder, _UNCHANGEABLE):
            self._holders[id(holder)] = holder
            self._slots.add((id(holder), key))

    def _note_object(self, path: paths.Path, scope: Scope) -> None:
        if not path or path[0] not in scope:
            return
        value = scope.follow(path).value
        if not isinstance(value, _UNCHANGEABLE):
            self._objects[id(value)] = value


def doubts(cut: Slice, scope: Scope) -> Iterator[str]:
    """Names for the code that was left out of a slice and is not known to be harmless.

    Any call may change its arguments, and any array may share its memory with another.
    """
    for node in (node for statement in cut.left_out for node in _run_by(statement)):
        if isinstance(node, ast.Call) and not _is_harmless_call(node, scope):
            yield f"what {_label(node.func)}() does"
        elif isinstance(node, ast.AugAssign) and not _is_counter(node.target, scope):
            yield f"the change to {_label(node.target)}"
        elif isinstance(node, ast.Attribute | ast.Subscript) and paths.is_target(node) and not _is_field(node, scope):
            yield f"the change to {_label(node.value)}"
    # What a handler catches may have been raised by code that was left out, here or in a helper.
    for node in (node for statement in cut.kept for node in ast.walk(statement) if isinstance(node, ast.Try)):
        handlers = [each for each in (*node.handlers, *cut.left_out) if isinstance(each, ast.ExceptHandler)]
        if any(node.lineno < handler.lineno <= (node.end_lineno or 0) for handler in handlers):
            yield "which errors it catches"


def _run_by(statement: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a statement that run on the way to a result: none of a `raise` or of a plain definition."""
    is_only_defined = isinstance(statement, ast.FunctionDef) and not statement.decorator_list
    return iter(()) if is_only_defined or isinstance(statement, ast.Raise) else ast.walk(statement)


def _is_harmless_call(call: ast.Call, scope: Scope) -> bool:
    if any(keyword.arg in ("out", "key") for keyword in call.keywords):
        return False
    if libraries.changes_nothing(scope.library_name(call.func)):
        return True
    if not isinstance(call.func, ast.Attribute):
        return False
    if owner := scope.find(call.func.value):
        return type(owner.value) in _COLLECTIONS and not owner.rest  # `Changes` tells whether the result reads it
    return call.func.attr in libraries.MEASURES


def _is_counter(target: ast.AST, scope: Scope) -> bool:
    """Whether the target is a number or string from outside the call, which `+=` can only replace."""
    found = scope.find(target)
    return found is not None and not found.rest and isinstance(found.value, int | float | str)


def _is_field(target: ast.Attribute | ast.Subscript, scope: Scope) -> bool:
    """Whether assigning to it only replaces one value outside the call, which `Changes` knows of."""
    owner = scope.find(target.value)
    found = scope.find(target)
    if not owner or not found or owner.rest or owner.value is ABSENT:
        return False
    return type(owner.value) in _COLLECTIONS or (not found.rest and isinstance(found.value, _UNCHANGEABLE))


def _label(node: ast.AST) -> str:
    return paths.label_of(paths.path_of(node)) or str(getattr(node, "attr", "an expression"))
