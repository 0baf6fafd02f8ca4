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

_RECENT_CYCLES, _MOST_INDEXED_ROWS = 50, 1_000_000
Reread = Callable[[pa.Table], Rows]
"""Takes in stored rows as if they had just arrived."""


@dataclass(frozen=True)
class Cycle:
    number: int
    parent: int | None
    """The champion when it began."""
    batches: Sequence[Mapping[str, Any]]
    train: pa.Table
    held: pa.Table

    @classmethod
    def of(cls, number: int, parent: int | None, batches: Sequence[Batch]) -> "Cycle":
        train = joined((batch.rows.table.filter(~batch.rows.held) for batch in batches), "task.inbox")
        held = joined((batch.rows.table.filter(batch.rows.held) for batch in batches), "task.inbox")
        return cls(number, parent, [batch.record for batch in batches], train, held)


class Cycles:
    def __init__(self, registered: RegisteredModel) -> None:
        self._registered, self._folder = registered, registered.folder / "cycles"
        self._begun, self._ended = Series(self._folder), Series(self._folder, ".done.json")

    def last_number(self) -> int:
        return self._begun.last_number()

    def used(self, champion: int | None, with_near_misses: bool, reread: Reread) -> Used:
        self._begun.remember(self._index.cycles)
        begun = self._begun.read()

        @cache
        def is_learnt(number: int) -> bool:
            return number in takewhile(lambda behind: behind >= number, self._behind(champion, with_near_misses))

        batches = (batch for record in begun.values() for batch in record["batches"])
        return Used(batches, self._index.passed_over, partial(self._traces, begun, reread), is_learnt)

    def unfinished(self) -> Cycle | None:
        number = self.last_number()
        if not (record := self._begun.get(number)) or self._ended.get(number):
            return None
        return Cycle(number, record["parent"], record["batches"], self.rows(number, "train"), self.rows(number, "held"))

    def begin(self, cycle: Cycle, batches: Sequence[Batch], passed_over: Tags) -> None:
        """Keeps a copy of the rows, so that the inbox may change or empty."""
        lines = np.hstack([np.stack([batch.rows.hashes, batch.rows.feature_hashes]) for batch in batches])
        hashes = pa.table({"hash": lines[0], "features": lines[1]})
        names = {}
        for part, table in {"train": cycle.train, "held": cycle.held, "hashes": hashes}.items():
            parquet.write_table(table, sink := pa.BufferOutputStream(), compression="zstd")
            names[part] = sha256(content := sink.getvalue().to_pybytes()).hexdigest()
            self._folder.put(f"rows/{names[part]}.parquet", content)
        if not self._begun.add(cycle.number, {"parent": cycle.parent, "batches": cycle.batches, "rows": names}):
            raise TakenOverError(f"Another process has begun cycle {cycle.number} of {self._registered.name}.")
        begun, known = self._begun.read(), self._index.hashes | {cycle.number: lines}
        self._index = Index(
            begun, {number: known[number] for number in _indexed(begun) if number in known}, passed_over
        )
        self._folder.put(index.FILE, self._index.encode())

    def end(self, cycle: Cycle, version: int) -> None:
        self._ended.add(cycle.number, {"version": version})

    def before(self, cycle: Cycle, part: str, with_near_misses: bool) -> Iterator[pa.Table]:
        """The rows of the cycles that led to its parent, newest first."""
        numbers = self._behind(cycle.parent, with_near_misses)
        return (self.rows(number, part) for number in numbers if number < cycle.number)

    def rows(self, number: int, part: str) -> pa.Table:
        expected = (self._begun.get(number) or {}).get("rows", {}).get(part)
        store = self._folder / f"rows/{expected}.parquet"
        if sha256(content := store.get() or b"").hexdigest() != expected:
            raise DamageError(f"{store.url}, which holds rows of cycle {number}, is damaged. Restore it from a copy.")
        return parquet.read_table(pa.BufferReader(content))

    @cached_property
    def _index(self) -> Index:
        """One that was made from other cycles, such as those before a restore from a backup, is of no use."""
        found = Index.decode(self._folder.get(index.FILE))
        last = max(found.cycles, default=0)
        return found if last and found.cycles[last] == self._begun.get(last) else Index()

    def _behind(self, parent: int | None, with_near_misses: bool) -> Iterator[int]:
        """The cycles that led to a version, newest first. Records are read only as far as the caller goes.

        A near miss was rejected on its metrics alone. A model that starts anew may have lacked only more rows.
        """
        line = [parent]

        def is_in_line(number: int | None) -> bool:
            while (
                (last := line[-1]) and last > (number or 0) and (version := self._registered.version(last)).get("cycle")
            ):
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
        traces, indexed = [], self._index.hashes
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
        """A cycle that stored no hashes of the features gets them from its rows, or is known by its labelled rows."""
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
