"""What the object stores share: writes that cannot land late, downloads that resume, and requests that can stall."""

import asyncio
from abc import abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path
from types import EllipsisType
from typing import Any, TypeVar

from fsspec.asyn import get_loop

from framework.core import urls
from framework.core.errors import ConfigError
from framework.core.secrets import public_url
from framework.storage.backends.base import Backend, Entry, size_of
from framework.storage.backends.download import Chunk, Download
from framework.storage.backends.parts import part_of
from framework.storage.progress import Progress
from framework.storage.refusal import (
    AbsentError,
    ConflictError,
    DeniedError,
    NotFoundError,
    RefusedError,
    UnsupportedError,
)
from framework.storage.retry import Retry, TransientError

T = TypeVar("T")

Expected = str | EllipsisType | None
"""What a write may replace: the version with this tag, no file at all (None), or anything (`...`)."""

_DELETES_AT_ONCE = 8
_CHEAP_TO_RESEND = 2**20


class BucketBackend(Backend):
    """An object store with an asynchronous client. A path is a bucket and a key, as in `bucket/runs/a`.

    Closing a connection does not recall a request: it may wait in a proxy, and land minutes later. So each write names
    the version that it replaces, and the server refuses it once there is a newer one.
    """

    def __init__(self, url: str, options: Mapping[str, Any], retry: Retry) -> None:
        super().__init__(url, options, retry)
        self._protocol = urls.split(url)[0]
        self._last_seen: dict[str, str | None] = {}  # tags by path, which spare most writes a look beforehand
        self._unsupported: set[type] = set()  # the kinds of `Expected` that the server does not implement
        self._has_found_bucket = False

    @classmethod
    def locate(cls, url: str, options: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        protocol, path = urls.split(url)
        if not (path := path.strip("/")):
            raise ConfigError(f"The URL '{url}' names no bucket. Write it as {protocol}://<bucket>/<folder>.")
        return path, dict(options)

    def put(self, path: str, content: bytes | Path) -> None:
        expected: Expected = self._last_seen.get(path)
        if size_of(content) > _CHEAP_TO_RESEND:
            expected = _expecting(self._look(path))
        for conflicts in count():
            if type(expected) in self._unsupported:
                expected = ...
            try:
                self._last_seen[path] = self._write(path, content, expected)
                return
            except (ConflictError, AbsentError) as conflict:
                found = self._look(path)
                # When a reply is lost, the repeated request runs into the write that it repeats. aiohttp repeats some
                # requests without a word, so a second conflict is a sign of that too.
                may_be_ours = conflict.is_repeat or conflicts > 0
                if may_be_ours and isinstance(found, Entry) and self._reads_as(path, found, content):
                    return
                if expected is ...:
                    raise
                expected = _expecting_instead(expected, found)
            except RefusedError as refusal:
                if expected is ... or not _may_concern(expected, refusal):
                    raise
                if isinstance(refusal, UnsupportedError):
                    self._unsupported.add(type(expected))
                expected = ...

    def put_if_absent(self, path: str, content: bytes) -> bool:
        try:
            self._last_seen[path] = self._write(path, content, None)
        except ConflictError:
            return False
        except AbsentError as error:
            self._check_bucket(path, error)
            raise
        except UnsupportedError:
            self.creates_atomically = False
            self.put(path, content)
        return True

    def get(self, path: str) -> bytes | None:
        chunks: list[bytes] = []
        return b"".join(chunks) if self._read(path, chunks.clear, chunks.append) else None

    def download(self, path: str, target: Path) -> bool:
        with target.open("ab") as file:
            file.truncate(0)
            return self._read(path, lambda: file.truncate(0), file.write)

    def size(self, path: str) -> int | None:
        found = self._entry(path)
        return found.size if found else None

    def tag(self, path: str) -> str | None:
        found = self._entry(path)
        return found.tag if found else None

    def files(self, folder: str) -> list[Entry]:
        return [entry for entry in self._list(folder, is_deep=True) if entry.name and not entry.name.endswith("/")]

    def folders(self, folder: str) -> list[str]:
        names = (entry.name for entry in self._list(folder, is_deep=False))
        return list({name.rstrip("/") for name in names if name.endswith("/")})

    def delete(self, paths: Sequence[str]) -> Sequence[str]:
        with ThreadPoolExecutor(_DELETES_AT_ONCE) as pool:
            list(pool.map(self._delete_current, paths))
        return ()

    @abstractmethod
    def _write(self, path: str, content: bytes | Path, expected: Expected) -> str | None:
        """Write a file, and return its new tag. Raises ConflictError if what it would replace is not `expected`."""

    @abstractmethod
    def _stream(self, path: str, offset: int, progress: Progress) -> AsyncGenerator[Chunk, None]:
        """Request a file's content from `offset` on, once."""

    @abstractmethod
    def _describe(self, path: str) -> Entry:
        """A file's size and tag. Raises AbsentError if there is no such file."""

    @abstractmethod
    def _list(self, folder: str, is_deep: bool) -> Iterator[Entry]:
        """What is under a folder, at any depth or directly. The name of a folder ends in `/`."""

    @abstractmethod
    def _delete(self, path: str, expected: str | EllipsisType) -> None:
        """Remove one file. It may raise AbsentError, or ConflictError if the file is not the `expected` version."""

    @abstractmethod
    def _translated(self, what: str, error: Exception) -> Exception | None:
        """A client's error as a TransientError or a RefusedError. None for an error that is not the client's."""

    def _ask_for_bucket(self, path: str) -> None:
        """Make a request that raises RefusedError if the bucket is missing. A store with a NotFoundError needs it."""

    def _check_bucket(self, path: str, error: RefusedError) -> None:
        """Raise RefusedError if what a request did not find was the bucket."""
        if isinstance(error, NotFoundError) and not self._has_found_bucket:
            with suppress(DeniedError):
                self._ask_for_bucket(path)
            self._has_found_bucket = True

    def _is_folder(self, path: str) -> bool:
        """Whether a path that we were forbidden to read has files under it, and so is taken for a folder.

        A policy for `data/*` does not cover the key `data`, which a folder as an input makes us ask for.
        """
        with suppress(DeniedError):
            return next(self._list(path, is_deep=False), None) is not None
        return False

    def _delete_current(self, path: str) -> None:
        """Remove a file by naming its version, so that a try that lands late spares a later file."""
        expected = self._last_seen.pop(path, None) or _expecting(self._look(path))
        while expected is not None:
            try:
                self._delete(path, expected)
                return
            except AbsentError:
                return
            except ConflictError:
                if expected is ...:
                    raise
                expected = _expecting_instead(expected, self._look(path))

    def _find(self, path: str) -> Entry | None:
        """A file's size and tag, or None if the bucket has no such file."""
        try:
            return self._describe(path)
        except AbsentError as error:
            self._check_bucket(path, error)
            return None

    def _entry(self, path: str) -> Entry | None:
        """The file at a path that may also be a bucket's or a folder's, for which it is None."""
        if "/" not in path:
            return None
        try:
            return self._find(path)
        except DeniedError:
            if self._is_folder(path):
                return None
            raise

    def _look(self, path: str) -> Entry | EllipsisType | None:
        """The file that a write is about to replace, or `...` if the credentials may write but not read."""
        try:
            return self._find(path)
        except DeniedError:
            return ...

    def _read(self, path: str, restart: Callable[[], object], write: Callable[[bytes], object]) -> bool:
        """Stream a file to `write`, and return whether it exists. `restart` discards what has been written."""
        if "/" not in path:
            return False
        what = self._doing("read", path)
        download = Download(restart, write)

        def has_finished(progress: Progress) -> bool:
            furthest = download.furthest
            if download.offset and not download.tag:
                download.start_again()
            try:
                self._once(what, lambda _: download.take(self._stream(path, download.offset, progress)), progress)
            except ConflictError as error:
                download.start_again()
                raise TransientError("the file changed while it was read") from error
            except TransientError:
                if download.furthest > furthest:
                    return False  # it got further than ever, so the rest is a new request with a whole budget
                raise
            return True

        try:
            while not self.retry.run(what, has_finished):
                pass
        except AbsentError as error:
            self._check_bucket(path, error)
            return False
        self._last_seen[path] = download.tag
        return True

    def _reads_as(self, path: str, found: Entry, content: bytes | Path) -> bool:
        """Whether the stored file has this content, found out by reading it back."""
        position = 0
        same = True

        def restart() -> None:
            nonlocal position, same
            position = 0
            same = True

        def compare(chunk: bytes) -> None:
            nonlocal position, same
            same = same and chunk == part_of(content, position, len(chunk))
            position += len(chunk)

        size = size_of(content)
        return found.size == size and self._read(path, restart, compare) and same and position == size

    def _run(self, verb: str, path: str, request: Callable[[Progress], Awaitable[T]], size: int = 0) -> T:
        """Make a request, and retry it. `verb` names it in messages, and `size` is that of what it sends."""
        what = self._doing(verb, path)
        return self.retry.run(what, lambda progress: self._once(what, request, progress), size)

    def _once(self, what: str, request: Callable[[Progress], Awaitable[T]], progress: Progress) -> T:
        """Make a request on fsspec's event loop, cancel it if it stalls, and turn the client's errors into ours."""

        async def watched() -> T:
            return await progress.watch(request(progress))

        try:
            return asyncio.run_coroutine_threadsafe(watched(), get_loop()).result()
        except (TimeoutError, ConnectionError) as error:
            raise TransientError(str(error) or "no answer") from error
        except Exception as error:
            ours = self._translated(what, error)
            if ours is None:
                raise
            if isinstance(ours, RefusedError):
                ours.is_repeat = progress.is_repeat
            raise ours from error

    def _doing(self, verb: str, path: str) -> str:
        return f"{verb} {public_url(f'{self._protocol}://{path}')}"


def _expecting(found: Entry | EllipsisType | None) -> Expected:
    """The condition for replacing what a look has found."""
    return (found.tag or ...) if isinstance(found, Entry) else found


def _expecting_instead(refused: Expected, found: Entry | EllipsisType | None) -> Expected:
    """The condition for the next try. A server that refuses the very version that it has would never accept one."""
    return ... if _expecting(found) == refused else _expecting(found)


def _may_concern(expected: Expected, refusal: RefusedError) -> bool:
    """Whether it may be the condition that a server refuses. Naming a version needs the permission to read."""
    is_unreadable = isinstance(refusal, DeniedError) and expected is not None
    return is_unreadable or refusal.status in (400, 501)
