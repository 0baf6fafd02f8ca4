"""What components implement and what they are given. `framework` exports the public ones."""

from framework.contracts.boosting import Metric, Objective, Schedule
from framework.contracts.files import Content, ModelFiles
from framework.contracts.hook import Hook, Stage
from framework.contracts.learning import Miner, Trigger, WarmStart
from framework.contracts.model import Model, Problem, Source
from framework.contracts.monitor import Monitor
from framework.contracts.publishing import Gate, Publisher, Release
from framework.contracts.retention import CheckpointRecord, RetentionPolicy
from framework.contracts.run import Result, Run, Status
from framework.contracts.task import Job, Task
from framework.contracts.trainer import Plan, Setup, Snapshot, StepDone, Trainer
from framework.contracts.transform import Transform

__all__ = [
    "CheckpointRecord",
    "Content",
    "Gate",
    "Hook",
    "Job",
    "Metric",
    "Miner",
    "Model",
    "ModelFiles",
    "Monitor",
    "Objective",
    "Plan",
    "Problem",
    "Publisher",
    "Release",
    "Result",
    "RetentionPolicy",
    "Run",
    "Schedule",
    "Setup",
    "Snapshot",
    "Source",
    "Stage",
    "Status",
    "StepDone",
    "Task",
    "Trainer",
    "Transform",
    "Trigger",
    "WarmStart",
]
