"""One attempt at a run. Start with `loop.py`, which tells it from top to bottom.

This package imports no hook and no trainer: it knows them only by their contracts.
"""

from framework.training.loop import attempt, follow, train
from framework.training.planning import Planned, plan

__all__ = ["Planned", "attempt", "follow", "plan", "train"]
