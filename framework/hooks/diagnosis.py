"""The hook that warns of a model which is not worth keeping."""

import logging
from collections.abc import Iterator

from framework.contracts import Hook, Monitor, Run
from framework.contracts.facts import Facts
from framework.contracts.monitor import known_mode

log = logging.getLogger(__name__)

_CLEARLY = 0.02
"""The share by which a metric must fall short for that to be more than the usual noise."""
_AGAINST_A_CONSTANT = ("logloss", "mlogloss", "rmse", "mae", "auc")
"""The metrics by which a model is compared with a constant. The first one that the run reports is used."""


class Diagnosis(Hook):
    """Warns at the end if the exported model is clearly worse than the run's best step, or than a constant."""

    def after_run(self, run: Run) -> None:
        if run.status == "finished":
            for warning in (*_worse_than_best_step(run), *_worse_than_a_constant(run)):
                log.warning("%s", warning)


def _worse_than_best_step(run: Run) -> Iterator[str]:
    monitor = run.monitor
    if not monitor or (exported := run.result.metrics.get(monitor.metric)) is None:
        return
    values = {step: row[monitor.metric] for step, row in enumerate(run.history, 1) if monitor.metric in row}
    best_step = max(values, key=lambda step: monitor.score(values[step]), default=None)
    if best_step is None or not _is_clearly_worse(monitor, exported, values[best_step]):
        return
    if run.best_step:
        fix = "Lower hooks.early_stopping.min_delta to keep the best step."
    else:
        preset = ", or preset=good" if _is_table(run) else ""
        fix = f"To keep the best step, set hooks.early_stopping.patience=20{preset}."
    yield (
        f"The exported model is worse than that of step {best_step}: {monitor.metric} is {exported:.4g}, "
        f"and was {values[best_step]:.4g}. {fix}"
    )


def _worse_than_a_constant(run: Run) -> Iterator[str]:
    facts = Facts.of(run.plan.facts)
    reported = run.result.metrics
    # A custom objective may rightly give up calibration or the mean, but not the order of the rows.
    names = ["auc"] if "trainer.objective.type" in run.plan.identity else _AGAINST_A_CONSTANT
    name = next((name for name in names if f"valid/{name}" in reported), None)
    if not (name and facts.label and run.plan.held_out) or facts.problem == "ranking" or facts.input == "images":
        return
    from framework.models.baseline import constant_metrics

    metric = f"valid/{name}"
    exported = reported[metric]
    weight = (run.settings.get("data") or {}).get("weight")
    constant = constant_metrics(run.plan.held_out(), facts.label, facts.classes, weight).get(name)
    if exported is None or constant is None:
        return
    if _is_clearly_worse(Monitor(metric, known_mode(metric) or "min"), exported, constant):
        if run.best_step:
            fix = "Check data.label, the features and the split."
        else:
            setting = "preset=good" if _is_table(run) else "hooks.early_stopping.patience=20"
            fix = f"Try {setting}, and check data.label and the features."
        yield (
            f"The exported model is worse than a constant: {metric} is {exported:.4g}, and one prediction for all "
            f"rows scores {constant:.4g}. {fix}"
        )


def _is_clearly_worse(monitor: Monitor, value: float, other: float) -> bool:
    return monitor.score(other) - monitor.score(value) > _CLEARLY * abs(other)


def _is_table(run: Run) -> bool:
    return "data.columns" in run.plan.identity
