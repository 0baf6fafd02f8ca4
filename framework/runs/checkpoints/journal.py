"""The journal, which is all of a run's append-only files as one growing stream, and the chains that store it."""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from framework.core.errors import DamageError
from framework.runs.checkpoints.manifest import Part

_ENTRY = struct.Struct(">HQ")  # the lengths of the name and of the content that follow
_CHUNK = 2**20

_LONGEST_TAIL = 256 * 1024
_MOST_TAILS = 3
_MERGED_AT_ONCE = 8


def entries(files: Mapping[str, bytes]) -> bytes:
    """Encode files as journal entries, each of which says "add these bytes to the file of this name"."""
    encoded = ((name.encode(), content) for name, content in files.items())
    return b"".join(_ENTRY.pack(len(name), len(content)) + name + content for name, content in encoded)


def replay(stream: IO[bytes], folder: Path) -> None:
    """Rebuild the files that a stream of entries describes."""
    while head := stream.read(_ENTRY.size):
        name_size, size = _ENTRY.unpack(head)
        with inside(folder, stream.read(name_size).decode()).open("ab") as file:
            file.write(stream.read(size))


def inside(folder: Path, name: str) -> Path:
    """The local path for a stored name, with its folder made.

    Raises DamageError for a name that would lead outside `folder`.
    """
    relative = PurePosixPath(name)
    if relative.is_absolute() or ".." in relative.parts or not relative.parts:
        raise DamageError(f"the stored name {name!r} leads outside its folder")
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    return folder / name


class Journal:
    """The journal's local copy. It is kept on disk, so that merging old segments costs no memory and no download."""

    def __init__(self, path: Path) -> None:
        path.touch()
        self._path = path
        self.size = path.stat().st_size

    def append(self, files: Mapping[str, bytes]) -> None:
        """Add these bytes to the files of these names."""
        with self._path.open("ab") as file:
            self.size += file.write(entries(files))

    def read_from(self, start: int) -> Iterator[bytes]:
        """The journal from an offset to its end, in chunks."""
        with self._path.open("rb") as file:
            file.seek(start)
            while chunk := file.read(min(_CHUNK, self.size - start)):
                yield chunk


@dataclass(frozen=True)
class _Segment:
    """A stored part of the journal, with its offset and the number of merges that made it."""

    part: Part
    start: int
    level: int


class Chain:
    """One stored copy of the journal: some parts, and a tail that rides in the manifest while it is short.

    Parts merge like the digits of a counter in base 8. With n parts written, a restore reads at most 7 log8(n) of
    them, and each byte was uploaded log8(n) times.
    """

    def __init__(self) -> None:
        self._segments: list[_Segment] = []
        self._tails = 0
        self.end = 0
        """Where the parts end and the tail begins."""

    @property
    def parts(self) -> list[Part]:
        return [segment.part for segment in self._segments]

    def advance(self, size: int) -> int | None:
        """Note that the journal has grown to `size`.

        Returns the offset at which a new part must start, or None if a tail in the manifest will do.
        """
        self._tails += 1
        if size == self.end or (self._tails <= _MOST_TAILS and size - self.end <= _LONGEST_TAIL):
            return None
        kept, _ = self._merge()
        return self._segments[kept].start if kept < len(self._segments) else self.end

    def add(self, part: Part, start: int, end: int) -> None:
        """Note that the part that `advance` asked for is stored. It replaces the segments that it covers."""
        kept, level = self._merge()
        self._segments[kept:] = [_Segment(part, start, level)]
        self._tails = 0
        self.end = end

    def _merge(self) -> tuple[int, int]:
        """The number of segments that the next part leaves alone, and the level of that part."""
        kept = len(self._segments)
        level = 0
        absorbed = _MERGED_AT_ONCE - 1  # the new part itself completes the group
        while kept >= absorbed and self._segments[kept - absorbed].level == level:
            kept -= absorbed
            level += 1
        return kept, level
