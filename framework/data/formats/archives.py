"""Unpacks gzip and zip files, within a limit."""

import gzip
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from framework.core.scratch import temporary_folder
from framework.data.errors import FileFormatError
from framework.data.files import data_among

ALWAYS_ALLOWED = 512 * 2**20
MOST_GROWTH = 300

_GZIP = b"\x1f\x8b"
_ZIP = b"PK\x03\x04"


def is_archive(content: bytes) -> bool:
    """Whether a file with this content would be unpacked."""
    return content.startswith((_GZIP, _ZIP))


def unpacked(path: Path) -> Iterator[Path]:
    """The plain files that a file holds, or the file itself. Each lasts until the next is asked for."""
    with path.open("rb") as file:
        start = file.read(4)
    with temporary_folder() as folder:
        if start.startswith(_GZIP):
            with gzip.open(path) as stream:
                yield _copy(stream, Path(folder, path.name.removesuffix(".gz") or "table"), path)  # type: ignore[arg-type]
        elif start == _ZIP and not is_workbook(path):
            with checked_zip(path) as archive:
                for name in data_among({member.filename: member.file_size for member in archive.infolist()}, path.name):
                    with archive.open(name) as stream:
                        yield _copy(stream, Path(folder, PurePosixPath(name).name), path)
        else:
            yield path


def is_workbook(path: Path) -> bool:
    """Whether a zip file is an Excel workbook."""
    with checked_zip(path) as archive:
        return "xl/workbook.xml" in archive.namelist()


def checked_zip(path: Path) -> zipfile.ZipFile:
    """Open a zip file, unless it has a password or would unpack past the limit."""
    with zipfile.ZipFile(path) as archive:
        _check(sum(member.file_size for member in archive.infolist()), path)
        if any(member.flag_bits & 1 for member in archive.infolist()):
            raise ValueError("it is locked with a password")
    return zipfile.ZipFile(path)


def _copy(stream: IO[bytes], target: Path, packed: Path) -> Path:
    with target.open("wb") as file:
        while chunk := stream.read(2**22):
            _check(file.tell() + len(chunk), packed)
            file.write(chunk)
    return target


def _check(size: int, packed: Path) -> None:
    """Refuse an unpacked size that is out of proportion to the packed file."""
    if size > max(ALWAYS_ALLOWED, MOST_GROWTH * packed.stat().st_size):
        raise FileFormatError(f"it unpacks to over {MOST_GROWTH} times its size. If that is right, unpack it yourself")
