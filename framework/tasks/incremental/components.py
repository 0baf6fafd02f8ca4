"""The built-in trigger and warm starts."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from framework.contracts import Trigger, WarmStart
from framework.core.errors import ConfigError

if TYPE_CHECKING:
    import pyarrow as pa

_CLOCK = r"([01]?\d|2[0-3]):([0-5]\d)"
_MINUTES_PER_DAY = 24 * 60


class EnoughRows(Trigger):
    """Starts a cycle once there are `min_rows` unused rows, and the time is within `window`.

    `window` is a daily span of local time such as `22:00-06:00`. It includes both ends.
    """

    def __init__(self, min_rows: PositiveInt = 1, window: str | None = None) -> None:
        self._rows = min_rows
        self._window = window
        found = re.fullmatch(rf"{_CLOCK} ?- ?{_CLOCK}", window or "00:00-23:59")
        if not found:
            raise ConfigError(f"task.window is '{window}'. Write it as HH:MM-HH:MM, such as 22:00-06:00.")
        self._start, self._end = (int(found[hour]) * 60 + int(found[hour + 1]) for hour in (1, 3))

    def reason_to_wait(self, unused_rows: int, now: datetime) -> str | None:
        if unused_rows < self._rows:
            return f"there are {unused_rows:,} unused rows, and task.min_rows is {self._rows:,}"
        minutes_since_start = (now.hour * 60 + now.minute - self._start) % _MINUTES_PER_DAY
        if minutes_since_start > (self._end - self._start) % _MINUTES_PER_DAY:
            return f"it is {now:%H:%M}, which is outside task.window ({self._window})"
        return None


class Continue(WarmStart):
    """Continues training from the champion.

    Against forgetting, it mixes in up to `replay` earlier rows for each new one, from the latest `cycles`.
    """

    def __init__(self, replay: NonNegativeFloat = 2, cycles: NonNegativeInt = 12) -> None:
        self._replay = replay
        self._cycles = cycles

    def rows(self, new: pa.Table, earlier: Iterator[pa.Table]) -> list[pa.Table]:
        import numpy as np

        tables = list(islice(earlier, self._cycles if self._replay else 0))[::-1]
        share = min(1, self._replay * len(new) / max(1, sum(map(len, tables))))
        draws = np.random.RandomState(0)  # this generator's stream never changes between releases
        return [*(table.filter(draws.random_sample(len(table)) < share) for table in tables), new]


class Refit(WarmStart):
    """Trains anew on the latest `cycles`, this one included. The model does not grow, and new classes can enter."""

    continues = False

    def __init__(self, cycles: PositiveInt = 6) -> None:
        self._cycles = cycles

    def rows(self, new: pa.Table, earlier: Iterator[pa.Table]) -> list[pa.Table]:
        return [*list(islice(earlier, self._cycles - 1))[::-1], new]
