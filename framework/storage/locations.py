"""Turns paths and URLs into stores. A client library is imported when its protocol is first used."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import PositiveFloat

from framework.core import urls
from framework.core.annotations import OutputUrl
from framework.core.errors import ConfigError
from framework.core.secrets import public_url, split_user_info
from framework.storage.backends import oss
from framework.storage.backends.base import Backend
from framework.storage.backends.local import LocalBackend, MirroredBackend
from framework.storage.retry import Retry
from framework.storage.store import Store

_ALIASES = {"local": "file", "s3a": "s3", "gcs": "gs", "abfs": "az", "abfss": "az"}
_S3_PROTOCOLS = ("s3", "oss")


class Storage:
    """The `storage` settings: where runs live, and how to reach that place and others."""

    def __init__(
        self,
        url: OutputUrl | None = "runs",
        options: dict[str, Any] | None = None,
        retry_seconds: PositiveFloat = 300,
        protocol: str | None = None,
        mirrored: bool = False,
    ) -> None:
        url = url or (oss.default_url() if protocol == "oss" else None)
        if not url:
            variable = f" or set FRAMEWORK_{_VARIABLES[protocol]}_URL" if protocol in _VARIABLES else ""
            raise ConfigError(f"storage.url is not set. Add storage.url={protocol or 's3'}://<bucket>/runs{variable}.")
        urls.check_spelling(url, "storage.url")
        if protocol and _kind(url) != protocol:
            raise ConfigError(f"storage.url is '{public_url(url)}', but this storage needs {protocol}://<bucket>/...")
        self._url, self.retry_seconds = url, retry_seconds
        self._local = MirroredBackend() if mirrored else LocalBackend()
        self._options = {name: value for name, value in (options or {}).items() if value is not None}
        self._backends: dict[tuple[str, ...], Backend] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Another process opens its own connections."""
        return {**vars(self), "_backends": {}}

    @property
    def root(self) -> Store:
        """The folder that holds the runs."""
        return self.open(self._url)

    def open(self, url: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> Store:
        """Any path or URL. It gets `storage.options` if it shares the storage's protocol, and then `options`."""
        url = os.fspath(url)
        urls.check_spelling(url, "A path among the settings")
        protocol, path = urls.split(url)
        if _kind(url) == "file":
            return Store(
                self._local if url == self._url else LocalBackend(),
                "file",
                os.path.normpath(Path(path).expanduser().absolute()),
            )
        # With local storage the options can only be meant for the inputs.
        shared = self._options if _kind(self._url) in (_kind(url), "file") else {}
        settings = {**shared, **(options or {})}
        if _kind(url) in _S3_PROTOCOLS:
            bare, key, secret = split_user_info(url)
            path = re.sub("/+", "/", urls.split(bare)[1]).strip("/")
            if not path:
                raise ConfigError(f"The URL '{bare}' names no bucket. Write it as {protocol}://<bucket>/<folder>.")
            settings |= {"key": key, "secret": secret} if secret else {}
            settings = oss.options(path.partition("/")[0], settings) if protocol == "oss" else settings
        place = (protocol, path.partition("/")[0], repr(settings))
        if place not in self._backends:
            self._backends[place] = self._connect(url, settings)
        return Store(self._backends[place], protocol, path.rstrip("/"))

    def _connect(self, url: str, options: dict[str, Any]) -> Backend:
        retry = Retry(self.retry_seconds)
        if _kind(url) in _S3_PROTOCOLS:
            from framework.storage.backends.s3 import S3Backend

            return S3Backend(options, retry)
        from framework.storage.backends.generic import GenericBackend

        return GenericBackend(urls.split(url)[0], url, options, retry)


_VARIABLES = {"s3": "S3", "gs": "GCS", "az": "AZURE", "oss": "OSS"}


def _kind(url: str) -> str:
    protocol = urls.split(url)[0]
    return _ALIASES.get(protocol, protocol)
