"""Training assembled from YAML that survives the loss of its machine.

The names below are the public API. Everything else may change between releases.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from framework.contracts import (
        CheckpointRecord,
        Gate,
        Hook,
        Job,
        Miner,
        Model,
        Monitor,
        Plan,
        Publisher,
        Release,
        RetentionPolicy,
        Run,
        Setup,
        Snapshot,
        Source,
        Stage,
        StepDone,
        Task,
        Trainer,
        Trigger,
        WarmStart,
    )
    from framework.core.errors import ConfigError, FrameworkError, StorageError, TakenOverError
    from framework.models.mining.inference import Inference
    from framework.models.predictor import load
    from framework.registry import GATES, HOOKS, MINERS, PUBLISHERS, RETENTION, TASKS, TRAINERS, TRIGGERS, WARM_STARTS

__all__ = [
    "GATES",
    "HOOKS",
    "MINERS",
    "PUBLISHERS",
    "RETENTION",
    "TASKS",
    "TRAINERS",
    "TRIGGERS",
    "WARM_STARTS",
    "CheckpointRecord",
    "ConfigError",
    "FrameworkError",
    "Gate",
    "Hook",
    "Inference",
    "Job",
    "Miner",
    "Model",
    "Monitor",
    "Plan",
    "Publisher",
    "Release",
    "RetentionPolicy",
    "Run",
    "Setup",
    "Snapshot",
    "Source",
    "Stage",
    "StepDone",
    "StorageError",
    "TakenOverError",
    "Task",
    "Trainer",
    "Trigger",
    "WarmStart",
    "load",
]

_HOMES = ("core.errors", "contracts", "registry", "models.predictor", "models.mining.inference")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import a public name on first use, so that the command handles signals before it loads anything slow."""
        if name in __all__:
            for home in _HOMES:
                if hasattr(module := import_module(f"{__name__}.{home}"), name):
                    globals()[name] = getattr(module, name)
                    return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
