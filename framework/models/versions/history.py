"""Which version an alias, such as the champion, points to. That is the outcome of a history that only grows."""

import time
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal

from framework.models.versions.series import Record, Series

Action = Literal["promoted", "rejected", "promoted by hand", "rolled back"]


class History:
    """An alias's promotions, rejections and rollbacks, as they stood when they were listed.

    An entry is read only once it is needed.
    """

    def __init__(self, series: Series) -> None:
        self._series = series
        self._numbers = series.numbers()
        self.last_number = max(self._numbers, default=0)

    @property
    def current(self) -> int | None:
        """The version that the alias points to. The last entry tells, since each names the version before it."""
        for _, entry in self._series.newest_first(self._numbers):
            version: int | None = entry["previous" if entry["action"] == "rejected" else "version"]
            return version
        return None

    @cached_property
    def entries(self) -> list[Record]:
        return list(self._series.read(self._numbers).values())

    @cached_property
    def stack(self) -> list[int]:
        """A stack of the versions that the alias has pointed to. The last is current, and a rollback pops it."""
        stack: list[int] = []
        for entry in self.entries:
            if entry["action"] == "rolled back":
                del stack[-1:]
            elif entry["action"] != "rejected":
                stack.append(entry["version"])
        return stack

    def about(self, version: int, after: int = 0) -> list[Record]:
        """The entries about a version, among those whose number is above `after`."""
        entries = self._series.read([number for number in self._numbers if number > after])
        return [entry for entry in entries.values() if entry["version"] == version]

    def append(self, action: Action, version: int, gate: Mapping[str, Any] | None = None) -> bool:
        """Add an entry, and return False if the history has moved on since it was read.

        For a rollback, `version` is the one returned to.
        """
        entry = {"action": action, "version": version, "previous": self.current, "time": time.time(), "gate": gate}
        return self._series.add(self.last_number + 1, entry)
