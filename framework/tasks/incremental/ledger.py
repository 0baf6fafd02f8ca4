"""What the cycles so far say about each id and each entity: its side, its latest value, and where that is stored."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from framework.data import split
from framework.data.columns import as_text
from framework.data.split import Hashes
from framework.tasks.incremental.rules import Rules
from framework.tasks.incremental.uniform import as_key, is_exact, like

ENTRY = np.dtype([("id", "<u8"), ("value", "<u8"), ("entity", "<u8"), ("replaces", "<u8"), ("held", "?")])
"""One row of a cycle: hashes of its id, of its other cells and of its entity, and its side. 0 stands for none.

`replaces` is the `places` of a row that was stored without an id, and that this one corrects.
"""
Entries = NDArray[Any]
Mask = NDArray[np.bool_]


class Ledger:
    """The entries of all cycles, sorted for looking up."""

    def __init__(self, cycles: Mapping[int, Entries]) -> None:
        numbers = sorted(cycles)
        entries = np.concatenate([np.zeros(0, ENTRY), *(cycles[number] for number in numbers)])
        owners = np.repeat(np.array(numbers, np.intp), [len(cycles[number]) for number in numbers])
        self.entries = entries
        self.cycles_without_ids = [number for number in numbers if not cycles[number]["id"].any()]

        self._ids, first, last, held = _grouped(entries["id"], entries["held"])
        # Each has one more element, at which -1 points.
        self.values: Hashes = np.append(entries["value"][last], np.uint64(0))
        self.held: Mask = np.append(held, False)
        self.first_cycles: NDArray[np.intp] = np.append(owners[first], 0)
        self.last_cycles: NDArray[np.intp] = np.append(owners[last], 0)

        self._entities, _, _, held = _grouped(entries["entity"], entries["held"])
        self._held_entities: Mask = np.append(held, False)
        self._places, first, _, _ = _grouped(entries["replaces"], entries["held"])
        self._heirs: Hashes = np.append(entries["id"][first], np.uint64(0))

    def find(self, ids: Hashes) -> NDArray[np.intp]:
        """Each id's position in `values`, `held`, `first_cycles` and `last_cycles`, or -1 if it is unknown."""
        return positions_in(self._ids, ids)

    def sides_of(self, entities: Hashes) -> tuple[Mask, Mask]:
        """For each entity, whether it is known, and whether it is held out."""
        found = positions_in(self._entities, entities)
        return found >= 0, self._held_entities[found]

    def heirs_of(self, stored: Hashes) -> Hashes:
        """For the `places` of rows without an id, the id of the correction that has replaced each, or 0."""
        return self._heirs[positions_in(self._places, stored)]


def hashes_of(rows: pa.Table, name: str | None) -> Hashes:
    """A hash of each row's id or entity. It is 0 if the rows lack the column, or were stored with too few digits."""
    if not name or name not in rows.column_names or not is_exact(rows[name]):
        return np.zeros(len(rows), np.uint64)
    return split.of_text(*as_text(pa.table({name: as_key(rows, name)}), name))


def values_of(rows: pa.Table, label: str) -> Hashes:
    """A hash of all cells in each uniform row."""
    columns = []
    for name in sorted(rows.column_names):
        if name != label and pa.types.is_floating(rows[name].type):
            numbers = rows[name].to_numpy().astype(np.float64) + 0.0  # -0.0 is 0.0
            columns.append(np.where(np.isnan(numbers), np.inf, numbers).view(np.uint64))
        else:
            columns.append(split.of_text(*as_text(rows, name)))
    return split.combine(columns)


def form_of(rows: pa.Table, rules: Rules, label: str) -> str:
    """A hash of all that the entries of uniform rows depend on, beside their cells."""
    types = sorted((field.name, str(field.type)) for field in rows.schema if field.name != label)
    return sha256(repr((rules.id, rules.split_by, types)).encode()).hexdigest()[:16]


def entries_of(rows: pa.Table, rules: Rules, label: str, held: Mask | bool) -> Entries:
    """The entries of uniform rows."""
    entries = np.zeros(len(rows), ENTRY)
    entries["held"] = held
    entries["entity"] = hashes_of(rows, rules.split_by)
    if rules.id:
        entries["id"] = hashes_of(rows, rules.id)
        entries["value"] = values_of(rows.drop_columns(rules.id) if rules.id in rows.column_names else rows, label)
    return entries


def entries_like(new: pa.Table, stored: pa.Table, rules: Rules, label: str, held: bool) -> Entries:
    """The entries of stored rows, as if they had been taken in with the columns of the new ones."""
    alike = like(new, stored, rules.keys)
    entries = entries_of(stored if alike is None else alike, rules, label, held)
    entries["id"] = hashes_of(stored, rules.id)
    return entries


def places(cycle: int, is_held: bool, count: int) -> Hashes:
    """A number for each row on one side of a stored cycle."""
    return np.arange(count, dtype=np.uint64) + np.uint64((2 * cycle + is_held) << 32)


def is_held(stored: Hashes) -> Mask:
    """Whether each of these `places` is among the held-out rows."""
    return np.asarray((stored >> np.uint64(32)) & np.uint64(1), bool)


def positions_in(ordered: Hashes, wanted: Hashes) -> NDArray[np.intp]:
    """Each wanted hash's position among sorted ones, or -1."""
    if not len(ordered):
        return np.full(len(wanted), -1)
    found = np.searchsorted(ordered, wanted).clip(max=len(ordered) - 1)
    return np.where(ordered[found] == wanted, found, -1)


def _grouped(keys: Hashes, held: Mask) -> tuple[Hashes, NDArray[np.intp], NDArray[np.intp], Mask]:
    """The distinct keys apart from 0, each with its first and last position, and whether no model trained on it."""
    order = np.flatnonzero(keys)
    order = order[np.argsort(keys[order], kind="stable")]
    distinct, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
    return distinct, order[starts], order[starts + counts - 1], np.logical_and.reduceat(held[order], starts)
