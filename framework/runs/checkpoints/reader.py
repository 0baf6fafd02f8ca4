"""Reads a run's stored checkpoints. Nothing here writes to storage."""

import logging
import shutil
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from hashlib import file_digest
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import zstandard

from framework.core.errors import DamageError
from framework.core.scratch import temporary_folder
from framework.runs import layout
from framework.runs.checkpoints.journal import inside, replay
from framework.runs.checkpoints.manifest import Inline, Manifest, Name, Part, decode
from framework.storage import Store

log = logging.getLogger(__name__)

_READS_AT_ONCE = 8


class CheckpointReader:
    """Lists, restores and verifies the checkpoints of one run. It remembers the parts that it finds damaged."""

    def __init__(self, run: Store) -> None:
        self.store = run / layout.CHECKPOINTS
        self._damaged: set[str] = set()

    def names(self) -> list[Name]:
        """The names of all manifests and parts, oldest first. Files that we did not write are left out."""
        return sorted(filter(None, (Name.parse(entry.name) for entry in self.store.files())))

    def committed(self) -> list[Name]:
        """The names of the manifests, one for each checkpoint, oldest first."""
        return [name for name in self.names() if name.is_manifest]

    def was_pruned(self, name: Name) -> bool:
        """Whether a checkpoint has been deleted since it was listed. Its manifest goes before its parts do."""
        return self.store.size(str(name)) is None

    def manifests(self, names: Iterable[Name]) -> dict[Name, Manifest | None]:
        """Read these manifests. None stands for a checkpoint that is known to be damaged."""

        def read(name: Name) -> tuple[Name, Manifest | None]:
            try:
                manifest = self._read(name)[0]
            except DamageError:
                return name, None
            is_intact = self._damaged.isdisjoint(part.name for part in manifest.parts)
            return name, (manifest if is_intact else None)

        with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
            return dict(pool.map(read, names))

    def restore(self, folder: Path, journal: Path) -> Manifest | None:
        """Unpack the newest intact checkpoint. None means that there is no checkpoint at all."""
        names = self.committed()
        for name in reversed(names):
            try:
                return self.unpack(name, folder, journal)
            except DamageError as error:
                if self.was_pruned(name):
                    log.warning("The checkpoint of step %d was pruned while it was being read.", name.step)
                else:
                    log.warning("The checkpoint of step %d is damaged (%s). Falling back past it.", name.step, error)
                shutil.rmtree(folder, ignore_errors=True)
                journal.unlink(missing_ok=True)
        if names:
            raise DamageError(
                f"Every checkpoint in {self.store.url} is damaged. They were left as they are. "
                "Restore them from a copy, or start again under another run.name."
            )
        return None

    def unpack(self, name: Name, folder: Path, journal: Path) -> Manifest:
        """Write a checkpoint's files to `folder` and its journal to `journal`, checking every hash."""
        manifest, inline = self._read(name)
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=journal.parent) as scratch, ThreadPoolExecutor(_READS_AT_ONCE) as pool:
            copies = dict(pool.map(lambda part: (part, self._fetch(part, Path(scratch))), manifest.parts))
            with journal.open("w+b") as stream:
                for part in manifest.journal:
                    with copies[part].open("rb") as copy:
                        zstandard.ZstdDecompressor().copy_stream(copy, stream)
                stream.write(inline.journal_tail)
                stream.seek(0)
                replay(stream, folder)
            replay(BytesIO(inline.small_files), folder)
            for file, part in manifest.files.items():
                _unpack_part(copies[part], inside(folder, file))
        return manifest

    def verify(self) -> list[str]:
        """Check every hash of every checkpoint, and return one line for each file that is damaged or missing."""
        faults: dict[str, list[Name]] = {}  # each with the checkpoints that it harms
        needed_by: dict[Part, list[Name]] = defaultdict(list)
        for name in self.committed():
            try:
                for part in self._read(name)[0].parts:
                    needed_by[part].append(name)
            except DamageError as error:
                faults[str(error)] = [name]
        with temporary_folder() as scratch:
            for part in sorted(needed_by):
                try:
                    self._fetch(part, Path(scratch)).unlink()
                except DamageError as error:
                    faults[str(error)] = needed_by[part]
        if not faults:
            return []
        remaining = set(self.committed())  # a live run may have pruned some meanwhile
        return [f"{layout.CHECKPOINTS}/{fault}" for fault, names in faults.items() if remaining.intersection(names)]

    def _read(self, name: Name) -> tuple[Manifest, Inline]:
        if (stored := self.store.get(str(name))) is None:
            raise DamageError(f"{name} is missing")
        return decode(name, stored)

    def _fetch(self, part: Part, scratch: Path) -> Path:
        """Download a part into `scratch`, and check its hash."""
        copy = scratch / part.name
        fault = "is missing"
        if self.store.download(part.name, copy):
            with copy.open("rb") as file:
                if file_digest(file, "sha256").hexdigest() == part.sha256:
                    return copy
            fault = "does not match its hash"
        self._damaged.add(part.name)
        raise DamageError(f"{part.name} {fault}")


def _unpack_part(copy: Path, target: Path) -> None:
    """Put a downloaded part at its target, decompressed if it is compressed."""
    if copy.suffix == ".zst":
        with copy.open("rb") as source, target.open("wb") as file:
            zstandard.ZstdDecompressor().copy_stream(source, file)
    else:
        shutil.move(copy, target)
