"""The manifest: the file whose presence commits a checkpoint. It names the parts, and carries the small content."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, NamedTuple

import zstandard

from framework.contracts import CheckpointRecord
from framework.core.errors import DamageError, check_format

FORMAT = 1
COMPRESSION_LEVEL = 1

_NAME = re.compile(r"a(\d{3}|[1-9]\d{3,})-s(\d{6}|[1-9]\d{6,})\.(ckpt|\d+\.part|\d+\.zst)")
_ENVELOPE = re.compile(rb"framework-checkpoint ([0-9a-f]{64}) (\d{1,9})\n")


class Name(NamedTuple):
    """The name of a manifest or part, such as `a001-s000300.ckpt`. Names sort by attempt and step, as numbers."""

    attempt: int
    step: int
    suffix: str = "ckpt"

    @classmethod
    def parse(cls, text: str) -> "Name | None":
        """Parse a file's name, or return None for a file that we did not write."""
        found = _NAME.fullmatch(text)
        return cls(int(found[1]), int(found[2]), found[3]) if found else None

    @property
    def is_manifest(self) -> bool:
        return self.suffix == "ckpt"

    def __str__(self) -> str:
        return f"a{self.attempt:03}-s{self.step:06}.{self.suffix}"


class Part(NamedTuple):
    """A stored file that a manifest names.

    It is compressed if its name ends in `.zst`. The size and hash are those of the stored bytes.
    """

    name: str
    size: int
    sha256: str


@dataclass(frozen=True)
class Manifest:
    """The description of one checkpoint: its step and metrics, the state saved with it, and its parts."""

    record: CheckpointRecord
    state: Mapping[str, Any]
    journal: Sequence[Part]
    """Consecutive stretches of the journal, from its start."""
    files: Mapping[str, Part]
    """The snapshot's files that are stored as parts of their own, by name."""

    @property
    def name(self) -> Name:
        return Name(self.record.attempt, self.record.step)

    @property
    def parts(self) -> list[Part]:
        return [*self.journal, *self.files.values()]


class Inline(NamedTuple):
    """The content inside a manifest, which makes a small checkpoint one object. Both are journal entries."""

    journal_tail: bytes
    small_files: bytes


def encode(manifest: Manifest, inline: Inline) -> bytes:
    """The bytes to store: a line with the checksum and format, then the compressed header and inline content."""
    header = {
        **vars(manifest.record),
        "state": manifest.state,
        "journal": manifest.journal,
        "files": manifest.files,
        "tail": len(inline.journal_tail),
    }
    plain = b"".join([json.dumps(header, separators=(",", ":")).encode(), b"\n", *inline])
    body = b"%d\n" % FORMAT + zstandard.compress(plain, COMPRESSION_LEVEL)
    return b"framework-checkpoint %s %s" % (sha256(body).hexdigest().encode(), body)


def decode(name: Name, stored: bytes) -> tuple[Manifest, Inline]:
    """The manifest and inline content that are stored under a name.

    Raises DamageError, or ConfigError for an intact manifest of a newer format.
    """
    envelope = _ENVELOPE.match(stored)
    if not envelope or sha256(stored[envelope.start(2) :]).hexdigest().encode() != envelope[1]:
        raise DamageError(f"{name} fails its checksum")
    check_format(f"The checkpoint {name}", int(envelope[2]), FORMAT)
    try:
        line, _, content = zstandard.decompress(stored[envelope.end() :]).partition(b"\n")
        header = json.loads(line)
        manifest = Manifest(
            CheckpointRecord(header["attempt"], header["step"], header["time"], header["metrics"]),
            header["state"],
            [Part(*part) for part in header["journal"]],
            {file: Part(*part) for file, part in header["files"].items()},
        )
        inline = Inline(content[: header["tail"]], content[header["tail"] :])
        foreign = [part for part in manifest.parts if not Name.parse(part.name)]
    except (zstandard.ZstdError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamageError(f"{name} is not a manifest") from error
    if manifest.name != name or foreign:
        raise DamageError(f"{name} belongs to another checkpoint")
    return manifest, inline
