"""A view of a store that asks each question once, for one look at many records."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, cast

from framework.storage.backends.base import Backend
from framework.storage.store import Store

_READS = ("get", "size", "files", "folders")


def remembering(store: Store) -> Store:
    """The store, with the answers to its reads and listings kept. It misses later changes, so use it for one look."""
    if isinstance(store.backend, _Remembering):
        return store
    return replace(store, backend=cast(Backend, _Remembering(store.backend)))


class _Remembering:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._reads = {name: cache(getattr(backend, name)) for name in _READS}

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return self._reads.get(name) or getattr(self._backend, name)
