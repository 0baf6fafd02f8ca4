"""What earlier cycles have used, by file and by row."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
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
    replaces: Hashes | None = None
    """Under `data.id`, for each row the place of the row without an id that it corrects, or 0."""
    contents: Hashes | None = None
    """Under `data.id`, a hash of each id in the whole file with its value."""


@dataclass(frozen=True)
class Trace:
    """A batch's rows, as hashes with and without the label."""

    name: str
    hashes: Hashes
    features: Hashes
    cycle: int | None = None


@dataclass(frozen=True)
class Match:
    """Which of a batch's rows came earlier with the same label, and which with another one and in what batches."""

    used: NDArray[np.bool_]
    relabelled: NDArray[np.bool_]
    contradicts: Sequence[Trace] = ()


class Used:
    """The files and rows that earlier cycles have used.

    `tags` has the files by name and tag, and `digests` by the hashes of their bytes and of their values.
    Under `data.id` a file may return to an earlier content, so only the last one under each name counts as used.
    """

    def __init__(
        self,
        batches: Iterable[Mapping[str, Any]],
        passed_over: Tags,
        traces: Callable[[], list[Trace]],
        is_learnt: Callable[[int], bool],
        by_id: bool = False,
    ) -> None:
        """Index the earlier batches' records.

        `traces` reads the recent batches' row hashes. `is_learnt` tells whether a cycle's rows reach the next model.
        """
        self._traces = traces
        self.is_learnt = is_learnt
        self._by_name: dict[str, list[Mapping[str, Any]]] = defaultdict(list)
        self.tags = set(passed_over)
        self.digests: set[str] = set()
        for batch in batches:
            self._index(batch)
        if by_id:
            self._keep_last_of_each_name()

    def add(self, batches: Iterable[Mapping[str, Any]]) -> None:
        """Under `data.id`, count files as used that no cycle has taken."""
        for batch in batches:
            self._index(batch)
        self._keep_last_of_each_name()

    def _index(self, batch: Mapping[str, Any]) -> None:
        self._by_name[batch["name"]].append(batch)
        if batch["tag"]:
            self.tags.add((batch["name"], batch["tag"]))
        self.digests |= {batch["sha256"], batch["values"]}

    def _keep_last_of_each_name(self) -> None:
        lasts = {name: each[-1]["tag"] for name, each in self._by_name.items()}
        self.tags = {(name, tag) for name, tag in self.tags if tag == lasts.get(name, tag)}
        self.digests = set()

    def is_unchanged(self, name: str, tag: str | None, digest: str) -> bool:
        """Whether a file is the last one that was used under its name, in a store that gives no tags."""
        return not tag and digest == (self.last_named(name) or {}).get("sha256")

    def last_named(self, name: str) -> Mapping[str, Any] | None:
        """The record of the latest batch with this name."""
        return self._by_name[name][-1] if name in self._by_name else None

    def matches(self, batches: Sequence[Batch], cycles: Collection[int]) -> list[Match]:
        """What each batch shares with these cycles, going by features and labels."""
        traces = [trace for trace in self._traces() if trace.cycle in cycles] if cycles else []
        if not traces:
            return [Match(*np.zeros((2, len(batch.rows.hashes)), bool)) for batch in batches]
        overlaps = Overlaps([*(trace.features for trace in traces), *(batch.rows.feature_hashes for batch in batches)])
        matches = []
        for position, batch in enumerate(batches, len(traces)):
            numbers = {number for number in overlaps.repeated_by(position) if number < len(traces)}
            suspects = numbers.union(number for number in overlaps.identified_in(position) if number < len(traces))
            matches.append(self._match(batch, *([traces[n] for n in sorted(each)] for each in (numbers, suspects))))
        return matches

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
        """The batch without the rows of `sources`, and with a count of the known rows that it relabels."""
        match = self._match(batch, sources, suspects)
        counts = {"rows": int((~match.used).sum())}
        if match.contradicts:
            counts["relabelled"] = int(match.relabelled.sum())
        rest = batch.rows.filter(~match.used) if match.used.any() else batch.rows
        names = list(dict.fromkeys(source.name for source in match.contradicts))
        return replace(batch, record=batch.record | counts, rows=rest, contradicts=names)

    def _match(self, batch: Batch, sources: Sequence[Trace], suspects: Sequence[Trace]) -> Match:
        """The batch's rows that `sources` have, and those that it relabels.

        A warning needs less proof than taking rows out, so labels are compared with `suspects`.
        """
        rows = batch.rows
        start = np.arange(len(rows.hashes)) < self.used_start(batch)
        used = start | _among(rows.hashes, [source.hashes for source in sources])
        relabelled = np.zeros(len(used), bool)
        contradicts = []
        for source in suspects:
            unconfirmed = source.features[~_among(source.hashes, [rows.hashes])]
            changed = ~used & np.isin(rows.feature_hashes, unconfirmed)
            if changed.any():
                relabelled |= changed
                contradicts.append(source)
        if contradicts:  # where the wrong labels got a batch rejected or rolled back, its other rows are still to learn
            learnt = [source.hashes for source in sources if source.cycle is None or self.is_learnt(source.cycle)]
            used = start | _among(rows.hashes, learnt)
        return Match(used, relabelled, contradicts)

    def used_start(self, batch: Batch) -> int:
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
