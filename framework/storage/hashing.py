"""Identifies a stored file's content without holding it in memory."""

from hashlib import file_digest

from framework.core.scratch import temporary_folder
from framework.storage.store import Store


def sha256_of(folder: Store, name: str) -> str | None:
    """A file's SHA-256 in hexadecimal, or None if there is no such file."""
    with temporary_folder() as scratch:
        copy = scratch / "copy"
        if not folder.download(name, copy):
            return None
        with copy.open("rb") as file:
            return file_digest(file, "sha256").hexdigest()


def tag_of(file: Store) -> str | None:
    """The `Entry.tag` that a listing would give for one file."""
    return file.backend.tag(file.path)
