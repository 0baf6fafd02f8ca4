"""Observes which files and folders a user's code reads, since a setting's name does not say whether it is an input."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

_CODE = (".py", ".pyc", ".so")
_SYSTEM = tuple(
    f"{os.path.realpath(folder)}/"
    for folder in (sys.prefix, sys.base_prefix, "/proc", "/sys", "/etc", "/usr/lib", "/usr/share")
)

_observers: list[set[Path]] = []


@contextmanager
def observed(reads: set[Path]) -> Iterator[None]:
    """Add to `reads` what Python opens for reading or lists, apart from code. What C libraries open is not seen."""
    _install()
    _observers.append(reads)
    try:
        yield
    finally:
        _observers.pop()


@cache
def _install() -> None:
    sys.addaudithook(_note)  # it cannot be removed, so there is one for the whole process


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    """The audit hook, which adds each path that is read to the innermost observer."""
    if not _observers or event not in ("open", "os.listdir", "os.scandir"):
        return
    if not isinstance(arguments[0], str | bytes | os.PathLike):
        return
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    is_import = sys._getframe(1).f_code.co_filename.startswith("<frozen importlib")
    path = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100
    if not (is_write or is_import or path.endswith(_CODE) or path.startswith(_SYSTEM)):
        _observers[-1].add(Path(path))
