"""Repeats a piece of work beside the server."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def repeated(work: Callable[[], None], seconds: float, wake: threading.Event | None = None) -> Iterator[None]:
    """Within this block, a thread calls `work` after each pause of `seconds`, which setting `wake` cuts short.

    The work must handle its own errors. Its last call is not waited for, since that may hang on a dead store.
    """
    wake = wake or threading.Event()
    has_ended = threading.Event()

    def repeat() -> None:
        while True:
            wake.wait(seconds)
            wake.clear()
            if has_ended.is_set():
                return
            work()

    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        has_ended.set()
        wake.set()
