"""A storage in which a test can watch, delay or break any single operation."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, cast

from framework.storage import Storage, Store
from framework.storage.backends.base import Backend


@dataclass(frozen=True)
class Operation:
    """One call to the storage, which has not been made yet."""

    number: int
    """Its position among all calls to this storage, from 0."""
    name: str
    """The backend's method: `put`, `create`, `get`, `download`, `size`, `tag`, `files`, `folders`, `delete`,
    `sweep` or `remove_empty_folders`.

    With `trying_once`, an attempt gets the connection for its heartbeat. The beats themselves are no operations.
    """
    arguments: tuple[Any, ...]
    """The call's arguments. The path, or for `delete` the paths, comes first."""
    perform: Callable[[], Any]
    """Makes the call, and returns its result."""


class FaultyStorage(Storage):
    """Hands each operation to `rule`, which returns `operation.perform()`, or waits, or raises StorageError."""

    def __init__(self, url: str, rule: Callable[[Operation], Any], options: dict[str, Any] | None = None) -> None:
        super().__init__(url, options)
        self._rule = rule
        self._numbers = count()

    @property
    def root(self) -> Store:
        root = super().open(self._url)
        return replace(root, backend=cast(Backend, _Intercepted(root.backend, self._intercept)))

    def open(self, url: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> Store:
        """As `Storage.open`. URLs outside the storage, such as the input's, are left alone."""
        place = super().open(url, options)
        root = self.root
        return replace(place, backend=root.backend) if f"{place.url}/".startswith(f"{root.url}/") else place

    def _intercept(self, name: str, arguments: tuple[Any, ...], perform: Callable[[], Any]) -> Any:
        return self._rule(Operation(next(self._numbers), name, arguments, perform))


@dataclass(frozen=True)
class _Intercepted:
    """A backend whose every method goes through `intercept`."""

    backend: Backend
    intercept: Callable[[str, tuple[Any, ...], Callable[[], Any]], Any]

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *arguments: self.intercept(name, arguments, lambda: getattr(self.backend, name)(*arguments))
