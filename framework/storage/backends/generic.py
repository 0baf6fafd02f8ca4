"""The backend for any other fsspec file system: Google Cloud Storage, Azure, HTTP, SFTP and so on."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

import fsspec

from framework.core import urls
from framework.core.errors import ConfigError, StorageError
from framework.core.scratch import is_disk_full
from framework.core.secrets import public_url
from framework.storage.backends.base import Backend, Entry, size_of
from framework.storage.retry import Retry, SingleTry, TransientError, within

T = TypeVar("T")

_LASTING = (PermissionError, NotImplementedError, TypeError, ValueError)
"""The errors that no retry can cure."""


class GenericBackend(Backend):
    """Wraps an fsspec file system, and adds deadlines, retries and writes that never show a partial file."""

    def __init__(self, url: str, options: Mapping[str, Any], retry: Retry, package: str | None = None) -> None:
        """Connect to the file system. `package` is the one to suggest if that is not installed."""
        protocol = urls.split(url)[0]
        self._protocol = protocol
        self._retry = retry
        try:
            kind = fsspec.get_filesystem_class(protocol)
        except ImportError as error:
            fix = f"Run: pip install {package}" if package else str(error)
            raise ConfigError(f"{protocol}:// URLs need a package that is not installed. {fix}") from error
        except ValueError as error:
            raise ConfigError(f"fsspec knows no protocol '{protocol}'. Check the URL {public_url(url)}.") from error
        arguments = {**kind._get_kwargs_from_urls(url), **options}
        self._fs = self._call(
            "connect to", "", lambda _: kind(**arguments, skip_instance_cache=True, use_listings_cache=False)
        )

    def put(self, path: str, content: bytes | Path) -> None:
        def write(target: str) -> None:
            # An object store shows a file only once it is whole, and there making a folder can make a bucket.
            staged = target if self._fs.async_impl else self._beside(target)
            if isinstance(content, Path):
                self._fs.put_file(str(content), staged)
            else:
                self._fs.pipe_file(staged, content)
            if staged != target:
                self._fs.mv(staged, target)

        self._call("write", path, write, size_of(content))

    def create(self, path: str, content: bytes) -> None:
        def write(target: str) -> None:
            if not self._fs.async_impl:
                self._fs.makedirs(self._fs._parent(target), exist_ok=True)
            with suppress(FileExistsError):
                self._fs.pipe_file(target, content, mode="create")

        self._call("write", path, write)

    def get(self, path: str) -> bytes | None:
        return self._find("read", path, self._fs.cat_file)

    def download(self, path: str, target: Path) -> bool:
        def fetch(source: str) -> bool:
            self._fs.get_file(source, str(target))
            return True

        size = self.size(path)
        return size is not None and bool(self._find("read", path, fetch, size))

    def size(self, path: str) -> int | None:
        found = self._find("read", path, self._fs.info)
        return int(found["size"] or 0) if found and found["type"] == "file" else None

    def files(self, folder: str) -> list[Entry]:
        entries = []
        for name, item in self._children(folder).items():
            if item["type"] == "directory":
                entries += [Entry(f"{name}/{inner.name}", inner.size) for inner in self.files(f"{folder}/{name}")]
            elif not name.endswith(".framework-partial"):
                entries.append(Entry(name, item["size"] or 0))
        return entries

    def folders(self, folder: str) -> list[str]:
        return [name for name, item in self._children(folder).items() if item["type"] == "directory"]

    def delete(self, paths: Sequence[str]) -> Sequence[str]:
        for path in paths:
            self._find("delete", path, self._fs.rm_file)
        return ()

    def trying_once(self, seconds: float) -> Backend:
        impatient = copy(self)
        impatient._retry = SingleTry(seconds)
        return impatient

    def _beside(self, target: str) -> str:
        """A temporary name in the same folder as the target. The folder is made as needed."""
        folder = self._fs._parent(target)
        self._fs.makedirs(folder, exist_ok=True)
        return f"{folder}/.{uuid4().hex}.framework-partial"

    def _children(self, folder: str) -> dict[str, Any]:
        """The files and folders directly inside a folder, by name, with fsspec's details."""

        # `walk` and `find` would hide a failure as an empty folder.
        def below(path: str) -> list[Any]:
            return [item for item in self._fs.ls(path, detail=True) if item["name"].strip("/") != path.strip("/")]

        items = self._find("list", folder, below) or ()
        return {item["name"].rstrip("/").rpartition("/")[2]: item for item in items}

    def _find(self, verb: str, path: str, operation: Callable[[str], T], size: int = 0) -> T | None:
        """Like `_call`, but returns None if the path is absent."""

        def tolerant(target: str) -> T | None:
            try:
                return operation(target)
            except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
                # The HTTP file system calls every failure "not found", and keeps the real one as the cause.
                cause = error.__cause__
                if self._protocol.startswith("http") and cause and getattr(cause, "status", None) != 404:
                    raise cause from None
                return None

        return self._call(verb, path, tolerant, size)

    def _call(self, verb: str, path: str, operation: Callable[[str], T], size: int = 0) -> T:
        """Run an operation on a path, with a deadline and retries. `verb` names it in messages."""
        url = f"{self._protocol}://{path}"
        what = f"{verb} {public_url(url)}"

        def once(timeout: float) -> T:
            try:
                return within(timeout, lambda: operation(self._fs._strip_protocol(url) if path else ""))
            except Exception as error:
                if verb == "read" and is_disk_full(error):  # the disk is this machine's, and waiting frees nothing
                    raise
                reason = f"{type(error).__name__}: {error}".removesuffix(": ")
                status = getattr(error, "status", None) or getattr(error, "code", None)
                if isinstance(error, (*_LASTING, FileNotFoundError)) or status in (400, 401, 403):
                    raise StorageError(f"Could not {what}: {reason}. Check the URL and the credentials.") from error
                raise TransientError(reason) from error

        return self._retry(what, once, size)
