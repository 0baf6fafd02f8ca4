"""The built-in schedules of the learning rate."""

import math
from typing import Annotated

from pydantic import Field, PositiveInt

from framework.contracts import Schedule


class Step(Schedule):
    """Multiplies the rate by `factor` after each stretch of `every` rounds."""

    def __init__(self, every: PositiveInt = 30, factor: Annotated[float, Field(gt=0, le=1)] = 0.5) -> None:
        self._every = every
        self._factor = factor

    def __call__(self, step: int) -> float:
        return self._factor ** (step // self._every)


class Cosine(Schedule):
    """Lowers the rate along half a cosine wave, to the share `floor` of it after `rounds` rounds. There it stays."""

    def __init__(self, rounds: PositiveInt, floor: Annotated[float, Field(ge=0, le=1)] = 0.05) -> None:
        self._rounds = rounds
        self._floor = floor

    def __call__(self, step: int) -> float:
        return self._floor + (1 - self._floor) * (1 + math.cos(math.pi * min(step / self._rounds, 1))) / 2
