"""A stand-in for Alibaba OSS: MinIO, behind a front that treats conditions and addresses as OSS does."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from devtools.loopback import Call, Reply, forward, serving_at_port
from devtools.s3_server import DOMAIN, KEY, SECRET


@dataclass
class OSSServer:
    minio_port: int
    port: int = 0
    is_versioned: bool = False
    """A bucket with versioning, on or suspended, ignores `x-oss-forbid-overwrite`."""

    def options(self, port: int | None = None) -> dict[str, Any]:
        return {"endpoint_url": f"http://{DOMAIN}:{port or self.port}", "key": KEY, "secret": SECRET}

    def answer(self, request: Call) -> Reply:
        headers = request.headers
        if f".{DOMAIN}" not in headers["host"]:
            return _error(403, "SecondLevelDomainForbidden", "Please use virtual hosted style to access.")
        if request.method in ("PUT", "POST") and headers.keys() & {"if-match", "if-none-match"}:
            return _error(400, "NotImplemented", "A header you provided implies functionality that is not implemented.")
        if "aws-chunked" in headers.get("content-encoding", ""):
            return _error(400, "InvalidArgument", "aws-chunked encoding is not supported.")
        if "delete" in request.target.partition("?")[2].split("&") and "content-md5" not in headers:
            return _error(400, "MissingArgument", "Missing Some Required Arguments.")
        if headers.get("x-oss-forbid-overwrite") != "true" or self.is_versioned:
            return forward(request, self.minio_port)
        response = forward(replace(request, headers={**headers, "if-none-match": "*"}), self.minio_port)
        if response.status == 412:
            return _error(409, "FileAlreadyExists", "The object already exists, and cannot be overwritten.")
        return response


@contextmanager
def oss_server(minio_port: int) -> Iterator[OSSServer]:
    server = OSSServer(minio_port)
    with serving_at_port(server.answer) as server.port:
        yield server


def _error(status: int, code: str, message: str) -> Reply:
    return Reply(status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode())
