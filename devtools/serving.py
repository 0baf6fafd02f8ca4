"""A client for `task=serve`, on one connection that is kept open."""

import http.client
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from devtools.command import PATIENCE, Running


@dataclass(frozen=True)
class Reply:
    status: int
    version: str | None
    json: Any


class Client:
    def __init__(self, port: int, headers: Mapping[str, str] | None = None) -> None:
        self.port = port
        self._headers = dict(headers or {})
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)

    @classmethod
    def of(cls, server: Running, headers: Mapping[str, str] | None = None) -> "Client":
        """A client of a process that serves at `task.port=0`, once that is listening."""
        return cls(int(server.wait_for_line(r"at http://127\.0\.0\.1:(\d+)")[1]), headers)

    def ping(self) -> Reply:
        return self.send("GET", "/ping")

    def post(self, body: Any, content_type: str = "application/json", **headers: str) -> Reply:
        """Send bytes or text as they are, and anything else as JSON."""
        content = body if isinstance(body, bytes | str) else json.dumps(body)
        content = content.encode() if isinstance(content, str) else content
        return self.send("POST", "/invocations", content, {"Content-Type": content_type, **headers})

    def predict(self, records: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        reply = self.post({"dataframe_records": records})
        assert reply.status == 200, reply
        return list(reply.json["predictions"])

    def send(self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None) -> Reply:
        self._connection.request(method, path, body, {**self._headers, **(headers or {})})
        reply = self._connection.getresponse()
        return Reply(reply.status, reply.getheader("X-Model-Version"), json.loads(reply.read()))

    def close(self) -> None:
        self._connection.close()
