"""Finds the batches for which the trainer refuses a cycle."""

from collections.abc import Callable, Sequence

from framework.core.errors import ConfigError
from framework.tasks.incremental.candidate import NotYetError
from framework.tasks.incremental.used import Batch

_ENOUGH_VALID_ROWS = 1000


class Search:
    """A bisection that finds the faulty batches among those of a refused cycle.

    Each half is tried beside a few valid batches, since alone it may be too small to train on. `faults` then has the
    trainer's error for each faulty batch, by name.
    """

    def __init__(self, trial: Callable[[Sequence[Batch]], None]) -> None:
        """`trial` takes some batches, and raises what a cycle of them would."""
        self._trial = trial
        self._valid: list[Batch] = []
        self._undecided: list[Sequence[Batch]] = []
        self.faults: dict[str, str] = {}

    @property
    def has_found_valid(self) -> bool:
        """Whether the trainer accepted any batch, which shows that the settings are not at fault."""
        return bool(self._valid)

    def run(self, refused: Sequence[Batch]) -> None:
        """Search these batches. Parts that were too small to judge are tried again once valid ones are known."""
        self._try(refused)
        if self._valid:
            for part in list(self._undecided):
                self._try(part)

    def _try(self, part: Sequence[Batch]) -> None:
        try:
            self._trial([*self._valid, *part])
        except NotYetError:
            self._undecided.append(part)
        except ConfigError as error:
            if len(part) == 1:
                self.faults[part[0].record["name"]] = str(error)
            else:
                self._try(part[: len(part) // 2])
                self._try(part[len(part) // 2 :])
        else:
            self._keep_valid(part)

    def _keep_valid(self, valid: Sequence[Batch]) -> None:
        """Keep accepted batches to try the other parts beside, until they have enough rows."""
        rows = sum(len(batch.rows.table) for batch in self._valid)
        for batch in valid:
            if rows >= _ENOUGH_VALID_ROWS:
                return
            self._valid.append(batch)
            rows += len(batch.rows.table)
