"""The calls that a function makes, with those of their arguments that are known beforehand.

In `helper(scores, settings)`, only the settings that the helper's result reads should count.
"""

import ast
from collections.abc import Iterator

from framework.trainers.functions.effects import Changes
from framework.trainers.functions.scope import ABSENT, FREE, Arguments, Computed, Found, Scope
from framework.trainers.functions.source import Definition


def take_out(statements: list[ast.AST], scope: Scope, changes: Changes) -> Iterator[tuple[object, str, Arguments]]:
    """Remove the known calls from the statements, and yield each one's function, name and known arguments.

    Placeholders are left in the statements, which are changed in place.
    """

    def known(node: ast.AST) -> Found | None:
        """What an expression stands for, if it is the same at every call."""
        found = scope.find(node)
        if not found or found.rest or found.value is ABSENT or isinstance(found.value, Computed):
            return None
        return None if changes.replace(found) else found

    def unpacked(node: ast.AST, kind: type) -> Found | None:
        """The known tuple or dict behind a `*` or `**` argument."""
        found = known(node)
        return found if found and type(found.value) is kind and not changes.reach_into(found.value) else None

    for call in [node for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Call)]:
        function = known(call.func)
        if not function or not callable(function.value) or scope.library_name(call.func):
            continue
        positional = list[object]()
        named = dict[str, object]()
        for number, argument in enumerate(call.args):
            if isinstance(argument, ast.Starred):
                if found := unpacked(argument.value, tuple):
                    positional += found.value
                    call.args[number] = ast.Starred(_blank())
                break  # more may be unpacked than is known, so the later ones have no known position
            found = known(argument)
            positional.append(found.value if found else FREE)
            call.args[number] = _blank() if found else argument
        for keyword in call.keywords:
            found = known(keyword.value) if keyword.arg else unpacked(keyword.value, dict)
            if found:
                named |= {keyword.arg: found.value} if keyword.arg else found.value
                keyword.value = _blank()
            elif keyword.arg:
                named[keyword.arg] = FREE
        call.func = _blank()
        yield function.value, function.label, Arguments(tuple(positional), named)


def passes_on_to(wrapped: object, definition: Definition, statements: list[ast.AST], scope: Scope) -> bool:
    """Whether all that a wrapper does for its result is to call the wrapped function with its own arguments."""
    match statements:
        case [ast.Return(ast.Call() as call)]:
            pass
        case [ast.Assign([ast.Name(result)], ast.Call() as call), ast.Return(ast.Name(returned))] if result == returned:
            pass
        case _:
            return False
    given = ", ".join(map(ast.unparse, [*call.args, *call.keywords]))
    own = definition.args
    names = [each.arg for each in (*own.posonlyargs, *own.args)]
    names += [stars + each.arg for stars, each in (("*", own.vararg), ("**", own.kwarg)) if each]
    if given != ", ".join(names) or own.defaults or own.kwonlyargs:
        return False
    found = scope.find(call.func)
    return found is not None and not found.rest and found.value is wrapped


def _blank() -> ast.expr:
    return ast.Constant(...)
