"""One background thread that does an attempt's writes in order."""

import queue
import threading
from collections.abc import Callable

_MOST_WAITING = 16

# Training pushes a storage client's code out of the processor's caches. In a burst, requests cost about half as much.
_BURST = 10
_LONGEST_WAIT_FOR_BURST = 0.3


class Writer:
    """A queue of writes with its thread.

    After a failure, the work behind it is dropped, and the next call on the training thread raises the error.
    """

    def __init__(self) -> None:
        self._waiting: queue.Queue[Callable[[], object] | None] = queue.Queue(_MOST_WAITING)
        self._error: BaseException | None = None
        self._closed = False
        self._is_due = threading.Event()
        """Set when the queued work must not wait for more."""
        self.failures: list[BaseException] = []
        """The errors raised so far. Whoever got one may have caught it, but the work is lost all the same."""
        self._thread = threading.Thread(target=self._work, name="framework-writer", daemon=True)
        self._thread.start()

    @property
    def is_busy(self) -> bool:
        return self._waiting.unfinished_tasks > 0

    def submit(self, work: Callable[[], object], *, in_burst: bool = False) -> None:
        """Queue work, and wait only if the queue is full. With `in_burst` the work waits a moment for more to come."""
        self.check()
        if in_burst and not self.is_busy:
            self._is_due.clear()
            self._waiting.put(lambda: self._is_due.wait(_LONGEST_WAIT_FOR_BURST))
        self._waiting.put(work)
        if not in_burst or self._waiting.qsize() >= _BURST:
            self._is_due.set()

    def check(self) -> None:
        """Raise the error of a failed write, if there is one."""
        if self._error:
            self.drain()

    def drain(self) -> None:
        """Wait until all queued work is done, and raise its error if it failed."""
        self._is_due.set()
        self._waiting.join()
        error, self._error = self._error, None
        if error:
            self.failures.append(error)
            raise error

    def close(self) -> None:
        """Drop what is still waiting, and end the thread. A write that is under way is not waited for."""
        was_busy = self.is_busy
        self._closed = True
        self._is_due.set()
        if not self._waiting.full():
            self._waiting.put(None)
        if not was_busy:
            self._thread.join()

    def _work(self) -> None:
        while work := self._waiting.get():
            try:
                if not (self._error or self._closed):
                    work()
            except BaseException as error:
                self._error = error
            del work  # a snapshot's memory is free before anyone is told that the queue is idle
            self._waiting.task_done()
            if self._closed:
                return
