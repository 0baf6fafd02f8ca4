"""Turns SIGINT and SIGTERM into `Interrupted`: at once by default, or at a safe point while there is work to save."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from framework.errors import Interrupted

_received: list[int] = []


def received() -> Interrupted | None:
    """The first signal, if one has come. It stays until the outermost `immediate` or `deferred` ends."""
    return Interrupted(_received[0]) if _received else None


@contextmanager
def immediate() -> Iterator[None]:
    with _handled(raises=lambda number: True):
        yield


@contextmanager
def deferred() -> Iterator[None]:
    """The work polls `received`. A second Ctrl-C does not wait; schedulers repeat SIGTERM, so that one does."""
    with _handled(raises=lambda number: number == signal.SIGINT and len(_received) > 1):
        yield


@contextmanager
def _handled(raises: Callable[[int], bool]) -> Iterator[None]:
    def handle(number: int, frame: FrameType | None) -> None:
        _received.append(number)
        if raises(number):
            raise Interrupted(number)

    # Python lets only the main thread set handlers.
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
            if getattr(earlier, "__module__", None) != __name__:
                _received.clear()
