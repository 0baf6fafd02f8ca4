"""Training assembled from YAML that survives the loss of its machine.

The names below are the public API. Everything else may change between releases.
"""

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
from framework.errors import ConfigError, FrameworkError, StorageError, TakenOverError
from framework.mining.inference import Inference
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
