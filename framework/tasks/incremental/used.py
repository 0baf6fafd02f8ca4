"""What earlier cycles have used, by file and by row."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from framework.data import images
from framework.data.split import Hashes
from framework.tasks.incremental.intake import Rows
from framework.tasks.incremental.overlap import Overlaps

Tags = set[tuple[str, str | None]]
"""Files, each as its name and the store's tag for its content."""


@dataclass(frozen=True)
class Batch:
    """One file from the inbox: its record and its rows."""

    record: dict[str, Any]
    """What a cycle stores about it."""
    rows: Rows
    contradicts: Sequence[str] = ()
    """The earlier batches that have some of its rows under other labels."""


@dataclass(frozen=True)
class Trace:
    """A batch's rows, as hashes with and without the label."""

    name: str
    hashes: Hashes
    features: Hashes
    cycle: int | None = None


class Used:
    """The files and rows that earlier cycles have used.

    `tags` has the files by name and tag, and `digests` by the hashes of their bytes and of their values.
    """

    def __init__(
        self,
        batches: Iterable[Mapping[str, Any]],
        passed_over: Tags,
        traces: Callable[[], list[Trace]],
        is_learnt: Callable[[int], bool],
    ) -> None:
        """Index the earlier batches' records.

        `traces` reads the recent batches' row hashes. `is_learnt` tells whether a cycle's rows reach the next model.
        """
        self._traces = traces
        self._is_learnt = is_learnt
        self._by_name: dict[str, list[Mapping[str, Any]]] = defaultdict(list)
        self.tags = set(passed_over)
        self.digests: set[str] = set()
        for batch in batches:
            self._by_name[batch["name"]].append(batch)
            if batch["tag"]:
                self.tags.add((batch["name"], batch["tag"]))
            self.digests |= {batch["sha256"], batch["values"]}

    def sift(self, batches: Sequence[Batch]) -> list[Batch]:
        """Each batch without the rows that came with a cycle, or with a batch before it."""
        if not batches:
            return []
        traces = self._traces()
        overlaps = Overlaps([*(trace.features for trace in traces), *(batch.rows.feature_hashes for batch in batches)])
        sifted = []
        for batch in batches:
            position = len(traces)
            numbers = overlaps.sharing(position) if _is_images(batch.rows) else overlaps.repeated_by(position)
            suspects = sorted({*numbers, *overlaps.identified_in(position)})
            rest = self._without(batch, [traces[number] for number in numbers], [traces[number] for number in suspects])
            sifted.append(rest)
            traces.append(Trace(batch.record["name"], rest.rows.hashes, rest.rows.feature_hashes))
        return sifted

    def _without(self, batch: Batch, sources: Sequence[Trace], suspects: Sequence[Trace]) -> Batch:
        """The batch without the rows of `sources`, and with a count of the known rows that it relabels.

        A warning needs less proof than taking rows out, so labels are compared with `suspects`.
        """
        rows = batch.rows
        start = np.arange(len(rows.hashes)) < self._used_start(batch)
        used = start | _among(rows.hashes, [source.hashes for source in sources])
        relabelled = np.zeros(len(used), bool)
        contradicts = []
        for source in suspects:
            unconfirmed = source.features[~_among(source.hashes, [rows.hashes])]
            changed = ~used & np.isin(rows.feature_hashes, unconfirmed)
            if changed.any():
                relabelled |= changed
                contradicts.append(source.name)
        if contradicts:  # where the wrong labels got a batch rejected or rolled back, its other rows are still to learn
            learnt = [source.hashes for source in sources if source.cycle is None or self._is_learnt(source.cycle)]
            used = start | _among(rows.hashes, learnt)
        counts = {"rows": int((~used).sum())}
        if contradicts:
            counts["relabelled"] = int(relabelled.sum())
        rest = rows.filter(~used) if used.any() else rows
        return replace(batch, record=batch.record | counts, rows=rest, contradicts=list(dict.fromkeys(contradicts)))

    def _used_start(self, batch: Batch) -> int:
        """How many rows the file had when a cycle took it, if it has only grown since. Otherwise 0."""
        earlier = sorted(self._by_name.get(batch.record["name"], ()), key=lambda each: -each["rows_in_file"])
        return next((e["rows_in_file"] for e in earlier if batch.rows.digest(e["rows_in_file"]) == e["values"]), 0)


def _is_images(rows: Rows) -> bool:
    """Whether the rows are images. Unlike rows of a table, two images are never the same by chance."""
    return any(field.name == images.IMAGE and field.type == pa.large_binary() for field in rows.table.schema)


def _among(hashes: Hashes, others: Sequence[Hashes]) -> NDArray[np.bool_]:
    """For each row, whether the others have it too.

    Each of the others' rows accounts for one copy, so that further copies stay new.
    """
    found = np.zeros(len(hashes), bool)
    if others:
        known = np.sort(np.concatenate(others))
        order = np.argsort(hashes, kind="stable")
        ordered = hashes[order]
        copy_numbers = np.arange(len(ordered)) - np.searchsorted(ordered, ordered)
        found[order] = copy_numbers < np.searchsorted(known, ordered, "right") - np.searchsorted(known, ordered)
    return found
