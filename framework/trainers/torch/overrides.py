"""Changes a library's object for a while, where it offers no hook."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def overridden(owner: Any, **attributes: Any) -> Iterator[None]:
    """Give an object other attributes or methods until the block ends, and leave no trace on it."""
    own = vars(owner)
    earlier = {name: own[name] for name in attributes if name in own}
    own.update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            own.pop(name, None)
        own.update(earlier)
