"""The replaceable parts of the loop that mines hard examples and learns from new ones."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any

from framework.core.errors import ConfigError

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    from numpy.typing import NDArray


class Miner:
    """Picks the examples that a model is unsure of. Override the method for each kind of output that it suits."""

    def of_probabilities(self, probabilities: NDArray[Any]) -> NDArray[np.bool_]:
        """Flag the hard rows, given probabilities with one row an example and one column a class."""
        raise ConfigError("This miner does not take class probabilities. Use miner=threshold or miner=cross_entropy.")

    def of_boxes(self, scores: NDArray[Any], images: NDArray[np.intp], count: int) -> NDArray[np.bool_]:
        """Flag the hard ones among `count` images, given every box's score and the number of its image."""
        raise ConfigError("This miner does not take a detector's boxes. Use miner=threshold or miner=ibt.")


class Trigger(ABC):
    """Decides when a cycle of incremental learning starts."""

    @abstractmethod
    def reason_to_wait(self, unused_rows: int, now: datetime) -> str | None:
        """Why no cycle should start yet, as a clause for the log, or None to start one. `now` is in local time."""


class WarmStart(ABC):
    """Decides what a cycle trains from."""

    continues = True
    """Whether training goes on from the champion. If not, it starts anew, with a new schema."""

    @abstractmethod
    def rows(self, new: pa.Table, earlier: Iterator[pa.Table]) -> list[pa.Table]:
        """The rows to train on. `earlier` reads those of the cycles behind the champion, newest first.

        The same input must give the same rows, or a killed cycle could not resume.
        """
