"""Finds the batches that no cycle has used. A batch is known by its content, never by its name."""

import logging
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from hashlib import file_digest, sha256
from pathlib import Path, PurePosixPath
from typing import Any

from framework.contracts import Source
from framework.core.errors import ConfigError
from framework.core.scratch import temporary_folder
from framework.data import images
from framework.data.errors import InputError
from framework.data.files import in_order, is_data
from framework.storage import Entry, Storage
from framework.tasks.incremental.intake import Intake
from framework.tasks.incremental.skips import Skips
from framework.tasks.incremental.used import Batch, Tags, Used

log = logging.getLogger(__name__)

_UNFINISHED = (".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", ".swp", "~")
Sift = Callable[[Sequence[Batch]], list[Batch]]
"""Takes the known rows out of batches."""


class Inbox:
    """The folder in which new batches arrive, as seen from one state of the model.

    It remembers what it has read, so that looking again is cheap.
    """

    def __init__(
        self, source: Source, intake: Intake, used: Used, sift: Sift, settle_seconds: float, skips: Skips
    ) -> None:
        self._without_known = sift
        self._source = source
        self._intake = intake
        self._used = used
        self._settle = settle_seconds
        self._skips = skips
        self._seen: dict[str, tuple[Entry, Batch | None]] = {}
        self._refused: dict[str, str] = {}
        """The trainer's error for each batch that it refused, by the hash of the batch's file."""
        self._offered: list[dict[str, Any]] = []
        self._sifted: list[Batch] = []
        self.problems: dict[str, str] = {}
        """Why each invalid file is left out, by its name."""
        self.passed_over: Tags = set()
        """The files that hold nothing beyond the earlier cycles and the batches that `unused` last returned."""
        self.spent: list[Batch] = []
        """Under `data.id`, those files as batches. Unless they are recorded, they would undo a later correction."""

    def unused(self) -> list[Batch]:
        """Look at the folder again, and return the valid batches that have new rows, in name order."""
        listed = self._listing()
        entries = {name: entry for name, entry in listed.items() if (name, entry.tag) not in self._used.tags}
        self._skips.count_done(len(listed) - len(entries))
        seen_tags = {name: entry.tag for name, (entry, _) in self._seen.items()}
        fresh = [entry for name, entry in entries.items() if not entry.tag or seen_tags.get(name) != entry.tag]
        for entry in self._at_rest(fresh):
            self._seen[entry.name] = entry, self._read(entry)
        self._seen = {name: seen for name, seen in self._seen.items() if name in entries}
        self.problems = {name: problem for name, problem in self.problems.items() if name in entries}
        current = [name for name in in_order(self._seen) if self._seen[name][0].tag == entries[name].tag]
        batches = self._sift(filter(None, (self._seen[name][1] for name in current)))
        taken = {batch.record["name"] for batch in batches}
        repeats = [entries[name] for name in current if name not in taken and name not in self.problems]
        self._skips.report(repeats, "as an earlier batch has the same features and labels", by_tag=True)
        self.passed_over = {(entry.name, entry.tag) for entry in repeats if entry.tag}
        self.passed_over |= {(name, entry.tag) for name, entry in listed.items() if name not in entries}
        return batches

    @property
    def has_valid_file(self) -> bool:
        """Whether any of the files that `unused` last looked at could be read."""
        return any(batch for _, batch in self._seen.values())

    def count_as_used(self, spent: Iterable[Mapping[str, Any]]) -> None:
        """Take note that the `spent` files are now stored under these records."""
        self._used.add(spent)
        for batch in self.spent:
            del self._seen[batch.record["name"]]
        self.spent, self._offered = [], []

    def leave_out(self, name: str, problem: str) -> None:
        """Skip this batch until its content changes, and log why."""
        self._refused[self._seen[name][1].record["sha256"]] = problem  # type: ignore[union-attr]
        self._report(name, problem)

    def _listing(self) -> dict[str, Entry]:
        """The files that may be batches."""
        by_reason = defaultdict(list)
        for entry in self._source.place.files():
            if not entry.name.endswith("/"):  # an object store's marker for a folder
                by_reason[_reason_to_skip(entry)].append(entry)
        wanted = by_reason.pop(None, [])
        for reason, entries in by_reason.items():
            self._skips.report(entries, f"as {reason}")
        return {entry.name: entry for entry in wanted}

    def _sift(self, read: Iterable[Batch]) -> list[Batch]:
        """The batches that have new rows, with only those."""
        distinct: dict[str, Batch] = {}
        for batch in read:
            if fault := self._refused.get(batch.record["sha256"]):
                self._report(batch.record["name"], fault)
            else:
                distinct.setdefault(batch.record["name" if self._intake.rules.id else "values"], batch)
        offered = [batch.record for batch in distinct.values()]
        if offered != self._offered:
            known = {batch.record["sha256"] for batch in self._sifted}
            self._offered = offered
            sifted = self._without_known(list(distinct.values()))
            self._sifted = [batch for batch in sifted if batch.record["rows"]]
            self.spent = [batch for batch in sifted if not batch.record["rows"] and batch.contents is not None]
            for batch in self._sifted:
                if batch.record["sha256"] not in known:
                    _log_overlap(batch)
        return self._sifted

    def _at_rest(self, entries: list[Entry]) -> list[Entry]:
        """The entries that are no longer being written, in name order.

        An object store shows only whole files. A local one must be closed, and stay the same for a while.
        """
        if self._source.place.is_local and entries:
            paths = {entry.name: Path(self._source.place.path, entry.name) for entry in entries}
            youngest = min(map(_age, paths.values()))
            time.sleep(min(max(self._settle - youngest, 0), self._settle))
            now = self._listing()
            moving = [e for e in entries if e.name not in now or now[e.name].tag != e.tag or _is_open(paths[e.name])]
            self._skips.report(moving, "for now, as still being written")
            entries = list(set(entries) - set(moving))
        order = {name: number for number, name in enumerate(in_order(entry.name for entry in entries))}
        return sorted(entries, key=lambda entry: order[entry.name])

    def _read(self, entry: Entry) -> Batch | None:
        """A file as a batch, or None if it is invalid, gone or already used."""
        with temporary_folder() as scratch:
            inbox = self._source.place
            copy = Path(scratch, entry.name)
            if not inbox.download(entry.name, copy):
                self._report(entry.name, "It vanished while it was being read.")
                return None
            with copy.open("rb") as file:
                digest = file_digest(file, "sha256").hexdigest()
            if entry.name.lower().endswith(images.EXTENSIONS):  # its folder is its label
                digest = sha256(f"{PurePosixPath(entry.name).parent.name}/{digest}".encode()).hexdigest()
            if digest in self._used.digests or self._used.is_unchanged(entry.name, entry.tag, digest):
                self.problems.pop(entry.name, None)
                return None
            # An index file's images lie beside the original.
            is_index = entry.name.lower().endswith(".txt")
            readable = inbox / entry.name if is_index else Storage().open(copy)
            source = replace(self._source, place=readable, key=entry.name)
            try:
                rows = self._intake.read(source)
            except ConfigError as error:
                problem = error.problem if isinstance(error, InputError) and error.key == entry.name else str(error)
                # Arrow's and the system's own words may name the private copy too.
                self._report(entry.name, problem.replace(str(copy), (inbox / entry.name).url))
                return None
        if digest not in self._refused:
            self.problems.pop(entry.name, None)
        values = rows.digest()
        if values in self._used.digests:
            return None
        record = {"name": entry.name, "tag": entry.tag, "sha256": digest, "values": values}
        return Batch({**record, "rows": len(rows.table), "rows_in_file": len(rows.table)}, rows)

    def _report(self, name: str, problem: str) -> None:
        """Record why a batch is left out, and log it unless that was already done."""
        if self.problems.get(name) != problem:
            log.warning("The batch %s is left out: %s", name, problem)
        self.problems[name] = problem


def _reason_to_skip(entry: Entry) -> str | None:
    """Why a file cannot be a batch, going by its name and size. None if it can."""
    if entry.name.lower().endswith(_UNFINISHED):
        return "unfinished"
    if not is_data(entry.name):
        return "hidden or not data"
    return None if entry.size else "empty"


def _log_overlap(batch: Batch) -> None:
    """Log the rows that a batch shares with earlier ones, under the same labels or others."""
    record = batch.record
    name = record["name"]
    if known := record["rows_in_file"] - record["rows"]:
        log.info("%s: %d of its rows came with an earlier batch, and are not counted again.", name, known)
    if record.get("corrected"):
        log.info("%s: %d of its rows replace earlier ones with their id.", name, record["corrected"])
    if batch.contradicts:
        log.warning(
            "%s: %d rows are known from %s, and return with other labels. They count as new rows. Unless the earlier "
            "batch was rejected or rolled back, its labels stay among the rows that cycles train on and judge by.",
            name,
            record["relabelled"],
            ", ".join(batch.contradicts[:5]),
        )


def _age(path: Path) -> float:
    """The seconds since a file last changed, or 0 if it is gone."""
    with suppress(OSError):
        return time.time() - path.stat().st_mtime
    return 0


def _is_open(path: Path) -> bool:
    """Whether some process has the file open for writing.

    Linux refuses a read lease on such a file. Elsewhere there is no telling.
    """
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
