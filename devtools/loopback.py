"""A small HTTP server on loopback, for the stand-ins.

With `forward`, it stands in front of a real server, and adds what the live service does and that one does not.
"""

import json
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

_PIECE_BYTES = 2**16
_OF_THE_CONNECTION = ("connection", "transfer-encoding")


@dataclass(frozen=True)
class Call:
    method: str
    target: str
    headers: dict[str, str] = field(default_factory=dict)
    """With names in lower case."""
    body: bytes = b""

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.target).query))

    @property
    def json(self) -> Any:
        return json.loads(self.body)


@dataclass(frozen=True)
class Reply:
    status: int = 200
    content: Any = field(default_factory=dict)
    """Bytes, or JSON values."""
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def body(self) -> bytes:
        return self.content if isinstance(self.content, bytes) else json.dumps(self.content).encode()


Answer = Callable[[Call], Reply | None]


@dataclass
class Speed:
    """How fast a server takes and sends bodies. It may be changed while the server runs."""

    bytes_per_second: float | None = None

    def pieces(self, size: int) -> Iterator[range]:
        """The parts of a body of this size, each after the time that it takes."""
        for start in range(0, size, _PIECE_BYTES):
            piece = range(start, min(start + _PIECE_BYTES, size))
            if self.bytes_per_second:
                time.sleep(len(piece) / self.bytes_per_second)
            yield piece


@contextmanager
def serving_at_port(answer: Answer, speed: Speed | None = None, *, keeps_alive: bool = True) -> Iterator[int]:
    """Run an HTTP server, and yield its port. Where `answer` gives None, the connection is cut without a reply."""
    pieces = (speed or Speed()).pieces

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1" if keeps_alive else "HTTP/1.0"
        disable_nagle_algorithm = True

        def handle_any(self) -> None:
            size = int(self.headers.get("Content-Length", 0))
            body = b"".join(self.rfile.read(len(piece)) for piece in pieces(size))
            call = Call(self.command, self.path, _in_lower_case(self.headers.items()), body)
            if len(body) == size and (reply := answer(call)):
                self.send(reply)
            else:
                self.close_connection = True

        def send(self, reply: Reply) -> None:
            body = reply.body
            headers = {"content-length": str(len(body))}
            if not isinstance(reply.content, bytes):
                headers["content-type"] = "application/json"
            self.send_response_only(reply.status)
            for name, value in (headers | _in_lower_case(reply.headers.items())).items():
                self.send_header(name, value)
            self.end_headers()
            for piece in pieces(0 if self.command == "HEAD" else len(body)):
                self.wfile.write(body[piece.start : piece.stop])

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = handle_any

    with _Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextmanager
def serving(answer: Answer, speed: Speed | None = None) -> Iterator[str]:
    """Run an HTTP server, and yield its URL. It hangs up after each reply, so a test can wait for its threads."""
    with serving_at_port(answer, speed, keeps_alive=False) as port:
        yield f"http://127.0.0.1:{port}"


def forward(call: Call, port: int) -> Reply:
    """What the server at a port on loopback answers. The names of its headers are in lower case."""
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(call.method, call.target, call.body, call.headers)
        response = connection.getresponse()
        headers = _in_lower_case(response.getheaders())
        passed_on = {name: value for name, value in headers.items() if name not in _OF_THE_CONNECTION}
        return Reply(response.status, response.read(), passed_on)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # clients hang up in mid-request on purpose
            super().handle_error(request, client_address)


def _in_lower_case(headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    return {name.lower(): value for name, value in headers}
