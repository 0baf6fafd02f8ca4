"""Restores, trains, dispatches hooks, drains and finishes. It knows no hook and no trainer by name."""

from framework.runner.attempt import Attempt, train

__all__ = ["Attempt", "train"]
