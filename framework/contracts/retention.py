"""The contract of a retention policy."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from framework.contracts.monitor import Monitor


@dataclass(frozen=True, order=True)
class CheckpointRecord:
    """A committed checkpoint. Records sort from oldest to newest."""

    attempt: int
    """The attempt that stored it."""
    step: int
    """The steps that were completed when it was taken."""
    time: float = field(compare=False)
    """When it was taken, in seconds since the Unix epoch."""
    metrics: Mapping[str, float] = field(compare=False)
    """The metrics of its step."""


class RetentionPolicy(ABC):
    """Chooses the checkpoints that stay. The newest stays whatever the policy says."""

    needs_monitor = False
    """If set, the run is refused unless it is known what "best" means."""

    @abstractmethod
    def keep(
        self, checkpoints: Sequence[CheckpointRecord], monitor: Monitor | None, now: float
    ) -> Mapping[CheckpointRecord, Sequence[str]]:
        """The checkpoints to keep, each with the reasons that `task=status` shows.

        `checkpoints` come oldest first, and `now` is the time of the newest. It must have no side effects.
        """

    def wants(self, step: int) -> bool:
        """Whether the checkpoint timer should fire at this step, which it might otherwise pass over."""
        return False
