"""Ownership. The newest attempt owns a run, so a dead machine never blocks a restart."""

import logging
import re
import time
from dataclasses import dataclass
from uuid import uuid4

from framework.core import records
from framework.core.errors import TakenOverError
from framework.storage import Store

log = logging.getLogger(__name__)


def attempt_numbers(run: Store, suffix: str = ".json") -> list[int]:
    """The attempts that left a file with this suffix, in order."""
    found = (re.fullmatch(rf"([1-9]\d*){re.escape(suffix)}", entry.name) for entry in run.files("attempts"))
    return sorted(int(match[1]) for match in found if match)


@dataclass(frozen=True)
class Claim:
    run: Store
    attempt: int

    @classmethod
    def take(cls, run: Store, after: int = 0) -> "Claim":
        """Become the run's newest attempt, with a number above `after` even if earlier claims were lost."""
        attempt = max([after, *attempt_numbers(run)]) + 1
        name, fields = f"attempts/{attempt}.json", {"id": uuid4().hex, "time": time.time()}
        ours = records.encode(fields)
        if run.create(name, ours) != ours:
            raise TakenOverError(f"Another process started {run.url} at the same moment, and goes on with it.")
        if run.create(name, records.encode({**fields, "exclusive": False})) != ours:
            log.warning("This store ignores create-if-absent, so two processes that start together may both run.")
        return cls(run, attempt)

    def fence(self) -> None:
        """Raise TakenOverError if a newer attempt exists."""
        if self.run.get(f"attempts/{self.attempt + 1}.json") is not None:
            raise TakenOverError(f"Another process has taken over {self.run.url}, and goes on with it.")
