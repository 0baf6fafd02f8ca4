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
_SMALL_AT_ONCE, _LARGE_AT_ONCE, _MOST_OPEN = 60, 2, 200
_MERGE_SECONDS, _IDLE_SECONDS = 0.2, 0.5
_IDLE_PER_SCAN = 100  # a large folder is scanned less often, so that scans take at most 1% of a core
_OPEN_FILE_BYTES_PER_SECOND, _LONGEST_DELAY = 20_000, 60.0
_FINAL_PASSES = 5


class Mirror:
    """Local files are only read. Deletions do not spread."""

    def __init__(self, folder: Folder, destination: Store, fence: Callable[[], None] = lambda: None) -> None:
        self._folder, self._fence, self.uploader = folder, fence, Uploader(destination)
        self._pools = ThreadPoolExecutor(_SMALL_AT_ONCE), ThreadPoolExecutor(_LARGE_AT_ONCE)
        self._changed = threading.Condition()
        self._due: dict[str, float] = {}
        self._busy: set[str] = set()
        self._unsettled: set[str] = set()
        self._failures: dict[str, str] = {}
        self._held: dict[str, Capture] = {}  # files that failed stay open, in case they are deleted meanwhile
        self._scan_at, self._is_stopping = 0.0, False
        self._thread: threading.Thread | None = None

    def start(self, watch: bool, every_seconds: float | None) -> None:
        """Without either, files are sent only after `request_scan`."""
        self._scan_at = 0.0 if watch or every_seconds else float("inf")
        self._thread = threading.Thread(target=self._sync_until_stopped, args=(watch, every_seconds), daemon=True)
        self._thread.start()

    def request_scan(self) -> None:
        with self._changed:
            self._scan_at = 0.0
            self._changed.notify_all()

    def drain(self) -> None:
        """Stop, and compare every file by its content. Raises a StorageError that names what could not be stored."""
        try:
            self._stop()
            self._fence()
            names = set(found := self._folder.scan())
            self._failures = {name: reason for name, reason in self._failures.items() if name not in names}
            names |= self._held.keys()
            if not self._folder.path.is_dir() and not self.uploader.sent:
                log.warning("There is no folder %s, so nothing was synced from it.", self._folder.path)
            for _ in range(_FINAL_PASSES):
                self._unsettled.clear()
                for name in sorted(names):
                    self._dispatch(name)
                self._wait_for(lambda: not self._busy)
                stamps, found = found, self._folder.scan()
                moving = {name for name, stamp in found.items() if stamps.get(name) != stamp}
                if not (names := (moving | self._unsettled) - self._failures.keys()):
                    break
        finally:
            for pool in self._pools:
                pool.shutdown(wait=False, cancel_futures=True)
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
        self._scan_at, started = float("inf"), time.thread_time()
        self._hint_changed(self._folder.scan(), is_done=not is_watching)
        if interval:
            cost = (time.thread_time() - started) * _IDLE_PER_SCAN if is_watching else 0
            with self._changed:
                self._scan_at = min(self._scan_at, time.monotonic() + max(interval, cost))

    def _hint_changed(self, stamps: Mapping[str, Stamp], is_done: bool = False) -> None:
        for name, stamp in stamps.items():
            if not (sent := self.uploader.sent.get(name)) or sent.stamp != stamp:
                self._hint(name, is_done)

    def _hint(self, name: str, is_done: bool) -> None:
        """Hints that come in quick succession make one upload. An open log is sent less often as it grows."""
        sent = None if is_done else self.uploader.sent.get(name)
        rested = sent.time + min(sent.stamp.size / _OPEN_FILE_BYTES_PER_SECOND, _LONGEST_DELAY) if sent else 0
        with self._changed:
            if (due := max(time.monotonic() + _MERGE_SECONDS, rested)) < self._due.get(name, float("inf")):
                self._due[name] = due
                if len(self._due) == 1 or is_done:
                    self._changed.notify_all()

    def _send_due(self) -> None:
        with self._changed:
            now = time.monotonic()
            waiting = {name: due for name, due in self._due.items() if name not in self._busy}
            if not (names := [name for name, due in waiting.items() if due <= now]):
                if not self._is_stopping:
                    self._changed.wait(min(now + _IDLE_SECONDS, self._scan_at, *waiting.values()) - now)
                return
            for name in names:
                del self._due[name]
        fence = _Once(self._fence)
        for name in names:
            self._dispatch(name, fence)

    def _dispatch(self, name: str, fence: Callable[[], None] | None = None) -> None:
        self._wait_for(lambda: len(self._busy) < _MOST_OPEN)
        try:
            capture = Capture.of(self._folder.locate(name))
        except OSError as error:
            return self._note(name, error)
        if (held := self._held.pop(name, None)) and capture:
            held.file.close()
        if capture := capture or held:
            with self._changed:
                pool = self._pools[capture.stamp().size > LARGEST_IN_MEMORY]
                self._busy.add(name)
                pool.submit(self._send, name, capture, fence)
        return None

    def _send(self, name: str, capture: Capture, fence: Callable[[], None] | None) -> None:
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
        reason = "its name is not valid text" if isinstance(error, UnicodeError) else str(error)
        if not self._is_stopping and not self._failures and not isinstance(error, TakenOverError):
            log.warning("%s is not synced yet, and is tried again later: %s", name, reason)
        self._failures[name] = reason

    def _wait_for(self, condition: Callable[[], Any]) -> None:
        with self._changed:
            self._changed.wait_for(condition)


class _Once:
    """One fence serves a whole batch of uploads."""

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
    listed = ", ".join(map(repr, names[:10])) + (f" and {len(names) - 10} more" if len(names) > 10 else "")
    return f"Could not sync {listed} to {destination.url}. The local files remain. The first: {failures[names[0]]}"
