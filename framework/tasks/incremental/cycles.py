"""The stored record of each cycle. Once it exists its batches count as used, and any process can finish it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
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
from framework.tasks.incremental import index, ledger
from framework.tasks.incremental.cycle import Cycle
from framework.tasks.incremental.index import Index
from framework.tasks.incremental.intake import Rows
from framework.tasks.incremental.ledger import ENTRY, Entries, Ledger
from framework.tasks.incremental.rules import Rules
from framework.tasks.incremental.used import Batch, Tags, Trace, Used

_RECENT_CYCLES = 50
_MOST_INDEXED_ROWS = 1_000_000
Reread = Callable[[pa.Table], Rows]
"""Takes in stored rows as if they had just arrived."""


class Cycles:
    """A registered model's stored cycles: a record for each one begun and ended, its rows, and the index."""

    def __init__(self, registered: RegisteredModel) -> None:
        self._registered = registered
        self._folder = registered.folder / "cycles"
        self._begun = Series(self._folder, newest=index.FORMAT)
        self._ended = Series(self._folder, ".done.json")
        self._ledger: tuple[tuple[str, int], dict[int, Entries], Ledger] | None = None

    def last_number(self) -> int:
        return self._begun.last_number()

    def rules(self, number: int) -> Rules:
        return Rules.of(self._begun.get(number) if number else None)

    def only_corrects(self, number: int) -> bool:
        return bool((self._begun.get(number) or {}).get("only_corrects"))

    def used(self, champion: int | None, with_near_misses: bool, reread: Reread, by_id: bool) -> Used:
        """What the cycles so far have used, for telling the inbox's new files and rows from known ones."""
        self._begun.remember(self._index.cycles)
        begun = self._begun.read()

        @cache
        def is_learnt(number: int) -> bool:
            return number in takewhile(lambda behind: behind >= number, self._behind(champion, with_near_misses))

        batches = [batch for record in begun.values() for batch in (*record.get("spent", ()), *record["batches"])]
        batches += self._spent_since(max(begun, default=0)) if by_id else []
        return Used(batches, self._index.passed_over, partial(self._traces, begun, reread), is_learnt, by_id)

    def unfinished(self) -> Cycle | None:
        """The last cycle, if it was begun and has not ended."""
        number = self.last_number()
        return self.stored(number) if self._begun.get(number) and not self._ended.get(number) else None

    def stored(self, number: int) -> Cycle:
        """A cycle that was begun."""
        record = self._begun.get(number)
        assert record
        train, held = (self.rows(number, part) for part in ("train", "held"))
        keyed = (Rules.of(record), self._stored_entries(number), self.only_corrects(number))
        return Cycle(number, record["parent"], record["batches"], train, held, *keyed)

    def begin(
        self, cycle: Cycle, label: str, batches: Sequence[Batch], passed_over: Tags, spent: Sequence[Batch]
    ) -> None:
        """Store a cycle's record, and update the index.

        A copy of the rows is stored too, so that the inbox may change or empty.
        """
        lines = np.hstack([np.stack([batch.rows.hashes, batch.rows.feature_hashes]) for batch in batches])
        tables = {
            "train": cycle.train,
            "held": cycle.held,
            "hashes": pa.table({"hash": lines[0], "features": lines[1]}),
        }
        record: dict[str, Any] = {"parent": cycle.parent, "batches": list(map(self._recorded, batches))}
        form = None
        if rules := cycle.rules.to_store():
            record["rules"] = rules
        if cycle.rules.keys:
            tables["entries"] = pa.table({name: cycle.entries[name].copy() for name in ENTRY.names or ()})
            self.ledger(cycle.train, cycle.rules, label, cycle.number)
            record["form"] = form = ledger.form_of(cycle.train, cycle.rules, label)
        if cycle.rules.id:
            record["spent"] = [*self._spent_since(cycle.number - 1), *map(self._recorded, spent)]
            record["only_corrects"] = cycle.only_corrects
        record["rows"] = {part: self._put(table) for part, table in tables.items()}
        if not self._begun.add(cycle.number, record, index.FORMAT if rules else 1):
            raise TakenOverError(f"Another process has begun cycle {cycle.number} of {self._registered.name}.")
        begun = self._begun.read()
        known = self._index.hashes | {cycle.number: lines}
        indexed = {number: known[number] for number in _indexed(begun) if number in known}
        entries = {**self._ledger[1], cycle.number: cycle.entries} if form and self._ledger else {}
        entries = {number: entries[number] for number in _indexed(begun, len(begun)) if number in entries}
        self._index = Index(begun, indexed, passed_over, form, entries)
        self._folder.put(index.FILE, self._index.encode())

    def pass_over(self, last: int, spent: Sequence[Batch]) -> list[Mapping[str, Any]]:
        """Record files that held nothing new after the cycle `last`, and return their records.

        The next cycle's record takes them over.
        """
        series = self._passed(last)
        records = list(map(self._recorded, spent))
        while not series.add(series.last_number() + 1, {"spent": records}):
            continue
        return records

    def contents(self, batch: Mapping[str, Any]) -> Hashes:
        """`Batch.contents` for a batch's record."""
        hashes: Hashes = self._table(batch["contents"], f"the ids of {batch['name']}")["hash"].to_numpy()
        return hashes

    def ledger(self, new: pa.Table, rules: Rules, label: str, before: int | None = None) -> Ledger:
        """The ledger of all cycles, or of those `before` one, for rows with the columns of `new`."""
        self._begun.remember(self._index.cycles)
        form = ledger.form_of(new, rules, label)
        before = before or self.last_number() + 1
        if not self._ledger or self._ledger[0] != (form, before):
            cached = self._index.entries if self._index.form == form else {}
            entries = {n: cached[n] if n in cached else self._entries(n, new, rules, label) for n in range(1, before)}
            self._ledger = (form, before), entries, Ledger(entries)
        return self._ledger[2]

    def end(self, cycle: Cycle, version: int) -> None:
        """Record that a cycle has ended, with the version that it produced."""
        self._ended.add(cycle.number, {"version": version})

    def before(self, cycle: Cycle, with_near_misses: bool) -> Iterator[int]:
        """The cycles that led to its parent, newest first."""
        return (number for number in self._behind(cycle.parent, with_near_misses) if number < cycle.number)

    def rows(self, number: int, part: str) -> pa.Table:
        """One stored table of a cycle. `part` is `train`, `held`, `hashes` or `entries`."""
        return self._table((self._begun.get(number) or {}).get("rows", {}).get(part), f"rows of cycle {number}")

    def _table(self, expected: str | None, what: str) -> pa.Table:
        """A stored table, checked against its hash."""
        store = self._folder / f"rows/{expected}.parquet"
        content = store.get() or b""
        if sha256(content).hexdigest() != expected:
            raise DamageError(f"{store.url}, which holds {what}, is damaged. Restore it from a copy.")
        return parquet.read_table(pa.BufferReader(content))

    def _put(self, table: pa.Table) -> str:
        """Store a table under its hash, and return that."""
        sink = pa.BufferOutputStream()
        parquet.write_table(table, sink, compression="zstd")
        content = sink.getvalue().to_pybytes()
        name = sha256(content).hexdigest()
        self._folder.put(f"rows/{name}.parquet", content)
        return name

    def _recorded(self, batch: Batch) -> Mapping[str, Any]:
        """A batch's record. Any contents are stored, and it names them."""
        if batch.contents is None:
            return batch.record
        return batch.record | {"contents": self._put(pa.table({"hash": batch.contents}))}

    def _passed(self, last: int) -> Series:
        return Series(self._folder / f"passed/{last}")

    def _spent_since(self, last: int) -> list[Mapping[str, Any]]:
        return [batch for record in self._passed(last).read().values() for batch in record["spent"]]

    def _stored_entries(self, number: int) -> Entries:
        table = self.rows(number, "entries") if self.rules(number).keys else pa.table({})
        entries = np.zeros(len(table), ENTRY)
        for name in table.column_names:
            entries[name] = table[name].to_numpy()
        return entries

    def _entries(self, number: int, new: pa.Table, rules: Rules, label: str) -> Entries:
        """A cycle's entries. If it had other columns or rules, they are worked out anew from its rows."""
        stored, its = self._stored_entries(number), self.rules(number)
        if (self._begun.get(number) or {}).get("form") == ledger.form_of(new, rules, label):
            return stored
        parts = (ledger.entries_like(new, self.rows(number, p), rules, label, p == "held") for p in ("train", "held"))
        entries = np.concatenate(list(parts))
        if its.split_by != rules.split_by:  # its entities may be on both sides
            stored["entity"] = entries["entity"] = 0
        # The stored ones come first, so that they add only what the rows do not show.
        return np.concatenate([stored, entries]) if its.id and its.id == rules.id else entries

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


def _indexed(begun: Mapping[int, Mapping[str, Any]], most: int = _RECENT_CYCLES) -> list[int]:
    """The cycles whose hashes the index holds. It is written anew in each cycle, so it must stay small."""
    recent = sorted(begun, reverse=True)[:most]
    totals = accumulate(sum(batch["rows"] for batch in begun[number]["batches"]) for number in recent)
    return [number for number, total in zip(recent, totals, strict=True) if total <= _MOST_INDEXED_ROWS]
