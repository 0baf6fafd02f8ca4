"""The backend for S3, and for stores that speak its protocol.

s3fs supplies the options and credentials. Requests go to its client directly, because its file methods retry on their
own, expand patterns and report a dead server as an absent file.
"""

import re
from base64 import b64encode
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import suppress
from hashlib import md5
from pathlib import Path
from types import EllipsisType
from typing import Any

import aiohttp
from botocore import exceptions as aws
from botocore.parsers import ResponseParserError
from s3fs import S3FileSystem

from framework.core.errors import ConfigError, StorageError
from framework.core.secrets import split_user_info
from framework.storage.backends.base import Entry, size_of
from framework.storage.backends.bucket import BucketBackend, Expected
from framework.storage.backends.download import Chunk
from framework.storage.backends.late_deletes import LateDeletes
from framework.storage.backends.parts import PART_SIZE, part_of, part_size_for, send_parts
from framework.storage.progress import Progress, ReportingBody
from framework.storage.refusal import (
    AbsentError,
    ConflictError,
    DeniedError,
    NotFoundError,
    RefusedError,
    UnsupportedError,
    may_pass,
    not_the_store,
)
from framework.storage.retry import Retry, TransientError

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
_REFUSALS = {
    "NoSuchKey": AbsentError,
    "404": NotFoundError,  # the reply to a HEAD has no body, and so only its status for a code
    "NotFound": NotFoundError,
    "AccessDenied": DeniedError,
    "403": DeniedError,
    "PreconditionFailed": ConflictError,
    "FileAlreadyExists": ConflictError,
    "NoSuchUpload": ConflictError,
    "InvalidRange": ConflictError,
    "NotImplemented": UnsupportedError,
}
_PASSING = (
    "RequestTimeout",
    "IncompleteBody",
    "ConditionalRequestConflict",
    "OperationAborted",
    "SlowDown",
    "BadDigest",
)
"""The error codes that a retry may cure."""
_ALWAYS_IN_REPLY = {
    "list_objects_v2": "IsTruncated",
    "put_object": "ETag",
    "create_multipart_upload": "UploadId",
    "upload_part": "ETag",
    "complete_multipart_upload": "ETag",
}
"""For each operation, a field that a true reply has. The client takes any page with the status 200 for a success."""
_NETWORK = (aiohttp.ClientError, aws.ConnectionError, aws.HTTPClientError, aws.IncompleteReadError)
_CREDENTIALS_FIX = "Check the credentials (AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY) and what they may do."


class S3Backend(BucketBackend):
    """A connection to one S3 bucket."""

    def __init__(self, url: str, options: Mapping[str, Any], retry: Retry) -> None:
        super().__init__(url, options, retry)
        self._late_deletes = LateDeletes()
        config = {**_CLIENT, **options.get("config_kwargs", {})}
        try:
            self._fs = S3FileSystem(**{**options, "config_kwargs": config}, skip_instance_cache=True)
            self._client = self._run("connect to", "", lambda _: self._fs.set_session())
        except (TypeError, ValueError) as error:
            raise ConfigError(f"storage.options: {error}. These are the options of s3fs.S3FileSystem.") from error
        # Waiting for "100 Continue" costs a round trip on every upload.
        self._client.meta.events.register("before-sign.s3", _drop_expect_header)

    @classmethod
    def locate(cls, url: str, options: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        """A URL's bucket and key, and the options with any credentials from the URL."""
        bare, key, secret = split_user_info(url)
        path, given = super().locate(bare, options)
        return re.sub("/+", "/", path), given | ({"key": key, "secret": secret} if secret else {})

    def delete(self, paths: Sequence[str]) -> Sequence[str]:
        """Remove files without a condition. An ETag would not tell a file from a later one with the same content."""
        for start in range(0, len(paths), _MOST_DELETES):
            for path in self._delete_together(paths[start : start + _MOST_DELETES]):
                self._delete(path, ...)
        for path in paths:
            self._last_seen.pop(path, None)
        return ()

    def holds(self, path: str, entry: Entry, content: bytes | Path) -> bool:
        """Compare content with the listed ETag, without a request.

        An ETag is the MD5 of the content, or of its parts' MD5s. Under KMS encryption it is neither.
        """
        part_size = part_size_for(entry.size)
        sums = [_md5(part_of(content, start, part_size)) for start in range(0, entry.size or 1, part_size)]
        expected = f"{_md5(b''.join(sums)).hex()}-{len(sums)}" if len(sums) > 1 else sums[0].hex()
        return (entry.tag or "").strip('"').lower() == expected

    def _write(self, path: str, content: bytes | Path, expected: Expected) -> str | None:
        size = size_of(content)
        condition = self._condition(expected)
        self._late_deletes.warn_before_writing(path, f"{self._protocol}://{path}")
        if size <= PART_SIZE:
            return str(self._request("write", "put_object", path, part_of(content, 0, size), **condition)["ETag"])
        upload = self._request("write", "create_multipart_upload", path)["UploadId"]

        def send(number: int, body: bytes) -> dict[str, Any]:
            reply = self._request("write", "upload_part", path, body, UploadId=upload, PartNumber=number)
            # Under a ChecksumAlgorithm, the completion must repeat each part's checksum.
            checksum = f"Checksum{self._fs.s3_additional_kwargs.get('ChecksumAlgorithm')}"
            return {"PartNumber": number} | {name: reply[name] for name in ("ETag", checksum) if name in reply}

        try:
            completion = {"UploadId": upload, "MultipartUpload": {"Parts": send_parts(content, send)}, **condition}
            return str(self._request("write", "complete_multipart_upload", path, **completion)["ETag"])
        except BaseException:
            with suppress(StorageError):
                self._request("write", "abort_multipart_upload", path, UploadId=upload)
            raise

    def _condition(self, expected: Expected) -> dict[str, Any]:
        """The arguments that let a write replace only what is expected."""
        if expected is ...:
            return {}
        return {"IfNoneMatch": "*"} if expected is None else {"IfMatch": expected}

    async def _stream(self, path: str, offset: int, progress: Progress) -> AsyncGenerator[Chunk, None]:
        reply = await self._send("get_object", path, **({"Range": f"bytes={offset}-"} if offset else {}))
        offset = offset if "ContentRange" in reply else 0
        try:
            while content := await reply["Body"].read(2**20):
                yield Chunk(offset, content, reply.get("ETag"))
                offset += len(content)
                progress.advance()
        finally:
            reply["Body"].close()

    def _describe(self, path: str) -> Entry:
        found = self._request("read", "head_object", path)
        return Entry(path, found["ContentLength"], found.get("ETag"))

    def _list(self, folder: str, is_deep: bool) -> Iterator[Entry]:
        bucket, _, key = folder.partition("/")
        prefix = f"{key}/" if key else ""
        arguments: dict[str, Any] = {"Prefix": prefix} | ({} if is_deep else {"Delimiter": "/"})
        while True:
            page = self._request("list", "list_objects_v2", bucket, **arguments)
            for item in page.get("Contents", ()):
                yield Entry(item["Key"].removeprefix(prefix), item["Size"], item.get("ETag"))
            for item in page.get("CommonPrefixes", ()):
                yield Entry(item["Prefix"].removeprefix(prefix), 0)
            if not page.get("IsTruncated"):
                return
            arguments["ContinuationToken"] = page["NextContinuationToken"]

    def _ask_for_bucket(self, path: str) -> None:
        bucket, _, key = path.partition("/")
        self._request("list", "list_objects_v2", bucket, Prefix=key, MaxKeys=1)

    def _delete(self, path: str, expected: str | EllipsisType) -> None:
        self._request_deletion([path], "delete", "delete_object", path)

    def _delete_together(self, paths: Sequence[str]) -> Sequence[str]:
        """Try one request for all. Returns the paths to delete one by one, since not every store accepts it."""
        if len(paths) > 1:
            bucket = paths[0].partition("/")[0]
            listed = {"Objects": [{"Key": path.partition("/")[2]} for path in paths], "Quiet": True}
            with suppress(RefusedError):
                reply = self._request_deletion(paths, "delete from", "delete_objects", bucket, Delete=listed)
                return [f"{bucket}/{failure['Key']}" for failure in reply.get("Errors", ())]
        return paths

    def _request_deletion(
        self, deleted: Sequence[str], verb: str, operation: str, path: str, **arguments: Any
    ) -> dict[str, Any]:
        async def send(progress: Progress) -> dict[str, Any]:
            if progress.is_repeat:
                self._late_deletes.paths.update(deleted)
            return await self._send(operation, path, **arguments)

        return self._run(verb, path, send)

    def _request(
        self, verb: str, operation: str, path: str, body: bytes | None = None, **arguments: Any
    ) -> dict[str, Any]:
        """Call one S3 operation, with retries. `verb` names it in messages."""
        if body is None:
            return self._run(verb, path, lambda _: self._send(operation, path, **arguments))
        # A bucket with Object Lock demands a checksum, and this is the one that all stores know.
        arguments["ContentMD5"] = b64encode(_md5(body)).decode()
        return self._run(
            verb,
            path,
            lambda progress: self._send(operation, path, Body=ReportingBody(body, progress), **arguments),
            len(body),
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
        if operation in _ALWAYS_IN_REPLY and _ALWAYS_IN_REPLY[operation] not in reply:
            raise not_the_store(self._doing("use", path))
        return reply

    def _translated(self, what: str, error: Exception) -> Exception | None:
        if isinstance(error, _NETWORK):
            return TransientError(str(error) or "no answer")
        if isinstance(error, aws.ClientError):
            return _from_reply(what, error.response)
        if isinstance(error, ResponseParserError):
            return not_the_store(what)
        if isinstance(error, aws.BotoCoreError):
            return RefusedError(f"Could not {what}: {error}. {_CREDENTIALS_FIX}")
        return None


def _from_reply(what: str, reply: dict[str, Any]) -> Exception:
    """The exception for an error reply: a TransientError if a retry may help, and otherwise a refusal."""
    status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    code, message = (reply.get("Error", {}).get(field) or "" for field in ("Code", "Message"))
    reason = f"{message.rstrip('.')} ({code})"
    if code in _PASSING or may_pass(status):
        return TransientError(reason)
    if code == "NoSuchBucket":
        fix = "Create the bucket, or correct its name in the URL."
    else:
        fix = _CREDENTIALS_FIX if status in (401, 403) or "Token" in code else "Check the URL and storage.options."
    return _REFUSALS.get(code, RefusedError)(f"Could not {what}: {reason}. {fix}", status)


def _md5(content: bytes) -> bytes:
    return md5(content, usedforsecurity=False).digest()


def _drop_expect_header(request: Any, **_: Any) -> None:
    del request.headers["Expect"]
