"""Restores, trains, dispatches hooks, drains and finishes. It knows no hook and no trainer by name."""

from framework.training.loop import train

__all__ = ["train"]
