"""Cuts a function down to the statements on which its result depends.

What goes is logging, counting, checking and raising. Those may differ between two attempts at one run.
"""

import ast
from collections.abc import Mapping
from copy import copy
from inspect import ismodule

from framework.functions.paths import Path, changed_by, overlaps, read_by
from framework.functions.source import Definition

_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
_JUMPS = (ast.Return, ast.Break, ast.Continue)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def result_slice(definition: Definition, scope: Mapping[str, object]) -> list[ast.AST]:
    """`scope` holds what the function finds when it is called. Of such a value, only the parts that are read count."""
    if isinstance(definition, ast.Lambda):
        return [ast.Return(definition.body)]
    needed: set[Path] = set()
    while True:
        kept = _kept(list(definition.body), needed)
        paths = (path for statement in kept for path in read_by(statement))
        # A call through a module does not change the module.
        read = {path if path[0] in scope else path[:1] for path in paths if not ismodule(scope.get(str(path[0])))}
        if read <= needed:
            return kept
        needed |= read


def _kept(statements: list[ast.AST], needed: set[Path]) -> list[ast.AST]:
    kept = []
    for statement in statements:
        if isinstance(statement, _DEFINITIONS):
            matters = (statement.name,) in needed
        elif blocks := [name for name in _BLOCKS if hasattr(statement, name)]:
            statement = copy(statement)
            for name in blocks:
                setattr(statement, name, _kept(getattr(statement, name), needed))
            matters = any(getattr(statement, name) for name in blocks)
        else:
            matters = isinstance(statement, _JUMPS) or any(overlaps(path, needed) for path in changed_by(statement))
        if matters:
            kept.append(statement)
    return kept
