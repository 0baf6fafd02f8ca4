"""What earlier cycles have used, by file and by row."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framework.data.split import Hashes
from framework.incremental.intake import Rows

_RECENT_CYCLES, _FEWEST_ROWS, _MOST = 50, 10, 0.9


class Used:
    def __init__(self, batches: Mapping[int, Sequence[Mapping[str, Any]]], hashes_of: Callable[[int], Hashes]) -> None:
        """Both are by cycle. A cycle's hashes are those of its batches' rows, in order."""
        self._by_cycle, self._hashes_of = batches, hashes_of
        self._batches = [batch for cycle in batches.values() for batch in cycle]
        self._telling: list[Hashes] | None = None
        self.tags = {(batch["name"], batch["tag"]) for batch in self._batches if batch["tag"]}
        self.digests = {batch[key] for batch in self._batches for key in ("sha256", "values")}

    def among(self, name: str, rows: Rows) -> NDArray[np.bool_]:
        """The rows that came with an earlier batch, where this file is that batch grown, mended or labelled further."""
        used = np.zeros(len(rows.hashes), bool)
        for batch in self._batches:
            if batch["name"] == name and rows.digest(batch["rows_in_file"]) == batch["values"]:
                used[: batch["rows_in_file"]] = True
        for earlier in self._telling_batches() if len(used) >= _FEWEST_ROWS else ():
            if np.isin(earlier, rows.hashes).mean() >= _MOST:
                used |= np.isin(rows.hashes, earlier)
        return used

    def _telling_batches(self) -> list[Hashes]:
        """In a table with few distinct rows, any batch holds those of any other."""
        if self._telling is None:
            self._telling = []
            for cycle in list(self._by_cycle)[-_RECENT_CYCLES:]:
                ends = np.cumsum([batch["rows"] for batch in self._by_cycle[cycle]])
                for hashes in np.split(self._hashes_of(cycle), ends[:-1]):
                    if len(distinct := np.unique(hashes)) >= max(_MOST * len(hashes), _FEWEST_ROWS):
                        self._telling.append(distinct)
        return self._telling
