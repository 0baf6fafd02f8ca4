"""One round of incremental learning, with its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from framework.data.reader import joined
from framework.tasks.incremental.division import divided
from framework.tasks.incremental.ledger import ENTRY, Entries, Ledger, entries_of
from framework.tasks.incremental.rules import Rules
from framework.tasks.incremental.used import Batch


@dataclass(frozen=True)
class Cycle:
    """A cycle's new batches, with their rows split into training and held-out ones."""

    number: int
    parent: int | None
    """The version that was champion when the cycle began."""
    batches: Sequence[Mapping[str, Any]]
    train: pa.Table
    held: pa.Table
    rules: Rules = field(default_factory=Rules)
    entries: Entries = field(default_factory=lambda: np.zeros(0, ENTRY))
    """What it adds to the ledger, if its rules have an id or an entity."""
    only_corrects: bool = False
    """Whether each of its rows replaces one of an earlier cycle."""

    @classmethod
    def of(cls, number: int, parent: int | None, batches: Sequence[Batch]) -> "Cycle":
        """The cycle that these batches would make, where a row's file decides its side."""
        train = joined((batch.rows.table.filter(~batch.rows.held) for batch in batches), "task.inbox")
        held = joined((batch.rows.table.filter(batch.rows.held) for batch in batches), "task.inbox")
        return cls(number, parent, [batch.record for batch in batches], train, held)

    @classmethod
    def by_rules(
        cls, number: int, parent: int | None, batches: Sequence[Batch], rules: Rules, label: str, ledger: Ledger
    ) -> "Cycle":
        """The cycle that these batches would make, where the other files and the earlier cycles have a say too."""
        parts = [entries_of(batch.rows.table, rules, label, batch.rows.held) for batch in batches]
        for part, batch in zip(parts, batches, strict=True):
            part["replaces"] = 0 if batch.replaces is None else batch.replaces
        entries = np.concatenate(parts)
        sides, entries["held"] = divided(batches, entries, rules, ledger)
        entries["entity"][~(sides.train | sides.valid)] = 0  # such a row must not move its entity
        rows = joined((batch.rows.table for batch in batches), "task.inbox")
        records = [batch.record for batch in batches]
        only_corrects = bool(((ledger.find(entries["id"]) >= 0) | (entries["replaces"] > 0)).all())
        only_corrects &= all(record["rows"] == record.get("corrected") for record in records)
        train, held = rows.filter(sides.train), rows.filter(sides.valid)
        return cls(number, parent, records, train, held, rules, entries, only_corrects)
