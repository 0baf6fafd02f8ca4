"""The backend for S3, and for stores that speak its protocol.

s3fs supplies the options, credentials and event loop. Requests go to its client directly, because its file methods
retry on their own, expand patterns and report a dead server as an absent file.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import copy
from hashlib import md5
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
from botocore import exceptions as aws
from s3fs import S3FileSystem

from framework.core.errors import ConfigError, StorageError
from framework.storage.backends.base import Backend, Entry, size_of
from framework.storage.retry import Retry, SingleTry, TransientError

T = TypeVar("T")

_PART_SIZE = 16 * 2**20
_PARTS_AT_ONCE = 4
_MOST_PARTS = 10_000
_MOST_DELETES = 1000
_CLIENT = {
    "max_pool_connections": 64,
    "parameter_validation": False,
    "request_checksum_calculation": "when_required",
    "response_checksum_validation": "when_required",
    "retries": {"total_max_attempts": 1, "mode": "standard"},
    "read_timeout": None,
    "user_agent": "durable-training",  # composing the default takes a seventh of a small request's time
}
_ABSENT = ("NoSuchKey", "404", "NotFound")
_PASSING = ("RequestTimeout", "IncompleteBody", "ConditionalRequestConflict", "OperationAborted", "SlowDown")
"""The error codes that a retry may cure."""
_NETWORK = (
    TimeoutError,
    ConnectionError,
    aiohttp.ClientError,
    aws.ConnectionError,
    aws.HTTPClientError,
    aws.IncompleteReadError,
)


class _RefusedError(StorageError):
    """The server refused a request. `code` is S3's name for the reason, such as `NoSuchKey`."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self.code = code


class S3Backend(Backend):
    """A connection to S3. A path is a bucket and a key, as in `bucket/runs/a`. Large files are sent in parts."""

    def __init__(self, options: Mapping[str, Any], retry: Retry) -> None:
        self._retry = retry
        config = {**_CLIENT, **options.get("config_kwargs", {})}
        try:
            self._fs = S3FileSystem(**{**options, "config_kwargs": config}, skip_instance_cache=True)
            self._client = self._run("connect to S3", lambda timeout: asyncio.wait_for(self._fs.set_session(), timeout))
        except (TypeError, ValueError) as error:
            raise ConfigError(f"storage.options: {error}. These are the options of s3fs.S3FileSystem.") from error
        # Waiting for "100 Continue" costs a round trip on every upload.
        self._client.meta.events.register("before-sign.s3", _drop_expect_header)

    def put(self, path: str, content: bytes | Path) -> None:
        size = size_of(content)
        if size > _PART_SIZE:
            self._put_parts(path, content, size)
        else:
            self._request("write", "put_object", path, Body=_part(content, 0, size))

    def create(self, path: str, content: bytes) -> None:
        try:
            self._request("write", "put_object", path, Body=content, IfNoneMatch="*")
        except _RefusedError as error:
            if error.code == "NotImplemented":
                self.put(path, content)  # no worse than a store that ignores the condition; callers probe for that
            elif error.code != "PreconditionFailed":
                raise

    def get(self, path: str) -> bytes | None:
        chunks: list[bytes] = []
        return b"".join(chunks) if self._read(path, chunks.clear, chunks.append) else None

    def download(self, path: str, target: Path) -> bool:
        with target.open("ab") as file:
            return self._read(path, lambda: file.truncate(0), file.write)

    def size(self, path: str) -> int | None:
        found = self._head(path)
        return int(found["ContentLength"]) if found else None

    def tag(self, path: str) -> str | None:
        return (self._head(path) or {}).get("ETag")

    def files(self, folder: str) -> list[Entry]:
        return [
            Entry(item["Key"].removeprefix(prefix), item["Size"], item.get("ETag"))
            for prefix, page in self._pages(folder)
            for item in page.get("Contents", ())
            if not item["Key"].endswith("/")
        ]

    def folders(self, folder: str) -> list[str]:
        return [
            item["Prefix"].removeprefix(prefix).rstrip("/")
            for prefix, page in self._pages(folder, Delimiter="/")
            for item in page.get("CommonPrefixes", ())
        ]

    def delete(self, paths: Sequence[str]) -> Sequence[str]:
        for start in range(0, len(paths), _MOST_DELETES):
            for path in self._delete_together(paths[start : start + _MOST_DELETES]):
                self._request("delete", "delete_object", path)
        return ()

    def holds(self, path: str, entry: Entry, content: bytes | Path) -> bool:
        """Compare content with the listed ETag, without a request.

        An ETag is the MD5 of the content, or of its parts' MD5s. Under KMS encryption it is neither.
        """
        part_size = _part_size(entry.size)
        starts = range(0, entry.size or 1, part_size)
        sums = [md5(_part(content, start, part_size), usedforsecurity=False) for start in starts]
        whole = md5(b"".join(part.digest() for part in sums), usedforsecurity=False)
        expected = f"{whole.hexdigest()}-{len(sums)}" if len(sums) > 1 else sums[0].hexdigest()
        return (entry.tag or "").strip('"').lower() == expected

    def trying_once(self, seconds: float) -> Backend:
        impatient = copy(self)
        impatient._retry = SingleTry(seconds)
        return impatient

    def _head(self, path: str) -> dict[str, Any] | None:
        """A file's description, or None if it is absent."""
        if "/" not in path:
            return None
        try:
            return self._request("read", "head_object", path)
        except _RefusedError as error:
            if error.code in _ABSENT:
                return None
            raise

    def _delete_together(self, paths: Sequence[str]) -> Sequence[str]:
        """Try one request for all. Returns the paths to delete one by one, since not every store accepts it."""
        if len(paths) > 1:
            bucket = paths[0].partition("/")[0]
            keys = [{"Key": path.partition("/")[2]} for path in paths]
            with suppress(_RefusedError):
                reply = self._request("delete from", "delete_objects", bucket, Delete={"Objects": keys, "Quiet": True})
                return [f"{bucket}/{failure['Key']}" for failure in reply.get("Errors", ())]
        return paths

    def _pages(self, folder: str, **arguments: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each page of a folder's listing, with the prefix that its keys share."""
        bucket, _, key = folder.partition("/")
        prefix = f"{key}/" if key else ""
        while True:
            page = self._request("list", "list_objects_v2", bucket, Prefix=prefix, **arguments)
            yield prefix, page
            if not page.get("IsTruncated"):
                return
            arguments["ContinuationToken"] = page["NextContinuationToken"]

    def _read(self, path: str, restart: Callable[[], object], write: Callable[[bytes], object]) -> bool:
        """Stream a file to `write`, and return whether it exists.

        `restart` is called before each try, to discard what an earlier one has written.
        """

        async def stream(timeout: float) -> None:
            restart()
            reply = await asyncio.wait_for(self._send("get_object", path), timeout)
            try:
                while chunk := await asyncio.wait_for(reply["Body"].read(2**20), timeout):
                    write(chunk)
            finally:
                reply["Body"].close()

        try:
            self._run(f"read s3://{path}", stream)
        except _RefusedError as error:
            if error.code in _ABSENT:
                return False
            raise
        return True

    def _put_parts(self, path: str, content: bytes | Path, size: int) -> None:
        """Write a large file as a multipart upload, which is aborted if it fails."""
        upload = self._request("write", "create_multipart_upload", path)["UploadId"]
        part_size = _part_size(size)

        def send(start: int) -> dict[str, Any]:
            number = start // part_size + 1
            body = _part(content, start, part_size)
            reply = self._request("write", "upload_part", path, UploadId=upload, PartNumber=number, Body=body)
            return {"PartNumber": number, "ETag": reply["ETag"]}

        try:
            with ThreadPoolExecutor(_PARTS_AT_ONCE) as pool:
                parts = list(pool.map(send, range(0, size, part_size)))
            self._request("write", "complete_multipart_upload", path, UploadId=upload, MultipartUpload={"Parts": parts})
        except BaseException as error:
            # When the reply to a completion is lost, the repeated request finds its upload gone.
            if (
                isinstance(error, _RefusedError)
                and error.code == "NoSuchUpload"
                and self._reads_as(path, content, size)
            ):
                return
            with suppress(StorageError):
                self._request("write", "abort_multipart_upload", path, UploadId=upload)
            raise

    def _reads_as(self, path: str, content: bytes | Path, size: int) -> bool:
        """Whether the stored file has this content, found out by reading it back."""
        position = 0
        same = True

        def restart() -> None:
            nonlocal position, same
            position = 0
            same = True

        def compare(chunk: bytes) -> None:
            nonlocal position, same
            same = same and chunk == _part(content, position, len(chunk))
            position += len(chunk)

        return self._read(path, restart, compare) and same and position == size

    def _request(self, verb: str, operation: str, path: str, **arguments: Any) -> dict[str, Any]:
        """Call one S3 operation, with a deadline and retries. `verb` names it in messages."""
        return self._run(
            f"{verb} s3://{path}",
            lambda timeout: asyncio.wait_for(self._send(operation, path, **arguments), timeout),
            len(arguments.get("Body", b"")),
        )

    async def _send(self, operation: str, path: str, **arguments: Any) -> dict[str, Any]:
        """Call one S3 operation once."""
        bucket, _, key = path.partition("/")
        model = self._client.meta.service_model.operation_model(self._client.meta.method_to_api_mapping[operation])
        shared = {**self._fs.req_kw, **self._fs.s3_additional_kwargs}  # encryption, requester pays and the like
        arguments |= {name: value for name, value in shared.items() if name in model.input_shape.members}
        reply: dict[str, Any] = await getattr(self._client, operation)(
            Bucket=bucket, **({"Key": key} if key else {}), **arguments
        )
        return reply

    def _run(self, what: str, request: Callable[[float], Awaitable[T]], size: int = 0) -> T:
        """Run a request on s3fs's event loop, retry it, and turn the client's errors into ours."""

        async def translated(timeout: float) -> T:
            try:
                return await request(timeout)
            except _NETWORK as error:
                raise TransientError(str(error) or "no answer") from error
            except aws.ClientError as error:
                raise _from_reply(what, error.response) from error
            except aws.BotoCoreError as error:
                raise StorageError(f"Could not {what}: {error}. {_CREDENTIALS_FIX}") from error

        return self._retry(
            what, lambda timeout: asyncio.run_coroutine_threadsafe(translated(timeout), self._fs.loop).result(), size
        )


_CREDENTIALS_FIX = "Check the credentials (AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY) and what they may do."


def _from_reply(what: str, reply: dict[str, Any]) -> Exception:
    """The exception for an error reply: a TransientError if a retry may help, and otherwise a refusal."""
    status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    code, message = (reply.get("Error", {}).get(field) or "" for field in ("Code", "Message"))
    reason = f"{message.rstrip('.')} ({code})"
    if code in _PASSING or status in (408, 429) or (status >= 500 and status != 501):
        return TransientError(reason)
    if code == "NoSuchBucket":
        fix = "Create the bucket, or correct its name in the URL."
    else:
        fix = _CREDENTIALS_FIX if status in (401, 403) or "Token" in code else "Check the URL and storage.options."
    return _RefusedError(f"Could not {what}: {reason}. {fix}", code)


def _part_size(size: int) -> int:
    """The size of a file's parts, which grows where S3's limit on their number demands it."""
    return max(_PART_SIZE, -(-size // _MOST_PARTS))


def _part(content: bytes | Path, start: int, size: int) -> bytes:
    """Up to `size` bytes of the content, from `start`."""
    if not isinstance(content, Path):
        return content[start : start + size]
    with content.open("rb") as file:
        file.seek(start)
        return file.read(size)


def _drop_expect_header(request: Any, **_: Any) -> None:
    del request.headers["Expect"]
