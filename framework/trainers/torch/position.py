"""Where training stands in its data, and the batches that say so."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from framework.trainers.torch import digests


@dataclass(frozen=True)
class Position:
    """A point between two batches."""

    epoch: int = 0
    batch: int = 0
    """How many batches of that epoch are done."""
    stream: Any = None
    """What a stream that states its position said at this point."""
    upcoming: Any = field(default=None, repr=False)
    """What comes next, as a batch or its indices. It is stored as a hash."""
    expected: str | None = None
    """That hash, by which a resume knows that the data has led it back to the same place."""

    def next_epoch(self) -> "Position":
        return Position(self.epoch + 1, 0, self.stream)

    def leads_to(self, upcoming: Any) -> bool:
        """Whether this is what came next when the position was stored, as far as that is known."""
        return self.expected in (None, digests.of_data(upcoming) if self.expected else None)

    def state_dict(self) -> dict[str, Any]:
        expected = self.expected or digests.of_data(self.upcoming)
        return {"epoch": self.epoch, "batch": self.batch, "stream": self.stream, "expected": expected}

    @classmethod
    def of(cls, stored: dict[str, Any]) -> Self:
        return cls(**stored)


class Batch(NamedTuple):
    """A loader's batch, with its place in the epoch."""

    data: Any
    is_last: bool
    after: Position
    """Where to resume once this batch is trained on."""
