"""Which values a piece of code reads and changes, each as the path that leads to it from a name."""

import ast
from collections.abc import Iterable, Iterator

Path = tuple[object, ...]
"""`a.b["c"]` is `("a", "b", "c")`."""


def overlaps(path: Path, others: Iterable[Path]) -> bool:
    """Whether one of the others lies inside this path's value, or holds it."""
    return any(path[: len(other)] == other[: len(path)] for other in others)


def read_by(node: ast.AST, bound: frozenset[str] = frozenset()) -> Iterator[Path]:
    """`bound` are the names that an inner scope has made its own."""
    match node:
        case ast.Call(ast.Attribute(owner, "get"), [ast.Constant() as key, *defaults]):
            children: Iterable[ast.AST] = [ast.Subscript(owner, key), *defaults]
        case _ if path := _path_of(node):
            if path[0] not in bound:
                yield path
            children = _keys_in(node)
        case _:
            bound, children = bound | _bound_by(node), ast.iter_child_nodes(node)
    for child in children:
        yield from read_by(child, bound)


def changed_by(statement: ast.AST) -> set[Path]:
    """What a statement assigns to, or calls a method of for its effect, or passes as `out`."""
    targets = [node for node in ast.walk(statement) if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)]
    if isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call):
        targets += [call.func.value] if isinstance(call.func, ast.Attribute) else []
        targets += [keyword.value for keyword in call.keywords if keyword.arg == "out"]
    return set(filter(None, map(_path_of, targets)))


def _path_of(node: ast.AST) -> Path:
    """Up to the first key that is computed. Empty unless the expression begins with a name."""
    keys: list[object] = []
    while isinstance(node, ast.Attribute | ast.Subscript):
        if isinstance(node, ast.Attribute):
            keys = [node.attr, *keys]
        else:
            keys = [node.slice.value, *keys] if isinstance(node.slice, ast.Constant) else []
        node = node.value
    return (node.id, *keys) if isinstance(node, ast.Name) else ()


def _keys_in(node: ast.AST) -> Iterator[ast.AST]:
    while isinstance(node, ast.Attribute | ast.Subscript):
        if isinstance(node, ast.Subscript):
            yield node.slice
        node = node.value


def _bound_by(node: ast.AST) -> set[str]:
    if not isinstance(node, ast.Lambda | ast.FunctionDef) and not hasattr(node, "generators"):
        return set()
    inside = list(ast.walk(node))
    arguments = {each.arg for each in inside if isinstance(each, ast.arg)}
    return arguments | {each.id for each in inside if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
