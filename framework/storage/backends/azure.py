"""The backend for Azure Blob Storage.

adlfs supplies the options and credentials. Requests go to Azure's own client, because the file methods of adlfs retry
on their own, hold gigabytes in memory, and list a missing container as an empty one.
"""

from framework.core.errors import require_extra

require_extra("az://", "azure", "adlfs")

import logging
import weakref
import zlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from types import EllipsisType
from typing import Any, TypeVar
from uuid import uuid4

import aiohttp
from adlfs import AzureBlobFileSystem
from azure.core import MatchConditions
from azure.core import exceptions as azure
from azure.core.pipeline.transport import AioHttpTransport, HttpRequest
from azure.storage.blob.aio import BlobPrefix, BlobServiceClient
from fsspec.asyn import get_loop, sync
from yarl import URL

from framework.core.errors import ConfigError
from framework.core.secrets import public_url
from framework.storage.backends.base import Entry, size_of
from framework.storage.backends.bucket import BucketBackend, Expected
from framework.storage.backends.download import Chunk
from framework.storage.backends.parts import PART_SIZE, part_of, send_parts
from framework.storage.progress import Progress, ReportingBody
from framework.storage.refusal import AbsentError, ConflictError, DeniedError, RefusedError, may_pass, not_the_store
from framework.storage.retry import Retry, TransientError

T = TypeVar("T")

_PAGE_SIZE = 1000
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_CONFLICTS = ("ConditionNotMet", "BlobAlreadyExists", "InvalidBlockList", "InvalidRange")
_FOLDER_MARKS = ("hdi_isfolder", "is_directory")
"""The metadata by which an account with a hierarchical namespace, and adlfs, mark a blob as a folder."""
_CREDENTIALS_FIX = "Check the credentials (the AZURE_STORAGE_* variables or storage.options) and what they may do."

_progress: ContextVar[Progress] = ContextVar("progress")
"""The progress of the current request. The client has no other way to pass it to the transport."""
_wire_log = logging.getLogger(f"{__name__}.wire")
_wire_log.disabled = True  # the client would log the headers of each request as information


class _ReportingTransport(AioHttpTransport):  # type: ignore[misc]
    """Reports the bytes of each upload as progress."""

    has_sent = False
    """Whether any request has got past the credentials."""

    async def send(self, request: Any, **config: Any) -> Any:
        self.has_sent = True
        if isinstance(request.data, bytes) and request.data:
            request.data = ReportingBody(request.data, _progress.get())
        response = await super().send(request, **config)
        if response.status_code < 300 and "x-ms-request-id" not in response.headers:
            response.internal_response.close()
            raise azure.DecodeError("It is no reply of Azure's.")
        return response


class _StatusError(Exception):
    """The server has answered a download with an error. It has the fields of the client's own errors."""

    def __init__(self, reply: aiohttp.ClientResponse) -> None:
        super().__init__(reply.reason)
        self.status_code = reply.status
        self.error_code = reply.headers.get("x-ms-error-code")


class AzureBackend(BucketBackend):
    """A connection to one storage account. Its containers are the buckets."""

    def __init__(self, url: str, options: Mapping[str, Any], retry: Retry) -> None:
        super().__init__(url, options, retry)
        try:
            self._fs = AzureBlobFileSystem(**options, skip_instance_cache=True)  # it closes the credentials at exit
        except (TypeError, ValueError) as error:
            raise ConfigError(
                f"Azure cannot be reached with these settings: {error}. Set AZURE_STORAGE_CONNECTION_STRING, or give "
                "the options of adlfs.AzureBlobFileSystem as storage.options."
            ) from error
        self._transport = _ReportingTransport(connection_timeout=None, read_timeout=None)
        self._client = BlobServiceClient(
            self._fs.service_client.url,
            self._fs.service_client.credential,
            transport=self._transport,
            logger=_wire_log,
            retry_total=0,
        )
        weakref.finalize(self._fs, sync, get_loop(), self._client.close)

    @classmethod
    def locate(cls, url: str, options: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        """A URL's path, and the options with what the URL says of the account, or of a version (`?versionid=`)."""
        return super().locate(url, {**AzureBlobFileSystem._get_kwargs_from_urls(url), **options})

    def remove_empty_folders(self, folder: str) -> None:
        """Remove the blobs that mark empty folders. With a hierarchical namespace, those outlast their files."""
        entries = list(self._list(folder, is_deep=True))
        files = [f"{folder}/{entry.name}" for entry in entries if entry.tag]
        inner = [f"{folder}/{entry.name}" for entry in entries if not entry.tag]
        for path in sorted({*inner, f"{folder}/"}, reverse=True):
            if not any(file.startswith(path) for file in files) and self.size(path.rstrip("/")) is None:
                with suppress(RefusedError):  # it is no blob, or has just got a file
                    self._delete(path.rstrip("/"), ...)

    def _write(self, path: str, content: bytes | Path, expected: Expected) -> str | None:
        blob = self._blob(path)
        condition = _condition(expected)
        size = size_of(content)
        if size <= PART_SIZE:
            body = part_of(content, 0, size)
            reply = self._call("write", path, lambda: blob.upload_blob(body, overwrite=True, **condition), size)
            return _tag(reply["etag"])
        upload = uuid4().hex

        def send(number: int, body: bytes) -> str:
            # All of a blob's blocks must have names of one length. This is the length that the client itself gives.
            block = f"{upload}{number:016}"
            self._call("write", path, lambda: blob.stage_block(block, body), len(body))
            return block

        blocks = send_parts(content, send)
        return _tag(self._call("write", path, lambda: blob.commit_block_list(blocks, **condition))["etag"])

    async def _stream(self, path: str, offset: int, progress: Progress) -> AsyncGenerator[Chunk, None]:
        # The client's own download holds each range in memory, and reports nothing until all of it has come.
        blob = self._blob(path)
        headers = {"x-ms-version": blob.api_version} | ({"x-ms-range": f"bytes={offset}-"} if offset else {})
        url = URL(blob.url, encoded=True)
        url = url.extend_query(versionid=blob.version_id) if blob.version_id else url
        sent = await self._client._pipeline.run(HttpRequest("GET", str(url), headers), stream=True)
        async with sent.http_response.internal_response as reply:
            if reply.status >= 300:
                raise _StatusError(reply)
            metadata = {name: reply.headers.get(f"x-ms-meta-{name}") for name in _FOLDER_MARKS}
            if _is_folder(reply.content_length, metadata):
                raise AbsentError(path)
            offset = offset if reply.status == 206 else 0
            is_compressed = reply.headers.get("Content-Encoding", "").lower() in ("gzip", "deflate")
            unpack = zlib.decompressobj(_GZIP_OR_ZLIB) if is_compressed else None
            # The offsets of a file that is stored compressed are not those of what we read.
            tag = None if unpack else _tag(reply.headers.get("ETag", ""))
            async for received in reply.content.iter_any():
                content = unpack.decompress(received) if unpack else received
                yield Chunk(offset, content, tag)
                offset += len(content)
                progress.advance()
            if unpack and reply.content_length and (not unpack.eof or unpack.unused_data):
                raise RefusedError(
                    f"Could not {self._doing('read', path)}: it is stored compressed, and is cut short or has several "
                    "parts. Upload it again in one piece, or without Content-Encoding."
                )

    def _describe(self, path: str) -> Entry:
        found = self._call("read", path, self._blob(path).get_blob_properties)
        if _is_folder(found.size, found.metadata):
            raise AbsentError(path)
        return Entry(path, found.size, _tag(found.etag))

    def _list(self, folder: str, is_deep: bool) -> Iterator[Entry]:
        name, key = _split(folder)
        prefix = f"{key}/" if key else ""
        container = self._client.get_container_client(name)
        listing = container.list_blobs if is_deep else container.walk_blobs
        token = None

        async def next_page() -> tuple[list[Any], str | None]:
            pages = listing(prefix, include=["metadata"], results_per_page=_PAGE_SIZE).by_page(token)
            return [item async for item in await anext(pages)], pages.continuation_token

        while True:
            items, token = self._call("list", folder, next_page)
            for item in items:
                relative = item.name.removeprefix(prefix)
                if isinstance(item, BlobPrefix) or _is_folder(item.size, item.metadata):
                    yield Entry(f"{relative.rstrip('/')}/" if relative else "", 0)
                else:
                    yield Entry(relative, item.size, _tag(item.etag))
            if not token:
                return

    def _delete(self, path: str, expected: str | EllipsisType) -> None:
        blob = self._blob(path)
        self._call("delete", path, lambda: blob.delete_blob(delete_snapshots="include", **_condition(expected)))

    def _blob(self, path: str) -> Any:
        container, key = _split(path)
        if not key:
            raise AbsentError(f"{self._protocol}://{path} is a container, not a file.")
        key, _, version = key.partition("?versionid=") if self._fs.version_aware else (key, "", "")
        return self._client.get_blob_client(container, key, version_id=version or None)

    def _call(self, verb: str, path: str, request: Callable[[], Awaitable[T]], size: int = 0) -> T:
        async def reporting(progress: Progress) -> T:
            _progress.set(progress)
            return await request()

        return self._run(verb, path, reporting, size)

    def _translated(self, what: str, error: Exception) -> Exception | None:
        if isinstance(error, azure.DeserializationError | azure.DecodeError):
            return not_the_store(what)
        if isinstance(error, zlib.error):
            return RefusedError(f"Could not {what}: it is not compressed as its Content-Encoding says. Correct that.")
        if not isinstance(error, azure.AzureError | aiohttp.ClientError | _StatusError):
            return None
        message = public_url(str(error).partition("\n")[0]).rstrip(".")  # it may quote a signed URL
        status = getattr(error, "status_code", None) or 0
        code = getattr(error, "error_code", None) or ""
        code = getattr(code, "value", code)
        # Azure's credentials give one error for all causes. If they have worked before, the network is the likely one.
        if isinstance(error, azure.ClientAuthenticationError) and not status and self._transport.has_sent:
            return TransientError(message)
        if isinstance(error, azure.ClientAuthenticationError) or status in (401, 403):
            kind = RefusedError if code == "AuthenticationFailed" or status != 403 else DeniedError
            return kind(f"Could not {what}: {message}. {_CREDENTIALS_FIX}", status)
        if status < 400 or may_pass(status):
            return TransientError(message or "no answer")
        if code == "ContainerNotFound":
            fix = "Create the container, or correct its name in the URL."
        else:
            # A private container answers a request without credentials with 404 too.
            fix = _CREDENTIALS_FIX if code == "ResourceNotFound" else "Check the URL and storage.options."
        kind = AbsentError if code == "BlobNotFound" else ConflictError if code in _CONFLICTS else RefusedError
        return kind(f"Could not {what}: {message} ({code or status}). {fix}", status)


def _split(path: str) -> tuple[str, str]:
    """A path's container and key. It may begin with `container`, `container@<host>` or `<host>/container`."""
    first, _, key = path.partition("/")
    if "@" not in first and first.endswith(".core.windows.net"):
        first, _, key = key.partition("/")
    return first.partition("@")[0], key


def _condition(expected: Expected) -> dict[str, Any]:
    """The arguments that let a request change only what is expected."""
    if expected is ...:
        return {}
    if expected is None:
        return {"match_condition": MatchConditions.IfMissing}
    return {"match_condition": MatchConditions.IfNotModified, "etag": f'"{expected}"'}


def _is_folder(size: int | None, metadata: Mapping[str, str | None] | None) -> bool:
    marks = {name.lower(): value.lower() for name, value in (metadata or {}).items() if value}
    return not size and any(marks.get(name) == "true" for name in _FOLDER_MARKS)


def _tag(etag: str) -> str:
    """An ETag without its quotes, which a listing leaves out."""
    return etag.strip('"')
