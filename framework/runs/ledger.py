"""Each attempt's own account of the run: its result, and the hashes of the files that it delivered.

A stalled attempt can still overwrite `model/` or `result.json`, but not a later attempt's ledger. So readers trust
the highest ledger and check the files against it.
"""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from framework.contracts import Result
from framework.core import records
from framework.core.errors import DamageError
from framework.runs import layout
from framework.runs.claim import attempt_numbers
from framework.storage import Store
from framework.storage.hashing import sha256_of

log = logging.getLogger(__name__)

WAITS_FOR_HASHES = (0.2, 0.5, 1.0)
"""The seconds that a reader waits between tries, since a live attempt replaces its files a moment before its ledger."""


@dataclass(frozen=True)
class Ledger:
    """What one attempt has recorded. It starts from a copy of the previous attempt's ledger."""

    attempt: int = 0
    result: Result = field(default_factory=Result)
    files: Mapping[str, str] = field(default_factory=dict)
    """The SHA-256 of each stored file, by its name relative to the run."""
    stored_step: int | None = None
    """The newest checkpoint when the attempt ended, by which its loss can be noticed."""
    closed: bool = False
    """Whether every hook ended well, which leaves a rerun nothing to catch up on."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    resumes: Sequence[int] = ()
    """The steps from which this attempt and earlier ones went on training."""
    epoch: int = 0
    """The epochs that were complete when the attempt ended."""

    @classmethod
    def latest(cls, run: Store) -> "Ledger":
        """The newest attempt's ledger. It is empty if the run has none, or if that one is damaged."""
        for attempt in attempt_numbers(run, layout.LEDGER_SUFFIX)[-1:]:
            file = run / layout.ledger(attempt)
            if ledger := _intact(file):
                return ledger
            log.warning("%s is damaged. Running the run's own command again refiles it.", file.url)
            return cls(attempt)
        return cls()

    @staticmethod
    def every(run: Store) -> list["Ledger"]:
        """The intact ledgers of all attempts."""
        files = (run / layout.ledger(attempt) for attempt in attempt_numbers(run, layout.LEDGER_SUFFIX))
        return list(filter(None, map(_intact, files)))

    def write(self, run: Store) -> None:
        run.put(layout.ledger(self.attempt), records.encode(asdict(self)))

    @property
    def model_hashes(self) -> dict[str, str]:
        """The hashes of the exported model's files, by their names inside its folder."""
        prefix = f"{layout.MODEL}/"
        return {name.removeprefix(prefix): digest for name, digest in self.files.items() if name.startswith(prefix)}

    def verify(self, run: Store) -> list[str]:
        """What is wrong with the stored files, one line a file."""
        faults = []
        for name, expected in self.files.items():
            found = sha256_of(run, name)
            if found != expected:
                faults.append(f"{name} is missing" if found is None else f"{name} does not match its hash")
        return faults


def _intact(file: Store) -> Ledger | None:
    try:
        return _reader().validate_python(records.decode(file.get() or b"", file.url))
    except (DamageError, ValidationError):
        return None


@cache
def _reader() -> TypeAdapter[Ledger]:
    return TypeAdapter(Ledger)


def has_stopped_at(run: Store, ledger: Ledger, step: int) -> bool:
    """Whether training ended for good at this step.

    A checkpoint is never rewritten, so it cannot tell of a stop that came after it. The ledger does, and
    `result.json` stands in for a ledger that is lost.
    """
    result = asdict(ledger.result)
    if not ledger.files:
        with suppress(DamageError):
            result = records.decode(run.get(layout.RESULT) or b"", (run / layout.RESULT).url)
    return bool(result.get("stopped_early")) and result.get("step") == step


def check_result_format(run: Store) -> None:
    """Refuse a run whose `result.json` a later release wrote, where mere damage would be repaired."""
    try:
        records.decode(run.get(layout.RESULT) or b"", (run / layout.RESULT).url)
    except DamageError:
        return
