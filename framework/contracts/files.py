"""A set of files that may be far larger than memory."""

from __future__ import annotations

import hashlib
import shutil
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TypeAlias
from uuid import uuid4

from framework.core.digests import sha256_of_file
from framework.core.errors import ConfigError, DamageError
from framework.core.scratch import explained, temporary_folder
from framework.storage import Store

Content: TypeAlias = bytes | Callable[[Path], object]
"""A file's bytes, or a function that writes the file to the path that it is given."""


class ModelFiles(Mapping[str, bytes]):
    """A model's files, by their paths inside its folder, such as `unet/config.json`.

    It is a read-only mapping, and `files[name]` gives a file's bytes. That reads the whole file into memory, so code
    for models of any size uses `content`, `sha256` and `copy_to`, which never do.

    A file may be given as bytes, as a local path, or as a function that writes it. A function is called once, when
    its file is first needed. What it wrote lasts as long as this object, and at most until the job ends.
    """

    def __init__(self, contents: Mapping[str, Content | Path] | None = None) -> None:
        spool = _Spool()
        self._files = {_checked(name): _File(content, spool) for name, content in (contents or {}).items()}

    @classmethod
    def of(cls, files: Mapping[str, Content | Path]) -> ModelFiles:
        """The given files as a `ModelFiles`. One that is so already is returned as it is, with nothing read."""
        return files if isinstance(files, ModelFiles) else cls(files)

    @classmethod
    def in_folder(cls, folder: Path) -> ModelFiles:
        """All files under a local folder, used where they lie."""
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        return cls({path.relative_to(folder).as_posix(): path for path in paths})

    @classmethod
    def stored(cls, folder: Store, hashes: Mapping[str, str | None], *, may_change: bool = False) -> ModelFiles:
        """Files in a store. Each is fetched when first needed, and raises DamageError unless it has its given hash.

        Local files are used where they lie, unless they `may_change`.
        """
        spool = _Spool()
        files = {}
        for name, sha256 in hashes.items():
            source = folder / _checked(name)
            is_in_place = source.is_local and not may_change
            content = Path(source.path) if is_in_place else partial(source.download, "")
            files[name] = _File(content, spool, source.url, sha256)
        return cls._holding(files)

    def __getitem__(self, name: str) -> bytes:
        content = self.content(name)
        return content.read_bytes() if isinstance(content, Path) else content

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)

    def __repr__(self) -> str:
        return f"ModelFiles({list(self)})"

    def content(self, name: str) -> bytes | Path:
        """A file as bytes if it is in memory, and otherwise as a local path to read. `Store.put` takes both."""
        return self._files[name].content()

    def size(self, name: str) -> int:
        """A file's size in bytes."""
        content = self.content(name)
        return content.stat().st_size if isinstance(content, Path) else len(content)

    def sha256(self, name: str) -> str:
        """A file's SHA-256, in hexadecimal."""
        return self._files[name].sha256()

    def hashes(self) -> dict[str, str]:
        """Every file's SHA-256, by name."""
        return {name: self.sha256(name) for name in self}

    def copy_to(self, folder: Path) -> None:
        """Write all files under a local folder, making subfolders as needed."""
        for name in self:
            target = folder / name
            target.parent.mkdir(parents=True, exist_ok=True)
            content = self.content(name)
            if isinstance(content, Path):
                shutil.copyfile(content, target)
            else:
                target.write_bytes(content)

    def verify(self) -> None:
        """Fetch every file now. Raises if one is missing or damaged, or has changed since it was first used."""
        for name in self:
            self.content(name)

    def only(self, names: Iterable[str]) -> ModelFiles:
        """These files alone, in this order."""
        return self._holding({name: self._files[name] for name in names})

    def renamed(self, new_name: Callable[[str], str]) -> ModelFiles:
        """The same files under other names."""
        return self._holding({_checked(new_name(name)): file for name, file in self._files.items()})

    def __or__(self, others: Mapping[str, Content | Path]) -> ModelFiles:
        """These files and the others, which win where the names are the same."""
        return self._holding(self._files | ModelFiles.of(others)._files)

    def __ror__(self, others: Mapping[str, Content | Path]) -> ModelFiles:
        return ModelFiles.of(others) | self

    def copy(self) -> dict[str, bytes]:
        """All files in memory, as a dict that may be changed."""
        return dict(self)

    def __reduce__(self) -> tuple[object, ...]:
        """A pickle or a deep copy holds the files' bytes, since temporary files would not outlive this object."""
        return ModelFiles, (dict(self),)

    @classmethod
    def _holding(cls, files: dict[str, _File]) -> ModelFiles:
        made = cls()
        made._files = files
        return made


class _File:
    """One file of a `ModelFiles`. Sets that are derived from each other share it, so it is fetched and hashed once."""

    def __init__(self, content: Content | Path, spool: _Spool, url: str = "", expected: str | None = None) -> None:
        self._content = content
        self._spool = spool
        self._url = url
        self._sha256 = expected
        self._is_unverified = expected is not None
        self._first_seen: tuple[int, int, int] | None = None
        self._lock = threading.RLock()

    def content(self) -> bytes | Path:
        with self._lock:
            if callable(self._content):
                target = self._spool.new_path()
                with explained(target.parent):
                    self._content(target)
                self._content = target
            content = self._content
            if isinstance(content, Path):
                self._check_unchanged(content)
            if self._is_unverified and _sha256(content) != self._sha256:
                raise DamageError(f"{self._url} does not match its hash.")
            self._is_unverified = False
            return content

    def sha256(self) -> str:
        with self._lock:
            self._sha256 = self._sha256 or _sha256(self.content())
            return self._sha256

    def _check_unchanged(self, path: Path) -> None:
        """A hash holds only while nobody writes to the file, and a user's folder is not ours to lock."""
        shown = self._url or path
        try:
            path.open("rb").close()
            found = path.stat()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            raise DamageError(f"{shown} is missing.") from None
        except PermissionError as error:
            raise ConfigError(f"Cannot read {shown}: {error.strerror}. Check its permissions.") from error
        seen = (found.st_ino, found.st_size, found.st_mtime_ns)
        self._first_seen = self._first_seen or seen
        if seen != self._first_seen:
            raise ConfigError(f"{shown} changed while it was being read. Wait until it is saved, and try again.")


class _Spool:
    """A temporary folder that is made on first use, and removed once no file refers to it."""

    def __init__(self) -> None:
        self._folder: Path | None = None
        self._lock = threading.Lock()

    def new_path(self) -> Path:
        with self._lock:
            if self._folder is None:
                stack = ExitStack()
                self._folder = stack.enter_context(temporary_folder())
                weakref.finalize(self, stack.close)
            return self._folder / uuid4().hex


def _checked(name: str) -> str:
    """Names come from records and from remote listings, and are then used as local paths."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise DamageError(f"The file name {name!r} leads outside its folder.")
    return name


def _sha256(content: bytes | Path) -> str:
    return sha256_of_file(content) if isinstance(content, Path) else hashlib.sha256(content).hexdigest()
