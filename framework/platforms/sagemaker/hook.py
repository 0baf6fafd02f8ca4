"""Writes what SageMaker reads from a job: its log lines, its model and its outcome."""

import logging
import os
from pathlib import Path
from typing import Any

from framework.contracts import Hook, Job, Run, Stage
from framework.core.annotations import OutputPath
from framework.core.errors import ConfigError
from framework.core.secrets import redact
from framework.publishing.needs import Needs
from framework.storage import Storage

log = logging.getLogger(__name__)

_SIDES = {"train": "train", "valid": "validation"}
_SHOWN_CHARACTERS = 1024


def write_outcome(base: Path, error: BaseException | None) -> None:
    """Write `output/success`, or `output/failure` with the reason that SageMaker shows, and remove the other."""
    output = Storage().open(base / "output")
    reason = redact(str(error) or type(error).__name__)[:_SHOWN_CHARACTERS] if error else ""
    output.delete(["success" if error else "failure"])
    output.put("failure" if error else "success", reason.encode(errors="replace"))


class SageMaker(Hook):
    """A hook that logs metrics and delivers the model as SageMaker's built-in XGBoost algorithm does.

    `folder` is the platform's base, usually `/opt/ml`. `first_round` counts the rounds in a checkpoint that the
    built-in algorithm left. `keep_current` delivers the model at each checkpoint too, so that a stopped job has one.
    """

    stage = Stage.SAVE

    def __init__(self, folder: OutputPath, first_round: int = 0, keep_current: bool = False) -> None:
        self._base = folder
        self._first_round = first_round
        self._keeps_current = keep_current
        self._model = folder / "model/xgboost-model"

    def bind(self, job: Job) -> None:
        if job.data.folds:
            raise ConfigError(
                "A SageMaker job delivers one model, and a fold's only serves to estimate a score. "
                "Cross-validate without platform=sagemaker."
            )

    def check(self, run: Run) -> None:
        if (classes := run.plan.facts.get("classes", [])) != list(range(len(classes))):
            raise ConfigError(
                f"The labels are {classes[:10]}, but the model is served without them. Number them from 0."
            )
        if run.plan.identity.get("data.transforms"):  # which may be a base model's
            raise ConfigError(
                "data.transforms: SageMaker serves the XGBoost model alone, which cannot apply transforms. "
                "Transform the channels' files beforehand, and each request in the same way."
            )
        for key in ("data.id", "data.split_by"):
            if (column := run.plan.identity.get(key)) and column not in run.plan.identity.get("data.columns", ()):
                log.warning(
                    "%s: the column '%s' is no feature, and SageMaker serves the model by position. "
                    "Leave that column out of each request.",
                    key,
                    column,
                )

    def has_work(self, run: Run) -> bool:
        return True  # the model's folder is new on each machine, and any model in it may be an earlier step's

    def before_run(self, run: Run) -> None:
        Storage().open(self._base / "output").delete(["success", "failure"])
        (self._base / "output/intermediate").mkdir(parents=True, exist_ok=True)
        self._model.parent.mkdir(exist_ok=True)
        Storage().open(self._model.parent).sweep()

    def after_step(self, run: Run) -> None:
        self._tell_tuner(run)
        if self._keeps_current and run.step == run.first_step + 1:
            self._deliver(run)

    def after_checkpoint(self, run: Run) -> None:
        if self._keeps_current and run.status == "unfinished":
            self._deliver(run)

    def after_run(self, run: Run) -> None:
        if run.status == "finished" and run.metrics and run.step == run.first_step:
            self._tell_tuner(run)  # this job's log would have no figure otherwise
        if run.status == "finished" or (self._keeps_current and run.status == "interrupted" and run.step):
            self._deliver(run)
            if (threshold := Needs.of(run.export()).threshold) is not None:
                log.warning(
                    "SageMaker serves the XGBoost model alone, without its threshold. "
                    "Have the caller predict 1 for a probability of %r or more.",
                    threshold,
                )

    def after_task(self, task: str, result: Any, error: BaseException | None) -> None:
        if task in ("train", "cv", "tune"):
            write_outcome(self._base, error)

    def _tell_tuner(self, run: Run) -> None:
        """Print the step's metrics in the form that SageMaker's hyperparameter tuner looks for in the log."""
        fields = [f"[{self._first_round + run.step - 1}]"]
        for name, value in run.metrics.items():
            side, _, metric = name.partition("/")
            fields.append(f"{_SIDES[side]}-{metric}:{value:.5f}")
        print("\t".join(fields), flush=True)

    def _deliver(self, run: Run) -> None:
        from framework.trainers.xgboost.model import FILE, without_names

        model = run.export()[FILE]
        run.in_background(lambda: self._replace(without_names(model)))

    def _replace(self, model: bytes) -> None:
        """Replace the delivered model in one step.

        Nothing else may lie in the model's folder, so the new file is written outside it where that is possible.
        """
        if self._base.stat().st_dev == self._model.parent.stat().st_dev and os.access(self._base, os.W_OK):
            Storage().open(self._base).put("next-model", model)
            (self._base / "next-model").replace(self._model)
        else:
            Storage().open(self._model).put("", model)
