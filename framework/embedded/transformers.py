"""A program's own `transformers.Trainer`, made durable."""

from framework.core.errors import require_extra

require_extra("framework.embedded.transformers", "transformers", "transformers", "torch", "accelerate", "peft")

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from transformers import Trainer
from transformers.trainer_utils import TrainOutput

from framework.contracts import Hook, Monitor, Plan, Run, Setup
from framework.core.errors import ConfigError
from framework.embedded.job import run_embedded
from framework.trainers.torch import ranks
from framework.trainers.torch.identity import added_by_program
from framework.trainers.torch.seeds import random_state_kept
from framework.trainers.torch.trainer import SessionTrainer
from framework.trainers.transformers.logged import metric_name
from framework.trainers.transformers.session import TrainerSession

__all__ = ["train"]


def train(
    trainer: Trainer,
    *,
    storage_url: str | os.PathLike[str],
    run_name: str,
    identity: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> TrainOutput:
    """Do `trainer.train()`, with checkpoints under `<storage_url>/<run_name>`. The same program, run again, resumes.

    `identity` adds values that must be the same for a resume, such as the data's version. `settings` takes the command
    line's keys, such as `{"retention": "best"}`.
    After a signal to stop, the run is saved and the program exits with the command's code, such as 143 for SIGTERM.
    """
    session = TrainerSession(trainer)
    hooks = {"program.best": _MarkBest(trainer)} if trainer.args.load_best_model_at_end else {}
    with random_state_kept():
        run_embedded(
            _OwnTrainer(session, identity or {}),
            storage_url,
            run_name,
            _with_defaults(trainer, settings or {}),
            {"type": "transformers"},
            hooks,
            monitor="valid/loss",
        )
        if session.output is None:
            session.run(trains=False)
    return session.output


class _OwnTrainer(SessionTrainer):
    """The framework's trainer around the program's."""

    def __init__(self, session: TrainerSession, added: Mapping[str, Any]) -> None:
        self.session = session
        self.leads = ranks.is_leader()
        self._plan = session.plan()
        self._added = added_by_program(added)

    def prepare(self, setup: Setup) -> Plan:
        return replace(self._plan, identity={**self._plan.identity, **self._added})


class _MarkBest(Hook):
    """Makes the step that `load_best_model_at_end` goes back to the run's best, which is exported and reported."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer

    def check(self, run: Run) -> None:
        """Refuse early stopping by another rule, which would export one step and leave another in the Trainer."""
        hooks = filter(None, run.settings["hooks"].values())
        stopping = [hook for hook in hooks if hook.get("type") == "early_stopping" and hook.get("patience")]
        if any(hook.get("min_delta") for hook in stopping):
            raise ConfigError(
                "load_best_model_at_end counts every improvement, but early stopping only those above min_delta. "
                "Remove min_delta, or turn one off."
            )
        rule = _rule_of(self._trainer)
        if stopping and run.monitor and rule and run.monitor != rule:
            raise ConfigError(
                f"load_best_model_at_end goes by the {rule.mode} of {rule.metric}, but early stopping by the "
                f"{run.monitor.mode} of {run.monitor.metric}. Remove monitor from the settings, or turn one off."
            )

    def after_step(self, run: Run) -> None:
        progress = self._trainer.state
        if progress.best_global_step == progress.global_step:
            run.mark_best()
        elif run.best_step == run.step:
            raise ConfigError(
                f"A hook has marked step {run.step} as the best, and load_best_model_at_end has not. Turn one off."
            )


def _rule_of(trainer: Trainer) -> Monitor | None:
    """What the Trainer's arguments call best, if they say."""
    metric = trainer.args.metric_for_best_model
    if not metric:
        return None
    name = metric_name(f"eval_{metric.removeprefix('eval_')}")
    return Monitor(name, "max" if trainer.args.greater_is_better else "min")


def _with_defaults(trainer: Trainer, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The Trainer shows its own progress, and may have said which metric counts."""
    defaults: dict[str, Any] = {"hooks.progress": None}
    rule = _rule_of(trainer)
    section = settings.get("monitor")
    chosen = settings.get("monitor.metric") or (section.get("metric") if isinstance(section, Mapping) else section)
    if rule and chosen in (None, rule.metric):
        defaults |= {"monitor.metric": rule.metric, "monitor.mode": rule.mode}
    return defaults | dict(settings)
