"""Refuses the settings that only a trainer of tables applies, where the job's trainer has not applied them."""

from framework.contracts import Job, Plan
from framework.core.errors import ConfigError

_INSTEAD = {
    "data.split_by": "Give data.valid, or for text, data.group.",
    "data.time": "Give the latest rows as data.valid.",
    "data.folds": "Train once for each fold, with its rows as data.valid.",
    "data.id": "Remove it. task.keep copies a column to the predictions.",
    "data.transforms": "Transform the input beforehand.",
    "model.threshold": "Remove it, and give a number to task=predict or task=evaluate.",
    "data.test": "Score the finished model with task=evaluate.",
}


def check_applied(job: Job, plan: Plan) -> None:
    """Raise ConfigError for a setting that the plan does not reflect. Ignoring it would give a misleading score."""
    data = job.data
    given = {
        "data.folds": data.folds,
        "data.split_by": data.split_by,
        "data.time": data.split == "time",
        "data.id": data.id,
        "data.transforms": data.transforms,
        "model.threshold": job.model.threshold,
        "data.test": data.test,
    }
    applied = {*plan.identity, *(["data.test"] if plan.test else [])}
    for key in given:
        if given[key] and key not in applied:
            name = "Cross-validation" if key == "data.folds" else key
            raise ConfigError(f"{name} is for trainers that read a table, such as trainer=xgboost. {_INSTEAD[key]}")
