"""Keeps a local copy of starting weights that lie at a URL, and renews it when the server has others."""

import hashlib
import logging
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from http.client import HTTPException, HTTPResponse, InvalidURL
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

from framework.core.errors import ConfigError, FrameworkError, StorageError
from framework.core.secrets import public_url
from framework.storage.refusal import may_pass

log = logging.getLogger(__name__)

T = TypeVar("T")

_HASH_IN_NAME = re.compile(r"-([0-9a-f]{8,})\.")  # as in resnet50-0676ba61.pth
_SILENT_SECONDS = 60

_any_copy_will_do = ContextVar("any_copy_will_do", default=False)


@contextmanager
def copies_not_renewed() -> Iterator[None]:
    """Use cached downloads without asking the server, within this block. A resume replaces those weights anyway."""
    token = _any_copy_will_do.set(True)
    try:
        yield
    finally:
        _any_copy_will_do.reset(token)


def load(url: str, cache: Path, read: Callable[[Path], T]) -> T:
    """Download a URL into `cache` unless it is current there, and return what `read` makes of the file.

    Each URL gets a folder of its own, since PyTorch would take any cached file of the same base name.
    """
    name = Path(urlsplit(url).path).name
    copy = cache / hashlib.sha256(url.encode()).hexdigest()[:32] / name  # the hash gives away no credentials
    for path in (cache / name, copy):
        if _matches_its_name(path):
            return read(path)
    if copy.exists() and _any_copy_will_do.get():
        return read(copy)

    try:
        # A GET, since a signed URL allows no other method. Some servers refuse Python's own user agent.
        reply = urlopen(Request(url, headers={"User-Agent": "durable-training"}), timeout=_SILENT_SECONDS)
    except (OSError, HTTPException) as error:
        if not copy.exists():
            raise _failure(url, error) from None
        log.warning("%s The copy from an earlier download is used, which may be out of date.", _problem(url, error))
        return read(copy)
    with reply:
        return _read_current(url, reply, copy, read)


def _matches_its_name(path: Path) -> bool:
    """Whether a file has the hash that its name states. So a model zoo's file, once cached, needs no network."""
    if not (path.is_file() and (stated := _HASH_IN_NAME.search(path.name))):
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().startswith(stated[1])


def _read_current(url: str, reply: HTTPResponse, copy: Path, read: Callable[[Path], T]) -> T:
    """Read the copy if the reply's headers show its version, and otherwise the reply's body.

    The body replaces the copy only once it has been read, so a login page never takes the place of good weights.
    """
    stamp = copy.with_name(f"{copy.name}.version")
    version = (reply.headers["ETag"] or reply.headers["Last-Modified"] or "").encode()
    if version and copy.exists() and stamp.exists() and stamp.read_bytes() == version:
        return read(copy)

    log.info("Downloading %s.", public_url(url))
    copy.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=copy.parent) as folder:
        download = Path(folder, copy.name)
        try:
            _save(reply, download)
        except (OSError, HTTPException) as error:
            raise _failure(url, error) from None
        weights = read(download)
        stamp.unlink(missing_ok=True)
        download.replace(copy)
    stamp.write_bytes(version)
    return weights


def _save(reply: HTTPResponse, target: Path) -> None:
    with target.open("wb") as file:
        shutil.copyfileobj(reply, file)
    if reply.length:  # reading in pieces takes a cut connection for the end
        raise ConnectionError(f"the reply ended {reply.length:,} bytes early")


def _failure(url: str, error: Exception) -> FrameworkError:
    """The error for a download that has failed, by whether a rerun can help."""
    if isinstance(error, InvalidURL) or (isinstance(error, HTTPError) and not may_pass(error.code)):
        return ConfigError(f"{_problem(url, error)} Correct the URL of the starting weights.")
    return StorageError(f"{_problem(url, error)} Run the same command again.")


def _problem(url: str, error: Exception) -> str:
    if isinstance(error, InvalidURL):  # its text quotes the URL, and we cannot tell which parts of that are secret
        return "Could not download a checkpoint: its URL has a space, a password or a bad port."
    return f"Could not download {public_url(url)}: {error}."
