"""Hashes local files without holding them in memory."""

from hashlib import file_digest
from pathlib import Path


def sha256_of_file(path: Path) -> str:
    """The SHA-256 of a file's content, in hexadecimal."""
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()
