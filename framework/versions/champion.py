"""Which version is served. The pointer is the outcome of a history that only grows."""

import time
from collections.abc import Mapping
from typing import Any, Literal

from framework.storage import Store
from framework.versions.series import Series

Action = Literal["promoted", "rejected", "promoted by hand", "rolled back"]


class History:
    """As it stood when it was read."""

    def __init__(self, model: Store) -> None:
        self._series = Series(model / "champion")
        self._numbered = self._series.read()
        self.entries = list(self._numbered.values())
        self.line: list[int] = []
        """The champion, last, behind those that rollbacks would return to."""
        for entry in self.entries:
            if entry["action"] == "rolled back":
                del self.line[-1:]
            elif entry["action"] != "rejected":
                self.line.append(entry["version"])

    @property
    def champion(self) -> int | None:
        return self.line[-1] if self.line else None

    def about(self, version: int) -> list[dict[str, Any]]:
        return [entry for entry in self.entries if entry["version"] == version]

    def append(self, action: Action, version: int, gate: Mapping[str, Any] | None = None) -> bool:
        """False if the history has moved on since it was read. For a rollback, `version` is the one returned to."""
        entry = {"action": action, "version": version, "previous": self.champion, "time": time.time(), "gate": gate}
        return self._series.add(max(self._numbered, default=0) + 1, entry)
