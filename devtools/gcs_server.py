"""gcp-storage-emulator on loopback, behind a front for the parts of Google's JSON API that it leaves out.

The front adds tokens, `ifGenerationMatch`, listings in pages, a download's generation, and the answers to a
repeated part of an upload.
"""

import json
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

from devtools.loopback import Call, Reply, forward, serving_at_port
from devtools.programs import free_port, listens, running

BUCKET = "bucket"
TOKEN = "dummy-access-token"
POWERLESS_TOKEN = "dummy-token-without-a-role"
_PAGE_SIZE = 7
"""The service may end a page anywhere."""


@dataclass(frozen=True)
class GCSServer:
    port: int
    token: str

    def options(self, port: int | None = None) -> dict[str, Any]:
        return {"endpoint_url": f"http://127.0.0.1:{port or self.port}", "token": self.token, "project": "dummy"}


@contextmanager
def gcs_server(is_public: bool = False) -> Iterator[GCSServer]:
    """A server with one empty bucket. A public one asks for no token."""
    port = free_port()
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--host=127.0.0.1", f"--port={port}"]
    command += ["--in-memory", "--quiet", f"--default-bucket={BUCKET}"]
    with running(command, listens(port)), serving_at_port(_Service(port, is_public).answer) as front_port:
        yield GCSServer(front_port, "anon" if is_public else TOKEN)


class _Service:
    def __init__(self, port: int, is_public: bool) -> None:
        self._port = port
        self._is_public = is_public
        self._lock = threading.Lock()
        self._finished_uploads: dict[str, Reply] = {}

    def answer(self, request: Call) -> Reply:
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        if token == POWERLESS_TOKEN:
            return _error(403, "The caller does not have access to the object, or it may not exist.")
        if token != TOKEN and not self._is_public:
            return _error(401, "Invalid Credentials")
        with self._lock:
            if request.path.startswith("/upload/"):
                return self._upload(request)
            if request.method == "DELETE":
                generation = self._generation(request.path)
                if generation not in ("0", request.query.get("ifGenerationMatch", generation)):
                    return _PRECONDITION_FAILED
            response = forward(request, self._port)
            if response.status >= 300:
                return response
            if request.query.get("alt") == "media":
                generation = self._generation(request.path.removeprefix("/download"))
                return replace(response, headers={**response.headers, "x-goog-generation": generation})
            return _page(request, response) if request.path.endswith("/o") else response

    def _upload(self, request: Call) -> Reply:
        query = request.query
        if finished := self._finished_uploads.get(query.get("upload_id", "")):
            return finished
        # The URL of a resumable upload repeats the query that began it, and so its condition.
        if "ifGenerationMatch" in query:
            path = f"{request.path.removeprefix('/upload')}/{quote(query['name'], safe='')}"
            if query["ifGenerationMatch"] != self._generation(path):
                return _PRECONDITION_FAILED
        if query.get("uploadType") == "media":  # the body is the file, but the emulator would parse one of type JSON
            request = replace(request, headers={**request.headers, "content-type": "application/octet-stream"})
        response = forward(request, self._port)
        if "upload_id" in query and response.status == 400:
            # The service ignores bytes that it has kept already, and says how many it has.
            state = {"content-range": f"bytes */{request.headers['content-range'].rpartition('/')[2]}"}
            response = forward(Call("PUT", request.target, state), self._port)
        if response.status == 200 and "x-goog-hash" in request.headers:
            assert request.headers["x-goog-hash"] == f"md5={json.loads(response.body)['md5Hash']}"
        if "upload_id" in query and response.status == 200:
            self._finished_uploads[query["upload_id"]] = response
        return response

    def _generation(self, path: str) -> str:
        """That of an absent object is 0."""
        found = forward(Call("GET", path), self._port)
        return str(json.loads(found.body)["generation"]) if found.status == 200 else "0"


def _page(request: Call, whole: Reply) -> Reply:
    """The part of a listing that follows the request's `pageToken`. Empty lists are left out."""
    listing = json.loads(whole.body)
    named = [(item["name"], "items", item) for item in listing["items"]]
    named += [(prefix, "prefixes", prefix) for prefix in listing["prefixes"]]
    rest = sorted(entry for entry in named if entry[0] > request.query.get("pageToken", ""))
    size = min(_PAGE_SIZE, int(request.query.get("maxResults", _PAGE_SIZE)))
    page: dict[str, Any] = {"nextPageToken": rest[size - 1][0]} if len(rest) > size else {}
    for _, kind, value in rest[:size]:
        page.setdefault(kind, []).append(value)
    return Reply(content=page)


def _error(status: int, message: str) -> Reply:
    return Reply(status, {"error": {"code": status, "message": message}})


_PRECONDITION_FAILED = _error(412, "A condition of the request does not hold.")
