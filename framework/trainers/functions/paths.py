"""Which values a piece of code reads and changes, each as the path that leads to it from a name."""

import ast
from collections.abc import Iterable, Iterator

Path = tuple[object, ...]
"""`a.b["c"]` is `("a", "b", "c")`. A path ends with `ANY` at the first key that is computed."""

ANY = ...

_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_COMPREHENSIONS = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def path_of(node: ast.AST) -> Path:
    """The path that an expression spells. It is empty unless the expression begins with a name."""
    keys: list[object] = []
    while isinstance(node, ast.Attribute | ast.Subscript):
        if isinstance(node, ast.Attribute):
            keys = [node.attr, *keys]
        else:
            keys = [node.slice.value, *keys] if isinstance(node.slice, ast.Constant) else [ANY]
        node = node.value
    return (node.id, *keys) if isinstance(node, ast.Name) else ()


def label_of(path: Path) -> str:
    """A path as dotted text, for messages."""
    return ".".join(str(key) for key in path if key is not ANY)


def overlaps(path: Path, others: Iterable[Path]) -> bool:
    """Whether one of the others lies inside this path's value, or holds it."""
    return any(all(a == b or ANY in (a, b) for a, b in zip(path, other, strict=False)) for other in others)


def read_by(node: ast.AST, bound: frozenset[str] = frozenset()) -> Iterator[Path]:
    """The paths that a piece of code reads. `bound` are the names that an inner scope has made its own."""
    outside: list[ast.AST] = []
    inside: list[ast.AST]
    match node:
        case ast.Call(ast.Attribute(owner, "get"), [key, *defaults], []):
            inside = [ast.Subscript(owner, key), *defaults]
        case _ if path := path_of(node):
            if path[0] not in bound:
                yield path
            inside = list(_keys_in(node))
        case ast.AnnAssign(target, _, value):
            inside = [target, value] if value else []
        case _ if isinstance(node, _FUNCTIONS):
            defaults = [*node.args.defaults, *filter(None, node.args.kw_defaults)]
            outside = [*defaults, *getattr(node, "decorator_list", ())]
            inside = list(node.body) if isinstance(node.body, list) else [node.body]
        case _:
            outside = [node.generators[0].iter] if isinstance(node, _COMPREHENSIONS) else []
            inside = list(ast.iter_child_nodes(node))
    for child in outside:
        yield from read_by(child, bound)
    for child in inside:
        yield from read_by(child, bound | locals_of(node))


def changed_by(statement: ast.AST) -> set[Path]:
    """What a statement assigns to, or passes as `out`."""
    nodes = list(ast.walk(statement))
    targets = [node for node in nodes if is_target(node)]
    targets += [node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "out"]
    return set(filter(None, map(path_of, targets))) | {(name,) for name in names_set_by(statement)}


def called_for_effect(statement: ast.AST) -> Path:
    """The path of the object whose method a statement calls, if that call is all the statement does."""
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(owner))):
            return path_of(owner)
    return ()


def is_target(node: ast.AST) -> bool:
    """Whether the node is assigned to or deleted."""
    return isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)


def locals_of(node: ast.AST) -> set[str]:
    """The names that a function or a comprehension has for itself. Code objects differ in this between versions."""
    if isinstance(node, _COMPREHENSIONS):
        return {name for generator in node.generators for name in names_set_by(generator.target)}
    if not isinstance(node, _FUNCTIONS):
        return set()
    body: list[ast.AST] = list(node.body) if isinstance(node.body, list) else [node.body]
    names = {each.arg for each in ast.iter_child_nodes(node.args) if isinstance(each, ast.arg)}
    shared = [each.names for each in ast.walk(node) if isinstance(each, ast.Global)]
    shared += [each.names for part in body for each in _in_same_scope(part) if isinstance(each, ast.Nonlocal)]
    return names | set[str]().union(*map(names_set_by, body)).difference(*shared)


def names_set_by(code: ast.AST) -> set[str]:
    """The names to which code gives a value in its own scope."""
    names = set()
    for node in _in_same_scope(code):
        if isinstance(node, ast.Name) and is_target(node):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif name := getattr(node, "name", None) or getattr(node, "rest", None):  # a definition, handler or pattern
            names.add(name)
    return names


def _in_same_scope(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(node, _FUNCTIONS | ast.ClassDef):
        for child in [node.iter, *node.ifs] if isinstance(node, ast.comprehension) else ast.iter_child_nodes(node):
            yield from _in_same_scope(child)


def _keys_in(node: ast.AST) -> Iterator[ast.AST]:
    """The expressions in square brackets along a path."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        if isinstance(node, ast.Subscript):
            yield node.slice
        node = node.value
