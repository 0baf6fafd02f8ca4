"""Watches a folder for file events, which only hint at the files to look at."""

import logging
import os
from collections.abc import Callable
from pathlib import Path

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

log = logging.getLogger(__name__)

_WRITES: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileClosedEvent,
    events.FileMovedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
    events.DirDeletedEvent,
]


class Events(events.FileSystemEventHandler):
    """A watch on one folder. It calls `hint` with the name of a changed file, and whether its writer is done."""

    def __init__(self, folder: Path, hint: Callable[[str, bool], None]) -> None:
        self._folder = folder
        self._hint = hint
        self._observer: BaseObserver | None = None
        self._inode: int | None = None
        self.is_blind = False
        """Whether the system has refused to send events."""

    def keep_watching(self) -> bool:
        """Start watching, or start again if the folder was replaced. Returns whether events may have been missed."""
        try:
            inode = self._folder.stat().st_ino
        except OSError:
            self._inode = None
            return False
        is_alive = self._observer and all(emitter.is_alive() for emitter in self._observer.emitters)
        if self.is_blind or (inode == self._inode and is_alive):
            return False
        self.stop()
        observer = Observer()
        try:
            observer.schedule(self, str(self._folder), recursive=True, event_filter=_WRITES)
            observer.start()
            self._observer = observer
            self._inode = inode
        except FileNotFoundError:
            pass
        except OSError as error:
            log.warning("Cannot watch %s (%s), so it is scanned more often.", self._folder, error)
            self.is_blind = True
        return True

    def stop(self) -> None:
        if self._observer:
            self._observer.stop()
            self._observer.join()
            self._observer = None

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        path = os.fsdecode(event.dest_path or event.src_path)
        prefix = f"{self._folder}{os.sep}"
        if not event.is_directory and path.startswith(prefix):
            self._hint(path.removeprefix(prefix).replace(os.sep, "/"), event.event_type != "modified")
        elif event.event_type == "deleted" and path == str(self._folder):
            self._inode = None  # a new folder may get the same number
