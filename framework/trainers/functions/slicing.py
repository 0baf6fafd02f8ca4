"""Cuts a function down to the statements on which its result plainly depends.

The rest is mostly logging, counting, checking and raising, which may differ between two attempts at one run.
"""

import ast
from copy import copy
from dataclasses import dataclass, field

from framework.trainers.functions import libraries, paths
from framework.trainers.functions.scope import Scope
from framework.trainers.functions.source import Definition

_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
_JUMPS = ast.Return | ast.Break | ast.Continue | ast.Yield | ast.YieldFrom
_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


@dataclass
class Slice:
    """A function's statements, divided into those that lead to its result and the rest."""

    kept: list[ast.AST] = field(default_factory=list)
    left_out: list[ast.AST] = field(default_factory=list)
    """All other code: simple statements, and compound ones without their blocks."""


def result_slice(definition: Definition, scope: Scope) -> Slice:
    """Slice a function, repeating until the kept statements need nothing more.

    Of a value from outside the call, only the parts that are read count.
    """
    if isinstance(definition, ast.Lambda):
        return Slice([ast.Return(definition.body)])
    needed: set[paths.Path] = set()
    while True:
        cutter = _Cutter(scope, needed)
        kept = cutter.kept(list(definition.body))
        read = {path if path[0] in scope else path[:1] for statement in kept for path in paths.read_by(statement)}
        if read <= needed:
            return Slice(kept, cutter.left_out)
        needed |= read


class _Cutter:
    """One pass over a function, which keeps the statements that jump or that change a needed value."""

    def __init__(self, scope: Scope, needed: set[paths.Path]) -> None:
        self._scope = scope
        self._needed = needed
        self.left_out: list[ast.AST] = []

    def kept(self, statements: list[ast.AST]) -> list[ast.AST]:
        kept: list[ast.AST] = []
        for number, statement in enumerate(statements, 1):
            if isinstance(statement, ast.If) and (ways := self._guard_branches(statement, statements[number:])):
                self.left_out += [statement.test, *self.kept(ways[1])]
                return kept + self.kept(ways[0])
            blocks = [] if isinstance(statement, _DEFINITIONS) else [b for b in _BLOCKS if hasattr(statement, b)]
            head = copy(statement)
            statement = copy(statement)
            for name in blocks:
                setattr(head, name, [])
                setattr(statement, name, self.kept(getattr(statement, name)))
            if self._matters(head) or any(getattr(statement, name) for name in blocks):
                kept.append(statement)
            else:
                self.left_out.append(head)
        return kept

    def _matters(self, statement: ast.AST) -> bool:
        if isinstance(statement, _DEFINITIONS):
            return paths.overlaps((statement.name,), self._needed)
        if isinstance(statement, ast.match_case):  # even an empty one keeps those after it from running
            return True
        changed = paths.changed_by(statement)
        if (owner := paths.called_for_effect(statement)) and owner[0] not in self._scope:  # `self.log()` is left out
            changed.add(owner)
        return any(isinstance(node, _JUMPS) for node in ast.walk(statement)) or any(map(self._is_needed, changed))

    def _is_needed(self, changed: paths.Path) -> bool:
        """Whether the result needs a value that a statement changes.

        Handing on an object from outside the call does not show a need for each of its fields, such as a timer.
        """
        if changed[0] not in self._scope:  # a local counts as a whole
            length = 1
        elif changed[-1] is paths.ANY:
            length = len(changed) - 1
        else:
            length = len(changed)
        return paths.overlaps(changed, (path for path in self._needed if len(path) >= length))

    def _guard_branches(self, choice: ast.If, after: list[ast.AST]) -> tuple[list[ast.AST], list[ast.AST]] | None:
        """The branch that gives a result and the one that fails, if the condition decides only between those."""
        body: list[ast.AST] = list(choice.body)
        other: list[ast.AST] = list(choice.orelse)
        if self._fails(body):
            return [*other, *after], body
        if self._fails(other):
            return [*body, *after], other
        if isinstance(body[-1], ast.Return) and self._fails([*other, *after]):
            return body, [*other, *after]
        return None

    def _fails(self, block: list[ast.AST]) -> bool:
        """Whether a block can only end by raising or exiting."""
        if any(isinstance(node, _JUMPS) for statement in block for node in ast.walk(statement)):
            return False
        match block:
            case [*_, ast.Expr(ast.Call(function))]:
                return libraries.exits(self._scope.library_name(function))
        return bool(block) and isinstance(block[-1], ast.Raise)
