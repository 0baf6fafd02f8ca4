"""The stored record of each cycle. Once it exists its batches count as used, and any process can finish it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from framework.data.reader import joined
from framework.errors import DamageError, TakenOverError
from framework.incremental.inbox import Batch
from framework.incremental.used import Used
from framework.versions.catalog import Catalog
from framework.versions.series import Series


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
    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._folder = catalog, catalog.folder / "cycles"
        self._begun, self._ended = Series(self._folder), Series(self._folder, ".done.json")

    def last_number(self) -> int:
        return max(self._begun.read(), default=0)

    def used(self) -> Used:
        batches = {number: record["batches"] for number, record in self._begun.read().items()}
        return Used(batches, lambda number: self.rows(number, "hashes")["hash"].to_numpy())

    def unfinished(self) -> Cycle | None:
        number = self.last_number()
        if not (record := self._begun.get(number)) or self._ended.get(number):
            return None
        return Cycle(number, record["parent"], record["batches"], self.rows(number, "train"), self.rows(number, "held"))

    def begin(self, cycle: Cycle, batches: Sequence[Batch]) -> None:
        """Keeps a copy of the rows, so that the inbox may change or empty."""
        hashes = pa.table({"hash": np.concatenate([batch.rows.hashes for batch in batches])})
        names = {}
        for part, table in {"train": cycle.train, "held": cycle.held, "hashes": hashes}.items():
            parquet.write_table(table, sink := pa.BufferOutputStream(), compression="zstd")
            names[part] = sha256(content := sink.getvalue().to_pybytes()).hexdigest()
            self._folder.put(f"rows/{names[part]}.parquet", content)
        if not self._begun.add(cycle.number, {"parent": cycle.parent, "batches": cycle.batches, "rows": names}):
            raise TakenOverError(f"Another process has begun cycle {cycle.number} of {self._catalog.name}.")

    def end(self, cycle: Cycle, version: int) -> None:
        self._ended.add(cycle.number, {"version": version})

    def before(self, cycle: Cycle, part: str, with_near_misses: bool) -> Iterator[pa.Table]:
        """The rows of the cycles that led to its parent, newest first.

        A near miss was rejected on its metrics alone. A model that starts anew may have lacked only more rows.
        """
        versions, line = self._catalog.versions(), [cycle.parent]
        while line[-1] and versions[line[-1]].get("cycle"):
            line.append(versions[line[-1]]["parent"])
        for number, version in reversed(versions.items()):
            gate = version["gate"]
            is_near_miss = (
                not gate["promoted"] and gate.get("labels", {}).get("holds", True) and version["parent"] in line
            )
            if version.get("cycle", cycle.number) < cycle.number and (
                number in line or (with_near_misses and is_near_miss)
            ):
                yield self.rows(version["cycle"], part)

    def rows(self, number: int, part: str) -> pa.Table:
        expected = (self._begun.get(number) or {}).get("rows", {}).get(part)
        place = self._folder / f"rows/{expected}.parquet"
        if sha256(content := place.get() or b"").hexdigest() != expected:
            raise DamageError(f"{place.url}, which holds rows of cycle {number}, is damaged. Restore it from a copy.")
        return parquet.read_table(pa.BufferReader(content))
