"""One backend for each kind of store, and the choice among them by a URL's protocol.

| Protocol | Module |
|---|---|
| A local path, `file` | `local.py` |
| `s3` | `s3.py` |
| `oss` | `s3.py`, with the options from `oss.py` |
| Any other that fsspec knows, such as `gs`, `az`, `http` and `sftp` | `generic.py` |

To add a store:

1. If fsspec has a file system for its protocol, install that. `generic.py` then serves it with no new code.
2. Otherwise, or if that file system cannot keep the promises in `base.py`, subclass `Backend` in a new module here and
   return it from `connect`. Import the module inside `connect`, so that only its users load its client library.
3. List any other spelling of the protocol in `_ALIASES`, and the package that users must install in `_PACKAGES`.
4. To offer `storage=<name>`, add `conf/storage/<name>.yaml`, and list the variable that it reads in `URL_VARIABLES`.
5. Add it to the `store` fixture in `tests/storage/test_backends.py`, and to the table in `docs/storage.md`.
"""

import re
from collections.abc import Mapping
from typing import Any

from framework.core import urls
from framework.core.errors import ConfigError
from framework.core.secrets import split_user_info
from framework.storage.backends import oss
from framework.storage.backends.base import Backend
from framework.storage.backends.local import LocalBackend, MirroredBackend
from framework.storage.retry import Retry

URL_VARIABLES = {
    "s3": "FRAMEWORK_S3_URL",
    "gs": "FRAMEWORK_GCS_URL",
    "az": "FRAMEWORK_AZURE_URL",
    "oss": "FRAMEWORK_OSS_URL",
}
"""For each protocol with a preset in `conf/storage`, the environment variable from which it takes `storage.url`."""

_ALIASES = {"local": "file", "s3a": "s3", "gcs": "gs", "abfs": "az", "abfss": "az"}
_PACKAGES = {"gs": "gcsfs", "az": "adlfs"}
_S3_PROTOCOLS = ("s3", "oss")


def protocol_of(url: str) -> str:
    """A URL's protocol in its main spelling, such as `s3` for `s3a://`. That of a local path is `file`."""
    protocol = urls.split(url)[0]
    return _ALIASES.get(protocol, protocol)


def default_url(protocol: str | None) -> str | None:
    """The `storage.url` that the environment implies for a protocol, if any."""
    return oss.default_url() if protocol == "oss" else None


def local_backend(mirrored: bool = False) -> Backend:
    """The backend for paths on this machine. `mirrored` is for a folder that SageMaker's agent uploads."""
    return MirroredBackend() if mirrored else LocalBackend()


def path_and_options(url: str, options: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """A remote URL's path as its backend takes it, and the options to connect with.

    For S3 and OSS, credentials in the URL move to the options.
    """
    protocol, path = urls.split(url)
    options = dict(options)
    if protocol_of(url) in _S3_PROTOCOLS:
        bare, key, secret = split_user_info(url)
        path = re.sub("/+", "/", urls.split(bare)[1]).strip("/")
        if not path:
            raise ConfigError(f"The URL '{bare}' names no bucket. Write it as {protocol}://<bucket>/<folder>.")
        if secret:
            options |= {"key": key, "secret": secret}
        if protocol == "oss":
            options = oss.options(path.partition("/")[0], options)
    return path, options


def connect(url: str, options: Mapping[str, Any], retry: Retry) -> Backend:
    """A new backend for a remote URL. This is where its client library is first imported."""
    protocol = protocol_of(url)
    if protocol in _S3_PROTOCOLS:
        from framework.storage.backends.s3 import S3Backend

        return S3Backend(options, retry)
    from framework.storage.backends.generic import GenericBackend

    return GenericBackend(url, options, retry, package=_PACKAGES.get(protocol))
