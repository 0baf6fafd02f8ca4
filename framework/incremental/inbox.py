"""Finds the batches that no cycle has used. A batch is known by its content, never by its name."""

import logging
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import file_digest, sha256
from pathlib import Path, PurePosixPath
from typing import Any

from framework.contracts import Source
from framework.data import images
from framework.data.files import in_order, is_data
from framework.errors import ConfigError
from framework.incremental.intake import Intake, Rows
from framework.incremental.used import Used
from framework.scratch import temporary_folder
from framework.storage import Entry, Storage

log = logging.getLogger(__name__)

_UNFINISHED = (".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", ".swp", "~")


@dataclass(frozen=True)
class Batch:
    record: dict[str, Any]
    """What a cycle stores about it."""
    rows: Rows


class Inbox:
    """For one state of the model. It remembers what it has read, so that looking again is cheap."""

    def __init__(self, source: Source, intake: Intake, used: Used, settle_seconds: float) -> None:
        self._source, self._intake, self._used, self._settle = source, intake, used, settle_seconds
        self._seen: dict[str, tuple[Entry, Batch | None]] = {}
        self._refused: set[str] = set()
        self.problems: dict[str, str] = {}

    def unused(self) -> list[Batch]:
        entries = self._listing()
        fresh = [
            e for e in entries.values() if not e.tag or e.name not in self._seen or self._seen[e.name][0].tag != e.tag
        ]
        for entry in self._at_rest(fresh):
            self._seen[entry.name] = entry, self._read(entry)
        self._seen = {name: seen for name, seen in self._seen.items() if name in entries}
        self.problems = {name: problem for name, problem in self.problems.items() if name in entries}
        distinct: dict[str, Batch] = {}
        for name in in_order(self._seen):
            entry, batch = self._seen[name]
            if batch and entry.tag == entries[name].tag and batch.record["sha256"] not in self._refused:
                distinct.setdefault(batch.record["values"], batch)
        return list(distinct.values())

    def leave_out(self, name: str, problem: str) -> None:
        """Until the file changes."""
        self._refused.add(self._seen[name][1].record["sha256"])  # type: ignore[union-attr]
        self._report(name, problem)

    def _listing(self) -> dict[str, Entry]:
        entries = (entry for entry in self._source.place.files() if entry.size and is_data(entry.name))
        wanted = (entry for entry in entries if not entry.name.lower().endswith(_UNFINISHED))
        return {entry.name: entry for entry in wanted if (entry.name, entry.tag) not in self._used.tags}

    def _at_rest(self, entries: list[Entry]) -> list[Entry]:
        """An object store shows only whole files. A local one must be closed, and stay the same for a while."""
        if self._source.place.is_local and entries:
            paths = {entry.name: Path(self._source.place.path, entry.name) for entry in entries}
            time.sleep(min(max(self._settle - min(map(_age, paths.values())), 0), self._settle))
            now = self._listing()
            moving = [e for e in entries if e.name not in now or now[e.name].tag != e.tag or _is_open(paths[e.name])]
            for entry in moving:
                log.info("%s is still being written, so it is left for later.", entry.name)
            entries = [entry for entry in entries if entry not in moving]
        order = {name: number for number, name in enumerate(in_order(entry.name for entry in entries))}
        return sorted(entries, key=lambda entry: order[entry.name])

    def _read(self, entry: Entry) -> Batch | None:
        with temporary_folder() as scratch:
            copy, place = Path(scratch, entry.name), self._source.place
            if not place.download(entry.name, copy):
                return None
            with copy.open("rb") as file:
                digest = file_digest(file, "sha256").hexdigest()
            if entry.name.lower().endswith(images.ENDINGS):  # its folder is its label
                digest = sha256(f"{PurePosixPath(entry.name).parent.name}/{digest}".encode()).hexdigest()
            if digest in self._used.digests:
                return None
            # An index file's images lie beside the original.
            is_index = entry.name.lower().endswith(".txt")
            source = replace(
                self._source, place=place / entry.name if is_index else Storage().open(copy), key=entry.name
            )
            try:
                rows = self._intake.read(source)
            except ConfigError as error:
                self._report(entry.name, str(error).replace(str(copy), (place / entry.name).url))
                return None
        if digest not in self._refused:
            self.problems.pop(entry.name, None)
        if rows.digest() in self._used.digests or not (fresh := ~self._used.among(entry.name, rows)).any():
            return None
        if not fresh.all():
            log.info("%s: %d of its rows came with an earlier batch.", entry.name, (~fresh).sum())
        record: dict[str, Any] = {"name": entry.name, "tag": entry.tag, "sha256": digest, "values": rows.digest()}
        record |= {"rows": int(fresh.sum()), "rows_in_file": len(fresh)}
        return Batch(record, rows.filter(fresh))

    def _report(self, name: str, problem: str) -> None:
        problem = problem.removeprefix(f"{name}: ")
        if self.problems.get(name) != problem:
            log.warning("The batch %s is left out: %s", name, problem)
        self.problems[name] = problem


def _age(path: Path) -> float:
    with suppress(OSError):
        return time.time() - path.stat().st_mtime
    return 0


def _is_open(path: Path) -> bool:
    """Linux refuses a read lease on a file that is open for writing. Elsewhere there is no telling."""
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        with path.open("rb") as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # the usual signal for a broken lease would end us
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
