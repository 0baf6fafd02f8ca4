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
from framework.tasks.incremental.used import Tags

log = logging.getLogger(__name__)

FILE = "index.zip"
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

    def encode(self) -> bytes:
        """The index as a zip file."""
        contents = {"cycles": self.cycles, "hashes": list(self.hashes), "passed_over": sorted(self.passed_over)}
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(_CONTENTS, records.encode(contents), zipfile.ZIP_DEFLATED)
            for number, hashes in self.hashes.items():
                archive.writestr(f"{number}.hashes", hashes.astype("<u8").tobytes())
        return buffer.getvalue()

    @classmethod
    def decode(cls, stored: bytes | None) -> "Index":
        """The index in a stored file. It is empty if the file is absent, damaged or of a newer format."""
        try:
            with zipfile.ZipFile(io.BytesIO(stored or b"")) as archive:
                contents = records.decode(archive.read(_CONTENTS), FILE)
                return cls(
                    {int(number): record for number, record in contents["cycles"].items()},
                    {n: np.frombuffer(archive.read(f"{n}.hashes"), "<u8").reshape(2, -1) for n in contents["hashes"]},
                    {(name, tag) for name, tag in contents["passed_over"]},
                )
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError, FrameworkError):
            if stored is not None:
                log.info("The index of the cycles cannot be read, so the next cycle makes it anew.")
            return cls()
