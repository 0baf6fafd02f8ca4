"""A place in some storage, and the operations on what lies under it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from framework.core.scratch import explained
from framework.core.secrets import public_url
from framework.storage.backends.base import Backend, Entry, size_of


@dataclass(frozen=True)
class Store:
    """A folder or file. Names are literal and relative to it, and the empty name is the place itself.

    None and False always mean "absent". A failure raises StorageError, after `storage.retry_seconds` if it could pass.
    """

    backend: Backend
    protocol: str
    path: str

    @property
    def url(self) -> str:
        """Where this is, without credentials."""
        return self.path if self.is_local else public_url(f"{self.protocol}://{self.path}")

    @property
    def is_local(self) -> bool:
        return self.protocol == "file"

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> "Store":
        return Store(self.backend, self.protocol, self.path.rpartition("/")[0] or "/")

    def __truediv__(self, name: str) -> "Store":
        return Store(self.backend, self.protocol, self._at(name))

    def __repr__(self) -> str:
        return f"Store({self.url!r})"

    def put(self, name: str, content: bytes | Path) -> None:
        """Write a whole file. Readers see the old content or the new, never a part."""
        self.backend.put(self._at(name), content)

    def create(self, name: str, content: bytes) -> bytes:
        """Write the file unless it exists, and return what it holds now. A lost reply cannot confuse the answer."""
        self.backend.create(self._at(name), content)
        return self.get(name) or b""

    def get(self, name: str = "") -> bytes | None:
        return self.backend.get(self._at(name))

    def download(self, name: str, target: Path) -> bool:
        """Copy a file to this machine without holding it in memory."""
        found = False
        try:
            with explained(target.parent):
                target.parent.mkdir(parents=True, exist_ok=True)
                found = self.backend.download(self._at(name), target)
        finally:
            if not found:
                target.unlink(missing_ok=True)
        return found

    def size(self, name: str = "") -> int | None:
        return self.backend.size(self._at(name))

    def files(self, folder: str = "") -> list[Entry]:
        """The files under a folder at any depth, sorted, with names relative to that folder."""
        return sorted(self.backend.files(self._at(folder)))

    def folders(self, folder: str = "") -> list[str]:
        return sorted(self.backend.folders(self._at(folder)))

    def holds(self, entry: Entry, content: bytes | Path) -> bool:
        """Whether a file that `files` listed has this content."""
        return entry.size == size_of(content) and self.backend.holds(self._at(entry.name), entry, content)

    def delete(self, names: Iterable[str]) -> set[str]:
        """Returns the files that had to stay for now, since a platform is copying them."""
        paths = {self._at(name): name for name in names}
        return {paths[path] for path in self.backend.delete(list(paths))} if paths else set()

    def sweep(self) -> None:
        """Remove the half-written files of killed writers. Only the folder's single writer may call it."""
        self.backend.sweep(self.path)

    def _at(self, name: str) -> str:
        return f"{self.path.rstrip('/')}/{name}" if name else self.path
