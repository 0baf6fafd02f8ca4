"""Writes what SageMaker reads from a job: its log lines, its model and its outcome."""

import logging
import os
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from framework.contracts import Hook, Job, Run, Stage
from framework.core.annotations import OutputPath
from framework.core.errors import ConfigError, Interrupted
from framework.core.secrets import redact
from framework.platforms.sagemaker import metrics, servable
from framework.platforms.sagemaker.channels import SIDES, check_columns_aligned
from framework.platforms.sagemaker.hosts import HostsTrainer
from framework.publishing.needs import Needs
from framework.storage import Storage

log = logging.getLogger(__name__)

CONFIG = "input/config"
"""The folder in which SageMaker describes a training job."""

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
    built-in algorithm left. `keep_current` delivers the model at each checkpoint too, so that a stopped job has one,
    and then makes SIGTERM exit 0.
    """

    stage = Stage.SAVE

    def __init__(self, folder: OutputPath, first_round: int = 0, keep_current: bool = False) -> None:
        self._base = folder
        self._first_round = first_round
        self._keeps_current = keep_current
        self._model = folder / "model/xgboost-model"
        self._has_delivered = False
        self._leads = True
        self._dropped: Sequence[str] = ()

    def bind(self, job: Job) -> None:
        if not (self._base / CONFIG).is_dir():
            raise ConfigError(f"platform=sagemaker finds no {self._base / CONFIG}. Set SAGEMAKER_BASE_DIR.")
        self._leads = job.trainer.leads
        self._dropped = job.data.drop
        trains_several_runs = job.sweep is not None or job.config["task"]["type"] in ("cv", "tune", "incremental")
        if isinstance(job.trainer, HostsTrainer) and trains_several_runs:
            raise ConfigError("Several hosts train one run together. Use task=train, or set the instance count to 1.")
        if job.data.folds:
            raise ConfigError(
                "A SageMaker job delivers one model, and a fold's only serves to estimate a score. "
                "Cross-validate without platform=sagemaker."
            )
        if not isinstance(job.trainer, HostsTrainer):  # several hosts align every input, once they have met
            check_columns_aligned(job)

    def check(self, run: Run) -> None:
        servable.check(run.plan)
        for column in self._dropped:
            servable.warn_of_column("data.drop", column)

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
        if task not in ("train", "cv", "tune") or not (self._base / CONFIG).is_dir():
            return
        is_model_safe = self._keeps_current and (self._has_delivered or not self._leads)
        if is_model_safe and isinstance(error, Interrupted) and error.signal_number == signal.SIGTERM:
            error.exit_code = 0  # as the container does, since SageMaker takes any other code for a failure
            error = None
        write_outcome(self._base, error)

    def _tell_tuner(self, run: Run) -> None:
        """Print the step's metrics in the form that SageMaker's hyperparameter tuner looks for in the log."""
        values: dict[str, dict[str, float]] = {side: {} for side in SIDES}
        # The container's own come last, so that its rmse takes the place of XGBoost's.
        for name in sorted(run.metrics, key=lambda name: metrics.PREFIX in name):
            side, _, metric = name.partition("/")
            values[side][metric.removeprefix(metrics.PREFIX)] = run.metrics[name]
        fields = [f"{SIDES[side]}-{metric}:{value:.5f}" for side in SIDES for metric, value in values[side].items()]
        print(f"[{self._first_round + run.step - 1}]", *fields, sep="\t", flush=True)

    def _deliver(self, run: Run) -> None:
        from framework.trainers.xgboost.model import FILE
        from framework.trainers.xgboost.portable import portable

        model = run.export()[FILE]
        run.in_background(lambda: self._replace(portable(model)))

    def _replace(self, model: bytes) -> None:
        """Replace the delivered model in one step.

        Nothing else may lie in the model's folder, so the new file is written outside it where that is possible.
        """
        if self._base.stat().st_dev == self._model.parent.stat().st_dev and os.access(self._base, os.W_OK):
            Storage().open(self._base).put("next-model", model)
            (self._base / "next-model").replace(self._model)
        else:
            Storage().open(self._model).put("", model)
        self._has_delivered = True
