"""Notices that an image has changed since it was hashed, at the cost of one `stat` a reading."""

from collections.abc import Sequence
from contextlib import suppress
from hashlib import file_digest
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from framework.core.errors import ConfigError


class Checksum(NamedTuple):
    """A file's hash, with the size and time that usually spare hashing it again."""

    content: int
    """The first 64 bits of the file's SHA-256."""
    size: int
    changed: int
    """The time of its last change, which unlike the time of modification cannot be set back."""


def of(path: Path) -> Checksum:
    """Read a file and return its checksum."""
    found = path.stat()
    with path.open("rb") as file:
        return Checksum(int.from_bytes(file_digest(file, "sha256").digest()[:8]), found.st_size, found.st_ctime_ns)


def check(path: Path, checksum: Checksum) -> None:
    """Raise ConfigError unless the file still has the content that the checksum stands for."""
    with suppress(OSError):
        found = path.stat()
        if (found.st_size, found.st_ctime_ns) == (checksum.size, checksum.changed) or of(
            path
        ).content == checksum.content:
            return
    raise ConfigError(
        f"The image {path} was changed or removed after the run had read it. "
        "Put it back to resume the run, or choose another run.name."
    )


def write(listing: Path, checksums: Sequence[Checksum]) -> None:
    """Keep the checksums of a list of images beside it."""
    np.save(_beside(listing), np.array(checksums, np.uint64))


def read(listing: Path) -> NDArray[np.uint64] | None:
    """The checksums that were kept beside a list of images, one row an image, or None if there are none."""
    return np.load(_beside(listing)) if _beside(listing).is_file() else None


def _beside(listing: Path) -> Path:
    return listing.with_name(f"{listing.name}.checksums.npy")
