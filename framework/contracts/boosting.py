"""The contracts of the components that shape boosting: its loss, its metrics and its learning rate.

Each constructor's signature is its YAML schema, and the settings are part of a run's identity. A result must follow
from the settings and the arguments alone, or a resume differs from an unbroken run. Each call gets its own arrays.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from framework.contracts.model import Problem

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray

    from framework.models.scoring import Scored


class Objective(ABC):
    """A loss to minimise in place of the library's own. The exported model needs no code of it to predict."""

    problems: Sequence[Problem]
    """What it suits, of `binary`, `multiclass` and `regression`. It must be set."""

    @abstractmethod
    def __call__(self, truth: NDArray[np.float64], margins: NDArray[np.float64]) -> tuple[ArrayLike, ArrayLike]:
        """The first and second derivatives of each row's loss by its margins, both in the shape of `margins`.

        `truth` holds class numbers or values. A margin is the log-odds of the second of two classes, or the predicted
        value. With more classes there is a column for each, and their softmax gives the probabilities.

        The second derivatives must not be negative. Row weights are applied afterwards.
        """


class Metric(ABC):
    """A figure that each round reports, and by which early stopping, retention and the gate can judge."""

    mode: Literal["min", "max"]
    """Whether lower or higher is better. It must be set."""
    problems: Sequence[Problem] = ("binary", "multiclass", "regression", "ranking")
    """What it suits."""
    name: str | None = None
    """What follows `valid/`. None means the registered name. To be used twice, a class derives it from its settings."""

    @abstractmethod
    def __call__(self, scored: Scored) -> float:
        """The figure for these rows, or NaN where it is not defined. A classifier's scores have a column a class."""


class Schedule(ABC):
    """The course of the learning rate over a run's rounds.

    One that depends on the run's length takes a parameter `rounds`. That is `trainer.rounds` unless it is set.
    """

    @abstractmethod
    def __call__(self, step: int) -> float:
        """The factor on the learning rate after `step` rounds of this run, so the first round has 0."""
