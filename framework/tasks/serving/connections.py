"""New connections for a server, which outlives any outage of its store."""

from copy import copy

from framework.storage import Storage


def renewed(storage: Storage, retry_seconds: float | None = None) -> Storage:
    """The storage with connections of its own, which try for at most `retry_seconds`.

    A connection that has given up fails all further requests at once, as suits a run that is closing.
    """
    fresh = copy(storage)
    fresh.retry_seconds = min(storage.retry_seconds, retry_seconds or storage.retry_seconds)
    return fresh
