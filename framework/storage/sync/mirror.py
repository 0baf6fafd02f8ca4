"""Decides when each file is sent, and sends many at once."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from framework.core.errors import FrameworkError, StorageError, TakenOverError
from framework.storage import Store
from framework.storage.sync.folder import Folder, Stamp
from framework.storage.sync.uploader import LARGEST_IN_MEMORY, Capture, Uploader

log = logging.getLogger(__name__)

RESCAN_SECONDS = 5.0
_SMALL_AT_ONCE = 60
_LARGE_AT_ONCE = 2
_MOST_OPEN = 200
_MERGE_SECONDS = 0.2
_IDLE_SECONDS = 0.5
_IDLE_PER_SCAN = 100  # a large folder is scanned less often, so that scans take at most 1% of a core
_OPEN_FILE_BYTES_PER_SECOND = 20_000
_LONGEST_DELAY = 60.0
_FINAL_PASSES = 5


class Mirror:
    """Keeps a store up to date with a local folder, on background threads.

    Local files are only read, and deleting one does not delete its copy. `fence` is called before files are sent, and
    raises if this process may no longer write to the destination.
    """

    def __init__(self, folder: Folder, destination: Store, fence: Callable[[], None] = lambda: None) -> None:
        self._folder = folder
        self._fence = fence
        self.uploader = Uploader(destination)
        self._small_pool = ThreadPoolExecutor(_SMALL_AT_ONCE)
        self._large_pool = ThreadPoolExecutor(_LARGE_AT_ONCE)
        self._changed = threading.Condition()
        self._due: dict[str, float] = {}  # when each changed file is to be sent
        self._busy: set[str] = set()  # the files that are being sent
        self._unsettled: set[str] = set()  # the files that changed while they were sent
        self._failures: dict[str, str] = {}
        self._held: dict[str, Capture] = {}  # files that failed stay open, in case they are deleted meanwhile
        self._scan_at = 0.0
        self._is_stopping = False
        self._thread: threading.Thread | None = None

    def start(self, watch: bool, every_seconds: float | None) -> None:
        """Begin to sync in the background: on file events if `watch` is set, and by a scan each `every_seconds`.

        Without either, files are sent only after `request_scan`.
        """
        self._scan_at = 0.0 if watch or every_seconds else float("inf")
        self._thread = threading.Thread(target=self._sync_until_stopped, args=(watch, every_seconds), daemon=True)
        self._thread.start()

    def request_scan(self) -> None:
        """Have the folder scanned soon. It does not wait."""
        with self._changed:
            self._scan_at = 0.0
            self._changed.notify_all()

    def drain(self) -> None:
        """Stop, and compare every file by its content. Raises a StorageError that names what could not be stored."""
        try:
            self._stop()
            self._fence()
            found = self._folder.scan()
            names = set(found)
            self._failures = {name: reason for name, reason in self._failures.items() if name not in names}
            names |= self._held.keys()
            if not self._folder.path.is_dir() and not self.uploader.sent:
                log.warning("There is no folder %s, so nothing was synced from it.", self._folder.path)
            for _ in range(_FINAL_PASSES):
                self._unsettled.clear()
                for name in sorted(names):
                    self._dispatch(name)
                self._wait_for(lambda: not self._busy)
                earlier = found
                found = self._folder.scan()
                changing = {name for name, stamp in found.items() if earlier.get(name) != stamp}
                names = (changing | self._unsettled) - self._failures.keys()
                if not names:
                    break
        finally:
            for pool in (self._small_pool, self._large_pool):
                # Idle threads end at once. Uploads are still under way only after an interruption, which must not wait.
                pool.shutdown(wait=not self._busy, cancel_futures=True)
            while self._held:
                self._held.popitem()[1].file.close()
        # A log that is still growing was stored whole, up to some line. A file that is rewritten all the time was not.
        torn = dict.fromkeys(self._unsettled, "it keeps changing")
        if failures := {**torn, **self._folder.unreadable, **self._failures}:
            raise StorageError(_failure_message(failures, self.uploader.destination))

    def _stop(self) -> None:
        with self._changed:
            self._is_stopping = True
            self._changed.notify_all()
        if self._thread:
            self._thread.join()
        self._wait_for(lambda: not self._busy)

    def _sync_until_stopped(self, watch: bool, every_seconds: float | None) -> None:
        from framework.storage.sync.events import Events

        events = Events(self._folder.path, self._hint)
        try:
            while not self._is_stopping:
                if (watch and events.keep_watching()) or time.monotonic() >= self._scan_at:
                    self._scan(1.0 if events.is_blind else every_seconds, is_watching=watch)
                elif watch:
                    self._hint_changed(self._folder.scan_extra())
                self._send_due()
        finally:
            events.stop()

    def _scan(self, interval: float | None, is_watching: bool) -> None:
        """Queue every changed file, and schedule the next scan."""
        self._scan_at = float("inf")
        started = time.thread_time()
        self._hint_changed(self._folder.scan(), is_done=not is_watching)
        if interval:
            cost = (time.thread_time() - started) * _IDLE_PER_SCAN if is_watching else 0
            with self._changed:
                self._scan_at = min(self._scan_at, time.monotonic() + max(interval, cost))

    def _hint_changed(self, stamps: Mapping[str, Stamp], is_done: bool = False) -> None:
        for name, stamp in stamps.items():
            sent = self.uploader.sent.get(name)
            if not sent or sent.stamp != stamp:
                self._hint(name, is_done)

    def _hint(self, name: str, is_done: bool) -> None:
        """Queue a file that may have changed. `is_done` says that its writer has finished.

        Hints that come in quick succession make one upload. An open log is sent less often as it grows.
        """
        sent = None if is_done else self.uploader.sent.get(name)
        not_before = sent.time + min(sent.stamp.size / _OPEN_FILE_BYTES_PER_SECOND, _LONGEST_DELAY) if sent else 0
        with self._changed:
            due = max(time.monotonic() + _MERGE_SECONDS, not_before)
            if due < self._due.get(name, float("inf")):
                self._due[name] = due
                if len(self._due) == 1 or is_done:
                    self._changed.notify_all()

    def _send_due(self) -> None:
        """Dispatch the queued files whose time has come. If there are none, wait a little."""
        with self._changed:
            now = time.monotonic()
            waiting = {name: due for name, due in self._due.items() if name not in self._busy}
            names = [name for name, due in waiting.items() if due <= now]
            if not names:
                if not self._is_stopping:
                    self._changed.wait(min(now + _IDLE_SECONDS, self._scan_at, *waiting.values()) - now)
                return
            for name in names:
                del self._due[name]
        fence = _Once(self._fence)
        for name in names:
            self._dispatch(name, fence)

    def _dispatch(self, name: str, fence: Callable[[], None] | None = None) -> None:
        """Open a file and hand it to an upload thread."""
        self._wait_for(lambda: len(self._busy) < _MOST_OPEN)
        try:
            capture = Capture.of(self._folder.locate(name))
        except OSError as error:
            self._note(name, error)
            return
        held = self._held.pop(name, None)
        if held and capture:
            held.file.close()
        capture = capture or held
        if capture:
            with self._changed:
                pool = self._large_pool if capture.stamp().size > LARGEST_IN_MEMORY else self._small_pool
                self._busy.add(name)
                pool.submit(self._send, name, capture, fence)

    def _send(self, name: str, capture: Capture, fence: Callable[[], None] | None) -> None:
        """Send one file, on an upload thread. A failure is recorded, not raised."""
        try:
            if fence:
                fence()
            if not self.uploader.send(name, capture):
                self._unsettled.add(name)
                self._hint(name, is_done=True)
            self._failures.pop(name, None)
        except Exception as error:
            self._note(name, error)
            if len(self._held) < _MOST_OPEN:
                self._held[name] = capture
        finally:
            if name not in self._held:
                capture.file.close()
            with self._changed:
                self._busy.remove(name)
                self._changed.notify_all()

    def _note(self, name: str, error: Exception) -> None:
        """Record why a file could not be sent. Only the first of several failures is logged."""
        reason = "its name is not valid text" if isinstance(error, UnicodeError) else str(error)
        if not self._is_stopping and not self._failures and not isinstance(error, TakenOverError):
            log.warning("%s is not synced yet, and is tried again later: %s", name, reason)
        self._failures[name] = reason

    def _wait_for(self, condition: Callable[[], Any]) -> None:
        with self._changed:
            self._changed.wait_for(condition)


class _Once:
    """Checks a fence once for a whole batch of uploads, and gives each of them the same outcome."""

    def __init__(self, fence: Callable[[], None]) -> None:
        self._fence: Callable[[], None] | None = fence
        self._lock = threading.Lock()
        self._error: FrameworkError | None = None

    def __call__(self) -> None:
        with self._lock:
            fence, self._fence = self._fence, None
            try:
                if fence:
                    fence()
            except FrameworkError as error:
                self._error = error
        if self._error:
            raise self._error


def _failure_message(failures: Mapping[str, str], destination: Store) -> str:
    names = sorted(failures)
    listed = ", ".join(map(repr, names[:10]))
    if len(names) > 10:
        listed += f" and {len(names) - 10} more"
    return f"Could not sync {listed} to {destination.url}. The local files remain. The first: {failures[names[0]]}"
