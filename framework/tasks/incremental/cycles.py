"""The stored record of each cycle. Once it exists its batches count as used, and any process can finish it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from hashlib import sha256
from itertools import accumulate, takewhile
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from framework.core.errors import ConfigError, DamageError, TakenOverError
from framework.data.reader import joined
from framework.data.split import Hashes
from framework.models.versions.registered_model import RegisteredModel
from framework.models.versions.series import Series
from framework.tasks.incremental import index
from framework.tasks.incremental.index import Index
from framework.tasks.incremental.intake import Rows
from framework.tasks.incremental.used import Batch, Tags, Trace, Used

_RECENT_CYCLES = 50
_MOST_INDEXED_ROWS = 1_000_000
Reread = Callable[[pa.Table], Rows]
"""Takes in stored rows as if they had just arrived."""


@dataclass(frozen=True)
class Cycle:
    """One round of incremental learning: its new batches, with their rows split into training and held-out ones."""

    number: int
    parent: int | None
    """The version that was champion when the cycle began."""
    batches: Sequence[Mapping[str, Any]]
    train: pa.Table
    held: pa.Table

    @classmethod
    def of(cls, number: int, parent: int | None, batches: Sequence[Batch]) -> "Cycle":
        """The cycle that these batches would make."""
        train = joined((batch.rows.table.filter(~batch.rows.held) for batch in batches), "task.inbox")
        held = joined((batch.rows.table.filter(batch.rows.held) for batch in batches), "task.inbox")
        return cls(number, parent, [batch.record for batch in batches], train, held)


class Cycles:
    """A registered model's stored cycles: a record for each one begun and ended, its rows, and the index."""

    def __init__(self, registered: RegisteredModel) -> None:
        self._registered = registered
        self._folder = registered.folder / "cycles"
        self._begun = Series(self._folder)
        self._ended = Series(self._folder, ".done.json")

    def last_number(self) -> int:
        return self._begun.last_number()

    def used(self, champion: int | None, with_near_misses: bool, reread: Reread) -> Used:
        """What the cycles so far have used, for telling the inbox's new files and rows from known ones."""
        self._begun.remember(self._index.cycles)
        begun = self._begun.read()

        @cache
        def is_learnt(number: int) -> bool:
            return number in takewhile(lambda behind: behind >= number, self._behind(champion, with_near_misses))

        batches = (batch for record in begun.values() for batch in record["batches"])
        return Used(batches, self._index.passed_over, partial(self._traces, begun, reread), is_learnt)

    def unfinished(self) -> Cycle | None:
        """The last cycle, if it was begun and has not ended."""
        number = self.last_number()
        record = self._begun.get(number)
        if not record or self._ended.get(number):
            return None
        return Cycle(number, record["parent"], record["batches"], self.rows(number, "train"), self.rows(number, "held"))

    def begin(self, cycle: Cycle, batches: Sequence[Batch], passed_over: Tags) -> None:
        """Store a cycle's record, and update the index.

        A copy of the rows is stored too, so that the inbox may change or empty.
        """
        lines = np.hstack([np.stack([batch.rows.hashes, batch.rows.feature_hashes]) for batch in batches])
        hashes = pa.table({"hash": lines[0], "features": lines[1]})
        names = {}
        for part, table in {"train": cycle.train, "held": cycle.held, "hashes": hashes}.items():
            sink = pa.BufferOutputStream()
            parquet.write_table(table, sink, compression="zstd")
            content = sink.getvalue().to_pybytes()
            names[part] = sha256(content).hexdigest()
            self._folder.put(f"rows/{names[part]}.parquet", content)
        if not self._begun.add(cycle.number, {"parent": cycle.parent, "batches": cycle.batches, "rows": names}):
            raise TakenOverError(f"Another process has begun cycle {cycle.number} of {self._registered.name}.")
        begun = self._begun.read()
        known = self._index.hashes | {cycle.number: lines}
        indexed = {number: known[number] for number in _indexed(begun) if number in known}
        self._index = Index(begun, indexed, passed_over)
        self._folder.put(index.FILE, self._index.encode())

    def end(self, cycle: Cycle, version: int) -> None:
        """Record that a cycle has ended, with the version that it produced."""
        self._ended.add(cycle.number, {"version": version})

    def before(self, cycle: Cycle, part: str, with_near_misses: bool) -> Iterator[pa.Table]:
        """The rows of the cycles that led to its parent, newest first."""
        numbers = self._behind(cycle.parent, with_near_misses)
        return (self.rows(number, part) for number in numbers if number < cycle.number)

    def rows(self, number: int, part: str) -> pa.Table:
        """One stored table of a cycle, checked against its hash. `part` is `train`, `held` or `hashes`."""
        expected = (self._begun.get(number) or {}).get("rows", {}).get(part)
        store = self._folder / f"rows/{expected}.parquet"
        content = store.get() or b""
        if sha256(content).hexdigest() != expected:
            raise DamageError(f"{store.url}, which holds rows of cycle {number}, is damaged. Restore it from a copy.")
        return parquet.read_table(pa.BufferReader(content))

    @cached_property
    def _index(self) -> Index:
        """The stored index, or an empty one if it was made from other cycles, as after a restore from a backup."""
        found = Index.decode(self._folder.get(index.FILE))
        last = max(found.cycles, default=0)
        return found if last and found.cycles[last] == self._begun.get(last) else Index()

    def _behind(self, parent: int | None, with_near_misses: bool) -> Iterator[int]:
        """The cycles that led to a version, newest first. Records are read only as far as the caller goes.

        A near miss was rejected on its metrics alone. A model that starts anew may have lacked only more rows.
        """
        line = [parent]

        def is_in_line(number: int | None) -> bool:
            """Whether a version is `parent` or one of its ancestors. `line` grows only as far as needed."""
            while (last := line[-1]) and last > (number or 0):
                version = self._registered.version(last)
                if not version.get("cycle"):
                    break
                line.append(version["parent"])
            return number in line

        if not with_near_misses:
            while parent and (version := self._registered.version(parent)).get("cycle"):
                yield version["cycle"]
                parent = version["parent"]
            return
        for number, version in self._registered.newest_first():
            gate = version["gate"]
            is_near_miss = not gate["promoted"] and gate.get("labels", {}).get("holds", True)
            if version.get("cycle") and (is_in_line(number) or (is_near_miss and is_in_line(version["parent"]))):
                yield version["cycle"]

    def _traces(self, begun: Mapping[int, Mapping[str, Any]], reread: Reread) -> list[Trace]:
        """The row hashes of each batch of the recent cycles."""
        traces = []
        indexed = self._index.hashes
        for number in _indexed(begun):
            if number not in indexed:
                indexed[number] = self._hashes(number, reread)
        for number in list(begun)[-_RECENT_CYCLES:]:
            batches = begun[number]["batches"]
            lines = indexed[number] if number in indexed else self._hashes(number, None)
            parts = np.split(lines, np.cumsum([batch["rows"] for batch in batches])[:-1], axis=1)
            traces += [
                Trace(batch["name"], part[0], part[1], number) for batch, part in zip(batches, parts, strict=True)
            ]
        return traces

    def _hashes(self, number: int, reread: Reread | None) -> Hashes:
        """A cycle's row hashes, in two lines: with the label, and without it.

        A cycle that stored no hashes of the features gets them from its rows, or is known by its labelled rows.
        """
        stored = self.rows(number, "hashes")
        hashes = features = stored["hash"].to_numpy()
        if "features" in stored.column_names:
            features = stored["features"].to_numpy()
        elif reread:
            with suppress(ConfigError):  # the model has other columns or classes by now
                rows = reread(joined((self.rows(number, part) for part in ("train", "held")), "task.inbox"))
                by_hash = dict(zip(rows.hashes.tolist(), rows.feature_hashes.tolist(), strict=True))
                features = np.array([by_hash.get(each, each) for each in hashes.tolist()], np.uint64)
        return np.stack([hashes, features])


def _indexed(begun: Mapping[int, Mapping[str, Any]]) -> list[int]:
    """The cycles whose hashes the index holds. It is written anew in each cycle, so it must stay small."""
    recent = sorted(begun, reverse=True)[:_RECENT_CYCLES]
    totals = accumulate(sum(batch["rows"] for batch in begun[number]["batches"]) for number in recent)
    return [number for number, total in zip(recent, totals, strict=True) if total <= _MOST_INDEXED_ROWS]
