"""Logs the inbox's files that no cycle takes, each once."""

import logging
from collections.abc import Iterable

from framework.storage import Entry

log = logging.getLogger(__name__)

_MOST_NAMES = 20


class Skips:
    """Remembers which skipped files have been logged, so that each look at the inbox logs only news."""

    def __init__(self) -> None:
        self._said: set[tuple[str, str]] = set()
        self._has_counted = False

    def count_done(self, files: int) -> None:
        """Log how many files earlier cycles have dealt with.

        It does so only at the first look, since what this process has used since then is in its log.
        """
        if files and not self._has_counted:
            log.info("Earlier cycles have dealt with %d of the inbox's files.", files)
        self._has_counted = True

    def report(self, entries: Iterable[Entry], reason: str, level: int = logging.INFO, *, by_tag: bool = False) -> None:
        """Log the files that have not been logged for this reason yet.

        With `by_tag`, a file that changes and is skipped again is logged again.
        """
        keys = {entry.name: (entry.name, f"{reason} {entry.tag}" if by_tag else reason) for entry in entries}
        names = [name for name, key in keys.items() if key not in self._said]
        self._said.update(keys.values())
        for start in range(0, len(names), _MOST_NAMES):
            log.log(level, "Skipped in the inbox, %s: %s.", reason, ", ".join(names[start : start + _MOST_NAMES]))
