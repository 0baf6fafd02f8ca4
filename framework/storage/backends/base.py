"""`Backend`, the operations that each kind of store must provide, and `Entry`, which its listings return."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, order=True)
class Entry:
    """A stored file, as `Store.files` lists it. Entries compare and sort by name and size."""

    name: str
    """The path relative to the folder that was listed, with `/` between its parts."""
    size: int
    """The size in bytes."""
    tag: str | None = field(default=None, compare=False)
    """A value that changes whenever the content does, such as S3's ETag. None where the store offers no such thing."""


class Backend(ABC):
    """A connection to one kind of store. `Store` wraps it for the rest of the package.

    Paths are literal, never patterns. None and False mean "absent", and every failure raises StorageError.
    """

    @abstractmethod
    def put(self, path: str, content: bytes | Path) -> None:
        """Write a whole file. Readers see the old content or the new, never a part."""

    @abstractmethod
    def create(self, path: str, content: bytes) -> None:
        """Write the file unless it exists. Callers read it back to learn who won."""

    @abstractmethod
    def get(self, path: str) -> bytes | None:
        """A file's whole content, or None if it is absent."""

    @abstractmethod
    def download(self, path: str, target: Path) -> bool:
        """Copy a file to this machine, and return whether it exists.

        A full disk here is no fault of the store, and stays an OSError.
        """

    @abstractmethod
    def size(self, path: str) -> int | None:
        """A file's size in bytes, or None if it is absent or a folder."""

    @abstractmethod
    def files(self, folder: str) -> list[Entry]:
        """The files under a folder, at any depth."""

    @abstractmethod
    def folders(self, folder: str) -> list[str]:
        """The names of the folders directly inside a folder."""

    @abstractmethod
    def delete(self, paths: Sequence[str]) -> Sequence[str]:
        """Remove files. One that is already absent is no error. Returns those that must be tried again later."""

    def tag(self, path: str) -> str | None:
        """A file's `Entry.tag`, or None if it has none or is absent."""
        return None

    def holds(self, path: str, entry: Entry, content: bytes | Path) -> bool:
        """Whether a listed file of the same size has this content. In doubt, the answer is False."""
        return isinstance(content, bytes) and self.get(path) == content

    def sweep(self, folder: str) -> None:  # noqa: B027
        """Remove what killed writers of ours left half written under a folder."""

    def remove_empty_folders(self, folder: str) -> None:  # noqa: B027
        """Remove a folder and those under it, as far as they hold no file. An object store has no such thing."""

    def trying_once(self, seconds: float) -> "Backend":
        """This connection without retries, and with `seconds` for each request. It makes no request itself."""
        return self


def size_of(content: bytes | Path) -> int:
    """The size in bytes of what `put` is given."""
    return content.stat().st_size if isinstance(content, Path) else len(content)
