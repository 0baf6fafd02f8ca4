"""`xgboost.train`, made durable."""

import os
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import xgboost
from xgboost.callback import EarlyStopping, EvaluationMonitor, TrainingCallback

from framework.contracts import Hook, Run
from framework.contracts.monitor import known_mode
from framework.core.errors import ConfigError
from framework.embedded.job import run_embedded
from framework.trainers.xgboost.script import ScriptTrainer


def train(
    params: Mapping[str, Any] | Sequence[tuple[str, Any]],
    dtrain: xgboost.DMatrix,
    num_boost_round: int = 10,
    evals: Sequence[tuple[xgboost.DMatrix, str]] | None = None,
    *,
    storage_url: str | os.PathLike[str],
    run_name: str,
    obj: Callable[..., Any] | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: dict[str, Any] | None = None,
    verbose_eval: bool | int | None = True,
    xgb_model: Any = None,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: Callable[..., Any] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> xgboost.Booster:
    """As `xgboost.train`, with checkpoints under `<storage_url>/<run_name>`. The same call, made again, resumes.

    `num_boost_round` is the total over all attempts. `settings` takes the command line's keys, such as
    `{"retention": "best"}`.
    After a signal to stop, the round is saved and the program exits with the command's code, such as 143 for SIGTERM.
    """
    settings = {"hooks.progress": None, **(settings or {})}
    if settings.get("hooks.early_stopping.patience"):
        raise ConfigError("In script mode, stop early with early_stopping_rounds or a callback.")
    # EarlyStopping keeps state, and the caller's object must stay as it is.
    every = [deepcopy(each) if type(each) is EarlyStopping else each for each in callbacks or ()]
    if verbose_eval:
        every.append(EvaluationMonitor(period=int(verbose_eval)))
    if early_stopping_rounds:
        every.append(EarlyStopping(rounds=early_stopping_rounds, maximize=maximize))
    trainer = ScriptTrainer(params, dtrain, num_boost_round, list(evals or ()), obj, custom_metric, xgb_model, every)
    if any(key.startswith("retention") for key in settings):  # keeping the best checkpoints needs a metric
        metric = trainer.last_metric() or ""
        if known_mode(metric):
            settings.setdefault("monitor.metric", metric)
    run_embedded(trainer, storage_url, run_name, settings, trainer.describe(), {"script.stop": _RestoreStop(trainer)})
    booster = trainer.finished()
    if evals_result is not None:
        evals_result.update(trainer.history)
    return booster


class _RestoreStop(Hook):
    """A hook that tells the trainer if its run has stopped early.

    A run that is reopened after it stopped must export the same finished model.
    """

    def __init__(self, trainer: ScriptTrainer) -> None:
        self._trainer = trainer

    def before_run(self, run: Run) -> None:
        if run.result.stopped_early:
            self._trainer.stop()
