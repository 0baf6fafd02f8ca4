"""Keeps a local copy of starting weights that lie at a URL, and renews it when the server has others."""

import hashlib
import logging
import re
import shutil
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

from framework.core.errors import ConfigError, StorageError
from framework.core.secrets import public_url
from framework.storage.refusal import may_pass

log = logging.getLogger(__name__)

_HASH_IN_NAME = re.compile(r"-([0-9a-f]{8,})\.")  # as in resnet50-0676ba61.pth
_SILENT_SECONDS = 60


def local_copy(url: str, cache: Path) -> Path:
    """The file in `cache` that holds what the URL has now.

    Each URL gets a folder of its own, since PyTorch would take any cached file of the same base name.
    """
    name = Path(urlsplit(url).path).name
    own = cache / hashlib.sha256(url.encode()).hexdigest()[:32] / name  # the hash gives away no credentials
    for path in (cache / name, own):
        if _matches_its_name(path):
            return path
    try:
        _renew(url, own)
    except (OSError, HTTPException) as error:
        problem = f"Could not download {public_url(url)}: {error}."
        if own.exists():
            log.warning("%s The copy from an earlier download is used, which may be out of date.", problem)
        elif isinstance(error, HTTPError) and not may_pass(error.code):
            raise ConfigError(f"{problem} Correct the URL of the starting weights.") from error
        else:
            raise StorageError(f"{problem} Run the same command again.") from error
    return own


def _matches_its_name(path: Path) -> bool:
    """Whether a file has the hash that its name states. So a model zoo's file, once cached, needs no network."""
    if not (path.is_file() and (stated := _HASH_IN_NAME.search(path.name))):
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().startswith(stated[1])


def _renew(url: str, copy: Path) -> None:
    """Download the URL, unless the reply's headers show the version that is here."""
    stamp = copy.with_name(f"{copy.name}.version")
    # A GET, since a signed URL allows no other method. Some servers refuse Python's own user agent.
    with urlopen(Request(url, headers={"User-Agent": "durable-training"}), timeout=_SILENT_SECONDS) as reply:
        version = (reply.headers["ETag"] or reply.headers["Last-Modified"] or "").encode()
        if version and copy.exists() and stamp.exists() and stamp.read_bytes() == version:
            return
        log.info("Downloading %s.", public_url(url))
        stamp.unlink(missing_ok=True)
        _save(reply, copy)
    stamp.write_bytes(version)


def _save(reply: HTTPResponse, target: Path) -> None:
    """Write a reply's body to a file, which appears only once it is whole."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=target.parent) as folder:
        unfinished = Path(folder, target.name)
        with unfinished.open("wb") as file:
            shutil.copyfileobj(reply, file)
        if reply.length:  # reading in pieces takes a cut connection for the end
            raise ConnectionError(f"the reply ended {reply.length:,} bytes early")
        unfinished.replace(target)
