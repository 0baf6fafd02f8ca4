"""Finds a function's syntax tree. Bytecode would be at hand, but it differs between versions of Python."""

import ast
import linecache
import sys
from types import CodeType, FunctionType

Definition = ast.FunctionDef | ast.Lambda


def definition_of(function: FunctionType) -> Definition | None:
    """A function's syntax tree, newly parsed, so that the caller may change it.

    None if the source is gone, as for a function typed at a prompt.
    """
    code = function.__code__
    try:
        module = ast.parse(_source(function))
    except (SyntaxError, ValueError):
        return None
    found = [node for node in ast.walk(module) if isinstance(node, Definition) and _defines(node, code)]
    return found[-1] if found else None  # of nested lambdas, the innermost


def tree_as_json(node: object) -> object:
    """A tree as JSON values, without positions, annotations or whatever only some versions of Python add."""
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        return [tree_as_json(part) for part in node.values if not (isinstance(part, ast.Constant) and part.value == "")]
    if isinstance(node, ast.AST):
        fields = {name: value for name, value in ast.iter_fields(node) if name not in ("annotation", "returns", "ctx")}
        return [type(node).__name__, {name: tree_as_json(value) for name, value in fields.items() if value}]
    return [tree_as_json(item) for item in node] if isinstance(node, list) else node


def _source(function: FunctionType) -> str:
    file = function.__code__.co_filename
    if file == "<string>" and sys.argv[:1] == ["-c"]:  # the program is the argument before its own
        return sys.orig_argv[-len(sys.argv)]
    linecache.checkcache(file)
    return "".join(linecache.getlines(file, function.__globals__))


def _defines(node: Definition, code: CodeType) -> bool:
    """Whether the code object was compiled from this node."""
    if isinstance(node, ast.FunctionDef):
        first_line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
        return (node.name, first_line) == (code.co_name, code.co_firstlineno)
    if (code.co_name, code.co_firstlineno) != ("<lambda>", node.lineno):
        return False
    # One line may hold several lambdas. The right one's body spans the code's instructions.
    start = (node.body.lineno, node.body.col_offset)
    end = (node.body.end_lineno or 0, node.body.end_col_offset or 0)
    return all(
        start <= (line, column or 0) and (end_line or 0, end_column) <= end
        for line, end_line, column, end_column in code.co_positions()
        if line and end_column
    )
