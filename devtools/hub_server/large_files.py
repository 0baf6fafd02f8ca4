"""The store for files outside git. As on the Hub it is another host, whose URLs need no token."""

import re
from dataclasses import dataclass, field
from hashlib import md5, sha256
from math import ceil
from typing import Any

from devtools.hub_server.access import RefusalError
from devtools.loopback import Call, Reply


@dataclass
class LargeFiles:
    endpoint: str = ""
    part_bytes: int = 2**24
    """A larger file is uploaded in parts of this size."""
    objects: dict[str, bytes] = field(default_factory=dict)
    """Each file, by its SHA-256."""
    _parts: dict[str, bytes] = field(default_factory=dict)
    _xet_shards: bytes = b""

    def url_of(self, content: bytes) -> str:
        oid = sha256(content).hexdigest()
        self.objects[oid] = content
        return f"{self.endpoint}/blobs/{oid}"

    def upload_action(self, oid: str, size: int, hub: str) -> dict[str, Any]:
        """Where the client is to send a file. The parts of a large one are joined by a request to the Hub."""
        if size <= self.part_bytes:
            return {"href": f"{self.endpoint}/blobs/{oid}"}
        numbers = range(1, ceil(size / self.part_bytes) + 1)
        parts = {f"{number:05}": f"{self.endpoint}/parts/{oid}/{number}" for number in numbers}
        return {"href": f"{hub}/api/complete_multipart", "header": {"chunk_size": str(self.part_bytes), **parts}}

    def join(self, oid: str, parts: list[dict[str, Any]]) -> None:
        self._store(oid, b"".join(self._parts[part["etag"]] for part in parts))

    def uploaded(self, oid: str, size: int) -> bytes:
        """A file that has been uploaded. Xet's chunks are not decoded, so such a file gives its LFS pointer."""
        if oid in self.objects and len(self.objects[oid]) == size:
            return self.objects[oid]
        digest = bytes.fromhex(oid)
        if b"".join(digest[start : start + 8][::-1] for start in range(0, 32, 8)) in self._xet_shards:
            return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {size}\n".encode()
        raise RefusalError(400, "Your push was rejected because an LFS pointer pointed to a file that does not exist.")

    def answer(self, call: Call) -> Reply:
        match call.method, call.path.split("/")[1:]:
            case "PUT", ["blobs", oid]:
                self._store(oid, call.body)
                return Reply(content=b"")
            case "PUT", ["parts", _, _]:
                etag = f'"{md5(call.body).hexdigest()}"'
                self._parts[etag] = call.body
                return Reply(content=b"", headers={"ETag": etag})
            case "GET" | "HEAD", ["blobs", oid]:
                return _ranged(self.objects[oid], call.headers.get("range", ""))
            case "POST", ["v1", "xorbs", "default", _]:
                return Reply(content={"was_inserted": True})
            case "POST", ["v1", "shards"]:
                self._xet_shards += call.body
                return Reply(content={"result": 1})
        raise RefusalError(404, "Not found")

    def _store(self, oid: str, content: bytes) -> None:
        if sha256(content).hexdigest() != oid:
            raise RefusalError(400, "The content does not match its hash")
        self.objects[oid] = content


def _ranged(content: bytes, asked: str) -> Reply:
    """A file, or the rest of it for a download that resumes."""
    if not (found := re.fullmatch(r"bytes=(\d+)-", asked)):
        return Reply(content=content)
    start = int(found[1])
    return Reply(206, content[start:], {"Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"})
