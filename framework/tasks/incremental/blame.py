"""Finds the batches for which the trainer refuses a cycle."""

from collections.abc import Callable, Sequence

from framework.core.errors import ConfigError
from framework.tasks.incremental.candidate import NotYetError
from framework.tasks.incremental.used import Batch

_ENOUGH_COMPANY = 1000  # rows


class Search:
    """Halves what is refused. Each part is tried beside a few sound batches, since alone it may be too small."""

    def __init__(self, trial: Callable[[Sequence[Batch]], None]) -> None:
        """`trial` raises what a cycle of these batches would."""
        self._trial = trial
        self._company: list[Batch] = []
        self._undecided: list[Sequence[Batch]] = []
        self.faults: dict[str, str] = {}

    @property
    def has_found_sound(self) -> bool:
        return bool(self._company)

    def run(self, refused: Sequence[Batch]) -> None:
        self._try(refused)
        if self._company:
            for part in list(self._undecided):
                self._try(part)

    def _try(self, part: Sequence[Batch]) -> None:
        try:
            self._trial([*self._company, *part])
        except NotYetError:
            self._undecided.append(part)
        except ConfigError as error:
            if len(part) == 1:
                self.faults[part[0].record["name"]] = str(error)
            else:
                self._try(part[: len(part) // 2])
                self._try(part[len(part) // 2 :])
        else:
            self._keep_company(part)

    def _keep_company(self, sound: Sequence[Batch]) -> None:
        rows = sum(len(batch.rows.table) for batch in self._company)
        for batch in sound:
            if rows >= _ENOUGH_COMPANY:
                return
            self._company.append(batch)
            rows += len(batch.rows.table)
