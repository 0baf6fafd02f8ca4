"""The backend for Google Cloud Storage, through its JSON API.

gcsfs supplies the options, credentials and session. Its file methods are not used, because they retry on their own,
report no progress within a request, and list a missing bucket as an empty one.
"""

from framework.core.errors import require_extra

require_extra("gs://", "gcs", "gcsfs")

import asyncio
import json
import mimetypes
from base64 import b64encode
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from hashlib import md5
from pathlib import Path
from types import EllipsisType
from typing import Any
from urllib.parse import quote, urlencode

import aiohttp
from gcsfs.core import GCSFileSystem
from google.auth import exceptions as auth
from yarl import URL

from framework.core.background import in_background
from framework.core.errors import ConfigError
from framework.core.secrets import public_url
from framework.storage.backends.base import Entry, size_of
from framework.storage.backends.bucket import BucketBackend, Expected
from framework.storage.backends.download import Chunk
from framework.storage.backends.parts import PART_SIZE, part_of
from framework.storage.progress import Progress, ReportingBody
from framework.storage.refusal import ConflictError, DeniedError, NotFoundError, RefusedError, may_pass, not_the_store
from framework.storage.retry import Retry, TransientError

_INCOMPLETE = 308
"""The status of a resumable upload that waits for more."""
_SESSION_GONE = 410
_MOST_UPLOADS = 3
_DAMAGED_ON_ITS_WAY = "match calculated MD5 hash"  # its status is 400, as for any bad request
_BINARY = {"Content-Type": "application/octet-stream"}
_CREDENTIALS_FIX = (
    "Check the credentials (GOOGLE_APPLICATION_CREDENTIALS or storage.options.token) and what they may do."
)


@dataclass(frozen=True)
class _Reply:
    status: int
    headers: Mapping[str, str]
    json: Any


class _StatusError(Exception):
    """The server has answered with an error."""

    def __init__(self, status: int, content: bytes) -> None:
        message = content.decode(errors="replace")
        with suppress(ValueError, KeyError, TypeError):  # a download's error, or a proxy's, is no JSON
            message = json.loads(content)["error"]["message"]
        super().__init__(f"{' '.join(message.split())[:300].rstrip('.')} ({status})".strip())
        self.status = status


class _DamagedError(RefusedError):
    """The server has thrown an upload away, since it did not match its checksum."""


class GCSBackend(BucketBackend):
    """A connection to one bucket. A file's tag is its generation, which is new for each write."""

    def __init__(self, url: str, options: Mapping[str, Any], retry: Retry) -> None:
        super().__init__(url, options, retry)

        async def connect(_: Progress) -> Any:
            try:
                fs = await _off_the_loop(partial(GCSFileSystem, **options, skip_instance_cache=True))
            except OSError as error:
                if type(error) is OSError:  # gcsfs could not ask Google when a bare token expires
                    raise TransientError(str(error)) from error
                raise
            await fs._set_session()
            return fs

        try:
            self._fs = self._run("connect to", "", connect)
        except (TypeError, ValueError, KeyError, OSError) as error:
            raise ConfigError(f"storage.options: {error}. These are the options of gcsfs.GCSFileSystem.") from error
        self._host = self._fs.base.removesuffix("/storage/v1/")

    @classmethod
    def locate(cls, url: str, options: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        """A URL's path, and the options. Those also let gcsfs read a generation, as in `rows.csv#123`."""
        return super().locate(url, {**GCSFileSystem._get_kwargs_from_urls(url), **options})

    def _write(self, path: str, content: bytes | Path, expected: Expected) -> str | None:
        for _ in range(_MOST_UPLOADS - 1):
            try:
                return self._write_once(path, content, expected)
            except RefusedError as refusal:
                # A damaged or expired upload cannot be continued. Its condition was not at fault, and is kept.
                if not isinstance(refusal, _DamagedError) and refusal.status != _SESSION_GONE:
                    raise
        return self._write_once(path, content, expected)

    def _write_once(self, path: str, content: bytes | Path, expected: Expected) -> str:
        bucket, _, key = path.partition("/")
        url = partial(self._url, f"upload/storage/v1/b/{_quoted(bucket)}/o", name=key, **_condition(expected))
        size = size_of(content)
        content_type = _content_type(key)
        if 0 < size <= PART_SIZE:
            body = part_of(content, 0, size)
            headers = {"Content-Type": content_type, **_checksum(md5(body, usedforsecurity=False))}
            reply = self._run("write", path, partial(self._send, "POST", url(uploadType="media"), headers, body), size)
        else:
            headers = {"X-Upload-Content-Type": content_type}
            session = self._run("write", path, partial(self._send, "POST", url(uploadType="resumable"), headers, b""))
            reply = self._upload(path, self._field(session.headers, "Location", "write", path), content, size)
        return self._field(reply.json, "generation", "write", path)

    def _upload(self, path: str, session: str, content: bytes | Path, size: int) -> _Reply:
        """Send a file part after part. Each reply says how much the server has kept."""
        kept_so_far = md5(usedforsecurity=False)

        async def send_part(offset: int, body: bytes, progress: Progress) -> _Reply:
            # The server may have kept any amount of a try that failed. Asking also finishes an empty file.
            if progress.is_repeat or not size:
                state = await self._send("PUT", session, {"Content-Range": f"bytes */{size}"}, b"", progress)
                if state.status != _INCOMPLETE or _kept(state) > offset:
                    return state
            if not body:
                raise ConflictError(f"Could not write {self._protocol}://{path}: the file shrank while it was sent.")
            headers = {**_BINARY, "Content-Range": f"bytes {offset}-{offset + len(body) - 1}/{size}"}
            if offset + len(body) == size:
                whole = kept_so_far.copy()
                whole.update(body)
                headers |= _checksum(whole)
            reply = await self._send("PUT", session, headers, body, progress)
            if reply.status == _INCOMPLETE and _kept(reply) <= offset:
                raise TransientError("the server has kept none of a part")
            return reply

        offset = 0
        while True:
            body = part_of(content, offset, min(PART_SIZE, size - offset))
            reply = self._run("write", path, partial(send_part, offset, body), len(body))
            if reply.status != _INCOMPLETE:
                return reply
            kept_so_far.update(memoryview(body)[: _kept(reply) - offset])
            offset = _kept(reply)

    async def _stream(self, path: str, offset: int, progress: Progress) -> AsyncGenerator[Chunk, None]:
        url = self._object_url(path, "download/", alt="media")
        async with self._open("GET", url, {"Range": f"bytes={offset}-"} if offset else {}) as reply:
            offset = offset if reply.status == 206 else 0
            # The offsets of a file that is stored compressed are not those of what we read.
            is_plain = reply.headers.get("x-goog-stored-content-encoding", "identity") == "identity"
            tag = reply.headers.get("x-goog-generation") if is_plain else None
            async for content in reply.content.iter_any():
                yield Chunk(offset, content, tag)
                offset += len(content)
                progress.advance()

    def _describe(self, path: str) -> Entry:
        found = self._run("read", path, partial(self._send, "GET", self._object_url(path), {}, None)).json
        return Entry(path, int(found.get("size", 0)), self._field(found, "generation", "read", path))

    def _field(self, fields: Mapping[str, Any], name: str, verb: str, path: str) -> str:
        """Read a required field of a reply. Raises RefusedError without it, since then GCS has not answered."""
        if name not in fields:
            raise not_the_store(self._doing(verb, path))
        return str(fields[name])

    def _list(self, folder: str, is_deep: bool) -> Iterator[Entry]:
        key = folder.partition("/")[2]
        prefix = f"{key}/" if key else ""
        query = {"prefix": prefix} | ({} if is_deep else {"delimiter": "/"})
        while True:
            page = self._page(folder, **query)
            for item in page.get("items", ()):
                yield Entry(item["name"].removeprefix(prefix), int(item.get("size", 0)), str(item["generation"]))
            for name in page.get("prefixes", ()):
                yield Entry(name.removeprefix(prefix), 0)
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    def _delete(self, path: str, expected: str | EllipsisType) -> None:
        url = self._object_url(path, **_condition(expected))
        self._run("delete", path, partial(self._send, "DELETE", url, {}, None))

    def _page(self, path: str, **query: str) -> Any:
        """One page of a listing of the path's bucket."""
        bucket = path.partition("/")[0]
        fields = "items(name,size,generation),prefixes,nextPageToken"
        url = self._url(f"storage/v1/b/{_quoted(bucket)}/o", fields=fields, **query)
        try:
            return self._run("list", path, partial(self._send, "GET", url, {}, None)).json
        except NotFoundError as error:
            raise RefusedError(
                f"The bucket {self._protocol}://{bucket} does not exist. "
                "Create the bucket, or correct its name in the URL.",
                error.status,
            ) from error

    def _ask_for_bucket(self, path: str) -> None:
        self._page(path, prefix=path.partition("/")[2], maxResults="1")

    def _object_url(self, path: str, api: str = "", **query: str) -> str:
        bucket, key, generation = self._fs.split_path(path)
        version = {"generation": generation} if generation else {}
        return self._url(f"{api}storage/v1/b/{_quoted(bucket)}/o/{_quoted(key)}", **version, **query)

    def _url(self, path: str, **query: str) -> str:
        return f"{self._host}/{path}?{urlencode(self._fs._get_params(query), quote_via=quote)}"

    async def _send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, progress: Progress
    ) -> _Reply:
        """Make a request with a small reply, once."""
        async with self._open(method, url, headers, ReportingBody(body, progress) if body else body) as reply:
            content = await reply.read()
            has_json = reply.status == 200 and (content or method == "GET")  # an empty reply must not list as empty
            return _Reply(reply.status, reply.headers, json.loads(content) if has_json else {})

    @asynccontextmanager
    async def _open(
        self, method: str, url: str, headers: Mapping[str, str], body: ReportingBody | bytes | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A reply whose body is yet to be read."""
        signed = dict(headers)
        await _off_the_loop(partial(self._fs.credentials.apply, signed))  # it may have to renew the token
        async with self._fs.session.request(
            method,
            URL(url, encoded=True),
            headers=signed,
            data=body,
            allow_redirects=method == "GET",
            timeout=aiohttp.ClientTimeout(),  # the default limits the whole transfer to five minutes
        ) as reply:
            if reply.status >= 400:
                raise _StatusError(reply.status, await reply.read())
            yield reply

    def _translated(self, what: str, error: Exception) -> Exception | None:
        if isinstance(error, aiohttp.ClientError | auth.TransportError):
            return TransientError(public_url(str(error)) or "no answer")  # an upload's URL is its credential
        for cause in (error, error.__cause__):  # gcsfs wraps a failure to renew the token
            if isinstance(cause, auth.GoogleAuthError):
                reason = str(cause.args[0] if cause.args else cause).rstrip(".")
                if cause.retryable:
                    return TransientError(reason)
                return RefusedError(f"Could not {what}: {reason}. {_CREDENTIALS_FIX}")
        if isinstance(error, json.JSONDecodeError):
            return not_the_store(what)
        if not isinstance(error, _StatusError):
            return None
        if may_pass(error.status):
            return TransientError(str(error))
        if _DAMAGED_ON_ITS_WAY in str(error):
            return _DamagedError(f"Could not {what}: {error}. Check the network, and any proxy.")
        kinds = {403: DeniedError, 404: NotFoundError, 410: ConflictError, 412: ConflictError, 416: ConflictError}
        fix = _CREDENTIALS_FIX if error.status in (401, 403) else "Check the URL and storage.options."
        return kinds.get(error.status, RefusedError)(f"Could not {what}: {error}. {fix}", error.status)


async def _off_the_loop(call: "partial[Any]") -> Any:
    """Wait for a blocking call, which is left behind if the wait is cancelled."""
    return await asyncio.shield(asyncio.wrap_future(in_background(call)))


def _content_type(key: str) -> str:
    """The type under which a browser gets the file, so that it shows a report and does not download it."""
    content_type, encoding = mimetypes.guess_type(key)
    return content_type if content_type and not encoding else _BINARY["Content-Type"]


def _checksum(digest: Any) -> dict[str, str]:
    """The header by which the server refuses an upload that was damaged on its way."""
    return {"X-Goog-Hash": f"md5={b64encode(digest.digest()).decode()}"}


def _condition(expected: Expected) -> dict[str, str]:
    """The query that lets a request change only what is expected. An absent file has the generation 0."""
    return {} if expected is ... else {"ifGenerationMatch": expected or "0"}


def _kept(reply: _Reply) -> int:
    """The bytes that an unfinished upload has so far."""
    return int(reply.headers["Range"].rpartition("-")[2]) + 1 if "Range" in reply.headers else 0


def _quoted(name: str) -> str:
    return quote(name, safe="")
