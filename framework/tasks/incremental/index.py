"""One file with what a new cycle must know of the earlier ones, so that it need not read each of them.

It is only a cache. Whichever process wrote it last, it holds copies of things that never change.
"""

import io
import logging
import zipfile
import zlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from framework.core import records
from framework.core.errors import FrameworkError
from framework.data.split import Hashes
from framework.tasks.incremental.ledger import ENTRY, Entries
from framework.tasks.incremental.used import Tags

log = logging.getLogger(__name__)

FILE = "index.zip"
FORMAT = 2
"""Of the index and of a cycle's record. Format 2 adds the rules, and is written only where a cycle has any."""
_CONTENTS = "index.json"


@dataclass
class Index:
    """The cached records and row hashes of a model's cycles."""

    cycles: dict[int, dict[str, Any]] = field(default_factory=dict)
    """Each cycle's record, by its number."""
    hashes: dict[int, Hashes] = field(default_factory=dict)
    """For recent cycles, two lines: the rows' hashes with the label, and without it."""
    passed_over: Tags = field(default_factory=set)
    """The inbox's files that turned out to hold nothing new."""
    form: str | None = None
    """The form of the rows for which `entries` holds."""
    entries: dict[int, Entries] = field(default_factory=dict)
    """The ledger's entries of the latest cycles."""

    def encode(self) -> bytes:
        """The index as a zip file."""
        contents: dict[str, Any] = {
            "cycles": self.cycles,
            "hashes": list(self.hashes),
            "passed_over": sorted(self.passed_over),
        }
        if self.entries:
            contents |= {"form": self.form, "entries": list(self.entries)}
        buffer = io.BytesIO()
        version = FORMAT if any("rules" in record for record in self.cycles.values()) else 1
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(_CONTENTS, records.encode(contents, version), zipfile.ZIP_DEFLATED)
            for number, hashes in self.hashes.items():
                archive.writestr(f"{number}.hashes", hashes.astype("<u8").tobytes())
            for number, entries in self.entries.items():
                archive.writestr(f"{number}.entries", entries.tobytes())
        return buffer.getvalue()

    @classmethod
    def decode(cls, stored: bytes | None) -> "Index":
        """The index in a stored file. It is empty if the file is absent, damaged or of a newer format."""
        try:
            with zipfile.ZipFile(io.BytesIO(stored or b"")) as archive:
                contents = records.decode(archive.read(_CONTENTS), FILE, FORMAT)
                return cls(
                    {int(number): record for number, record in contents["cycles"].items()},
                    {n: np.frombuffer(archive.read(f"{n}.hashes"), "<u8").reshape(2, -1) for n in contents["hashes"]},
                    {(name, tag) for name, tag in contents["passed_over"]},
                    contents.get("form"),
                    {n: np.frombuffer(archive.read(f"{n}.entries"), ENTRY) for n in contents.get("entries", ())},
                )
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError, FrameworkError):
            if stored is not None:
                log.info("The index of the cycles cannot be read, so the next cycle makes it anew.")
            return cls()
