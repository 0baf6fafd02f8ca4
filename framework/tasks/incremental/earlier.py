"""The rows of earlier cycles as a candidate gets them: in the new rows' form, and with all corrections made."""

import logging
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from framework.data.reader import joined
from framework.tasks.incremental.cycle import Cycle
from framework.tasks.incremental.cycles import Cycles
from framework.tasks.incremental.ledger import Ledger, hashes_of, places
from framework.tasks.incremental.uniform import like

log = logging.getLogger(__name__)


class Earlier:
    """One side of the cycles that led to a cycle's parent."""

    def __init__(self, cycles: Cycles, cycle: Cycle, part: str, label: str, with_near_misses: bool) -> None:
        """`part` is `train` or `held`."""
        self._cycles = cycles
        self._cycle = cycle
        self._part = part
        self._new = cycle.train if part == "train" else cycle.held
        self._label = label
        self._with_near_misses = with_near_misses

    def with_new(self) -> tuple[pa.Table, Iterator[pa.Table]]:
        """The cycle's own rows, and those of each earlier one, newest first.

        A cycle of corrections alone is one with the cycle before it. Its few rows would make a poor model, and
        would push a whole batch out of the latest cycles.
        """
        earlier = self._merged()
        if self._cycle.only_corrects and (last := next(earlier, None)) is not None:
            return joined([self._new, last], "task.inbox"), earlier
        return self._new, earlier

    def _merged(self) -> Iterator[pa.Table]:
        waiting = []
        for number, rows in self._corrected() if self._cycle.rules.id else self._stored():
            waiting += [table for table in map(self._alike, rows) if table is not None]
            if waiting and not self._cycles.only_corrects(number):
                yield joined(waiting, "task.inbox")
                waiting = []
        if waiting:
            yield joined(waiting, "task.inbox")

    def _stored(self) -> Iterator[tuple[int, list[pa.Table]]]:
        for number in self._cycles.before(self._cycle, self._with_near_misses):
            yield number, [self._cycles.rows(number, self._part)]

    def _corrected(self) -> Iterator[tuple[int, list[pa.Table]]]:
        """Each id once, with its latest value, even if the cycle that brought it was rejected or rolled back."""
        cycle = self._cycle
        known = self._cycles.ledger(cycle.train, cycle.rules, self._label, before=cycle.number)
        own = Ledger({cycle.number: cycle.entries})
        is_given = np.zeros(len(known.values), bool)
        positions = known.find(cycle.entries["id"])
        is_given[positions[positions >= 0]] = True
        later: dict[int, pa.Table] = {}
        for number, [rows] in self._stored():
            stored = places(number, self._part == "held", len(rows))
            ids = hashes_of(rows, cycle.rules.id)
            ids = np.where(ids, ids, known.heirs_of(stored))
            found = known.find(ids)
            is_due = ~is_given[found] & (own.heirs_of(stored) == 0)
            is_given[found[found >= 0]] = True
            lasts = known.last_cycles[found]
            tables = [rows.filter(is_due & (lasts <= number))]
            for other in np.unique(lasts[is_due & (lasts > number)]).tolist():
                if other not in later:
                    later[other] = self._cycles.rows(other, self._part)
                wanted = ids[is_due & (lasts == other)]
                tables.append(later[other].filter(np.isin(hashes_of(later[other], cycle.rules.id), wanted)))
            yield number, tables

    def _alike(self, rows: pa.Table) -> pa.Table | None:
        """The rows in the form of the new ones, with a warning if other transforms need more than was stored."""
        rules = self._cycle.rules
        alike = like(self._new, rows, rules.keys)
        if not (rules.transforms and len(rows)):
            return alike
        if alike is None:
            log.warning("%d earlier rows lack a column that the transforms need, and are left out.", len(rows))
        elif any(alike[f.name].type == pa.float32() for f in self._new.schema if f.type == pa.float64()):
            log.warning("%d earlier rows were stored before the transforms, with numbers of 7 digits.", len(rows))
        return alike
