"""Lets a signal end the wait for work that cannot be interrupted itself, such as one long call into C.

Python runs signal handlers on the main thread alone, and only between two instructions.
"""

import threading
from collections.abc import Callable
from concurrent.futures import wait
from typing import TypeVar

from framework.core.background import in_background

T = TypeVar("T")

_SECONDS_BETWEEN_LOOKS = 0.1  # a signal that lands on another thread does not wake the main one

_under_way: set[object] = set()


def interruptible(work: Callable[[], T]) -> T:
    """Do the work on a thread of its own, and return its result or raise its error.

    If a signal raises meanwhile, the work is left running. So it must change nothing that the caller uses afterwards.
    """
    if threading.current_thread() is not threading.main_thread():
        return work()
    token = object()
    _under_way.add(token)  # first, since a signal may land while the thread starts
    outcome = in_background(work)
    outcome.add_done_callback(lambda _: _under_way.discard(token))
    while not outcome.done():
        wait([outcome], _SECONDS_BETWEEN_LOOKS)
    return outcome.result()


def is_work_left_running() -> bool:
    """Whether work that a signal has left behind is still going on."""
    return bool(_under_way)
