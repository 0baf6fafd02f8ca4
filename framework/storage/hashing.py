"""Identifies a stored file's content without holding it in memory."""

from framework.core.digests import sha256_of_file
from framework.core.scratch import temporary_folder
from framework.storage.store import Store


def sha256_of(folder: Store, name: str) -> str | None:
    """A file's SHA-256 in hexadecimal, or None if there is no such file."""
    with temporary_folder() as scratch:
        copy = scratch / "copy"
        if not folder.download(name, copy):
            return None
        return sha256_of_file(copy)


def tag_of(file: Store) -> str | None:
    """The `Entry.tag` that a listing would give for one file."""
    return file.backend.tag(file.path)
