"""Training assembled from YAML that survives the loss of its machine.

The names below are the public API. Everything else may change between releases.
"""

from framework.contracts import (
    CheckpointRecord,
    Hook,
    Job,
    Model,
    Monitor,
    Plan,
    RetentionPolicy,
    Run,
    Setup,
    Snapshot,
    Source,
    Stage,
    StepDone,
    Task,
    Trainer,
)
from framework.errors import ConfigError, FrameworkError, StorageError, TakenOverError
from framework.models.predictor import load
from framework.registry import HOOKS, RETENTION, TASKS, TRAINERS

__all__ = [
    "HOOKS",
    "RETENTION",
    "TASKS",
    "TRAINERS",
    "CheckpointRecord",
    "ConfigError",
    "FrameworkError",
    "Hook",
    "Job",
    "Model",
    "Monitor",
    "Plan",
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
    "load",
]
