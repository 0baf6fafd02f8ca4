from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from framework.contracts.monitor import Monitor


@dataclass(frozen=True, order=True)
class CheckpointRecord:
    """A committed checkpoint. Records sort from oldest to newest."""

    attempt: int
    step: int
    time: float = field(compare=False)
    """Seconds since the Unix epoch."""
    metrics: Mapping[str, float] = field(compare=False)


class RetentionPolicy(ABC):
    """Chooses the checkpoints that stay. The newest stays whatever the policy says."""

    needs_monitor = False

    @abstractmethod
    def keep(
        self, checkpoints: Sequence[CheckpointRecord], monitor: Monitor | None, now: float
    ) -> Mapping[CheckpointRecord, Sequence[str]]:
        """The checkpoints to keep, each with its reasons. They come oldest first. Must have no side effects."""

    def wants(self, step: int) -> bool:
        """Whether the checkpoint timer should fire at this step, which it might otherwise pass over."""
        return False
