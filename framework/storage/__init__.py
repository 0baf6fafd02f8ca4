"""Reads and writes any fsspec URL, with deadlines, retries and literal names."""

from framework.storage.backends.base import Entry
from framework.storage.locations import Storage
from framework.storage.store import Store

__all__ = ["Entry", "Storage", "Store"]
