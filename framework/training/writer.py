"""One background thread that does an attempt's writes in order."""

import queue
import threading
from collections.abc import Callable

_MOST_WAITING = 16


class Writer:
    """A queue of writes with its thread.

    After a failure, the work behind it is dropped, and the next call on the training thread raises the error.
    """

    def __init__(self) -> None:
        self._waiting: queue.Queue[Callable[[], object] | None] = queue.Queue(_MOST_WAITING)
        self._error: BaseException | None = None
        self._closed = False
        self.failures: list[BaseException] = []
        """The errors raised so far. Whoever got one may have caught it, but the work is lost all the same."""
        threading.Thread(target=self._work, name="framework-writer", daemon=True).start()

    @property
    def is_busy(self) -> bool:
        return self._waiting.unfinished_tasks > 0

    def submit(self, work: Callable[[], object]) -> None:
        """Queue work, and wait only if the queue is full."""
        self.check()
        self._waiting.put(work)

    def check(self) -> None:
        """Raise the error of a failed write, if there is one."""
        if self._error:
            self.drain()

    def drain(self) -> None:
        """Wait until all queued work is done, and raise its error if it failed."""
        self._waiting.join()
        error, self._error = self._error, None
        if error:
            self.failures.append(error)
            raise error

    def close(self) -> None:
        """Drop what is still waiting, without blocking. The thread ends by itself."""
        self._closed = True
        if not self._waiting.full():
            self._waiting.put(None)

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
