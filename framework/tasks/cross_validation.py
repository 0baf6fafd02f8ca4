"""`task=cv`."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from statistics import fmean, pstdev
from typing import Annotated, Any, Literal

from pydantic import Field

from framework.config.command import Composed
from framework.config.job import LaunchingTask, RunnableJob, build_job
from framework.contracts import Job, Task
from framework.contracts.settings import MOST_FOLDS
from framework.core import logs
from framework.core.errors import ConfigError
from framework.tasks.execution import Caller, Outcome, execute
from framework.tasks.launching.parts import Part, parts_of
from framework.tasks.terminal import print_table
from framework.training import plan, train

log = logging.getLogger(__name__)

Metrics = Mapping[str, float | None]


class CrossValidation(LaunchingTask):
    """Trains one ordinary run for each fold, and reports the mean and the spread of their metrics."""

    def __init__(
        self, folds: Annotated[int, Field(ge=2, le=MOST_FOLDS)] = 5, format: Literal["table", "json"] = "table"
    ) -> None:
        self._folds = folds
        self.format = format

    def run(self, job: Job) -> dict[str, Any]:
        if job.data.folds:
            raise ConfigError("task=cv sets data.fold and data.folds for each run. Remove them, and use task.folds.")
        assert isinstance(job, RunnableJob)
        with parts_of(job) as parts:
            if job.model.threshold == "f1":  # it is the one setting that some folds may refuse and others not
                for fold in range(2, self._folds + 1):
                    with (
                        logs.silenced(),
                        plan(build_job(fold_settings(job.config, fold, self._folds), copy(job.sweep))),
                    ):
                        pass
            folds: list[Part] = [
                ({}, partial(_train_fold, fold, self._folds, job.sweep)) for fold in range(1, self._folds + 1)
            ]
            summaries = []
            for outcome in parts.run(folds):
                if job.sweep is not None and outcome.sweep:
                    job.sweep.update(outcome.sweep - job.sweep)
                summaries.append(outcome.unwrap())
        if job.model.threshold == "f1" or any(summary["best_step"] for summary in summaries):
            log.info(
                "Each fold's validation rows also chose its step or its threshold, so the valid/ figures are a little "
                "too good. Those of data.test are not."
            )
        metrics = [summary["metrics"] for summary in summaries]
        return {
            "folds": [{"run": summary["name"], "metrics": summary["metrics"]} for summary in summaries],
            "mean": _over_folds(fmean, metrics),
            "std": _over_folds(pstdev, metrics),
        }

    def show(self, result: dict[str, Any]) -> None:
        names = list(result["mean"])
        lines = {fold["run"]: fold["metrics"] for fold in result["folds"]} | {
            "mean": result["mean"],
            "std": result["std"],
        }
        rows = [[title, *map(metrics.get, names)] for title, metrics in lines.items()]
        print_table(f"{self._folds} folds", ["run", *names], rows)


def fold_settings(config: Mapping[str, Any], fold: int, folds: int) -> dict[str, Any]:
    """The settings that train one fold. It publishes nothing, since its model only serves to estimate a score."""
    run = config.get("run") or {}
    return {
        **config,
        "task": {"type": "train"},
        "data": {**config.get("data", {}), "folds": folds, "fold": fold},
        "run": {**run, "name": None if run.get("name") is None else f"{run['name']}-fold-{fold}"},
        "publishing": {},
    }


def _train_fold(fold: int, folds: int, runs_taken: Counter[str] | None, composed: Composed) -> Outcome:
    log.info("Fold %d of %d.", fold, folds)
    job = build_job(fold_settings(composed.config, fold, folds), copy(runs_taken))
    return execute(replace(job, task=_FoldTask()), Caller.TASK)


class _FoldTask(Task):
    """Trains one fold, as `task=train` does but without its closing lines."""

    def run(self, job: Job) -> dict[str, Any]:
        with plan(job) as planned:
            return train(planned)


def _over_folds(statistic: Callable[[list[float]], float], folds: Sequence[Metrics]) -> dict[str, float | None]:
    """A statistic of each metric. It is None if any fold lacks the metric, since the others alone would mislead."""
    results: dict[str, float | None] = {}
    for name in dict.fromkeys(name for metrics in folds for name in metrics):
        values = [value for metrics in folds if (value := metrics.get(name)) is not None and math.isfinite(value)]
        results[name] = statistic(values) if len(values) == len(folds) else None
    return results
