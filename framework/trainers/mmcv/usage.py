"""Reads from an object's code which attributes it uses while training runs, without running it."""

import dis
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from types import CodeType

_ENTRIES = frozenset({"__call__", "__getitem__", "__iter__", "__len__", "forward", "train_step", "val_step"})


@dataclass(frozen=True)
class Usage:
    """The names of the attributes that training reads and assigns, starting from methods such as `forward`."""

    read: frozenset[str] = _ENTRIES
    assigned: frozenset[str] = frozenset()

    def with_code_of(self, kind: type) -> "Usage":
        """This usage, extended by the methods of a class that it reaches.

        Names are not told apart by whose they are.
        """
        return _extended(self, kind)

    def is_setting(self, name: str) -> bool:
        """Whether training reads a field and never assigns it.

        A field that the code also assigns is its state, such as a counter or a file that it opens late.
        """
        return name in self.read and name not in self.assigned


@cache
def _extended(usage: Usage, kind: type) -> Usage:
    read = set(usage.read)
    assigned = set()
    pending = list(usage.read)
    while pending:
        name = pending.pop()
        for step in (step for base in kind.__mro__ for step in _steps(vars(base).get(name))):
            if step.opname == "STORE_ATTR":
                assigned.add(step.argval)
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR") and step.argval not in read:
                read.add(step.argval)
                pending.append(step.argval)
    return Usage(frozenset(read), frozenset(assigned))


def _steps(member: object) -> Iterator[dis.Instruction]:
    """The instructions of a method or property, with those of the functions inside it."""
    if isinstance(member, property):
        member = member.fget
    is_decorated = isinstance(member, classmethod | staticmethod) or "__wrapped__" in getattr(member, "__dict__", ())
    if inspect.isfunction(member) or is_decorated:
        member = getattr(inspect.unwrap(member), "__code__", None)  # type: ignore[arg-type]
    if isinstance(member, CodeType):
        yield from dis.get_instructions(member)
        for constant in member.co_consts:
            yield from _steps(constant)
