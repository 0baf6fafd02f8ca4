"""The stored record of each cycle. Once it exists its batches count as used, and any process can finish it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from framework.data.reader import joined
from framework.errors import DamageError, TakenOverError
from framework.incremental.inbox import Batch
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

    def used(self) -> list[Mapping[str, Any]]:
        return [batch for record in self._begun.read().values() for batch in record["batches"]]

    def unfinished(self) -> Cycle | None:
        number = self.last_number()
        if not (record := self._begun.get(number)) or self._ended.get(number):
            return None
        return Cycle(
            number, record["parent"], record["batches"], self._rows(number, "train"), self._rows(number, "held")
        )

    def begin(self, cycle: Cycle) -> None:
        """Keeps a copy of the rows, so that the inbox may change or empty."""
        hashes = {}
        for side in ("train", "held"):
            parquet.write_table(getattr(cycle, side), sink := pa.BufferOutputStream(), compression="zstd")
            hashes[side] = sha256(content := sink.getvalue().to_pybytes()).hexdigest()
            self._folder.put(f"rows/{hashes[side]}.parquet", content)
        if not self._begun.add(cycle.number, {"parent": cycle.parent, "batches": cycle.batches, "rows": hashes}):
            raise TakenOverError(f"Another process has begun cycle {cycle.number} of {self._catalog.name}.")

    def end(self, cycle: Cycle, version: int) -> None:
        self._ended.add(cycle.number, {"version": version})

    def behind(self, version: int | None, side: str) -> Iterator[pa.Table]:
        """The rows of the cycles that led to a version, newest first. Rejected and undone cycles are not among them."""
        while version and (record := self._catalog.version(version)).get("cycle"):
            yield self._rows(record["cycle"], side)
            version = record["parent"]

    def _rows(self, number: int, side: str) -> pa.Table:
        expected = (self._begun.get(number) or {}).get("rows", {}).get(side)
        place = self._folder / f"rows/{expected}.parquet"
        if sha256(content := place.get() or b"").hexdigest() != expected:
            raise DamageError(f"{place.url}, which holds rows of cycle {number}, is damaged. Restore it from a copy.")
        return parquet.read_table(pa.BufferReader(content))
