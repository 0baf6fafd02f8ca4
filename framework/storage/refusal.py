"""Tells a store that refuses a request from one that cannot be reached."""

from framework.core.errors import StorageError
from framework.storage.retry import TransientError


def is_refusal(error: StorageError) -> bool:
    """Whether the store answered and forbade the request, so that asking again would not help."""
    cause = error.__cause__
    if isinstance(cause, OSError):
        return isinstance(cause, PermissionError)
    return cause is not None and not isinstance(cause, TransientError)
