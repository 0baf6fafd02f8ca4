"""The metrics that the gate can judge a release by. One that training reported is computed as training did."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from framework.contracts import Model, Monitor, Release
from framework.contracts.facts import Facts
from framework.contracts.monitor import known_mode
from framework.core.errors import ConfigError
from framework.models.chosen_metric import ChosenMetric

if TYPE_CHECKING:
    from framework.models.scoring import Scored

_USUAL = {"binary": "logloss", "multiclass": "mlogloss", "regression": "rmse", "ranking": "ndcg"}


def metric_names(release: Release) -> list[str]:
    """The metrics that a condition may name.

    Before training, only a fact tells whether the model's library will compute those that it reports.
    """
    from framework.models.metrics import names

    has_evaluator = bool(release.files) or Facts.of(release.facts).metric_params is not None
    reported = reported_names(release) if has_evaluator else ()
    return list(dict.fromkeys([*names(problem_of(release)), *_components(release), *reported]))


def built_metrics(release: Release, names: Iterable[str]) -> dict[str, ChosenMetric]:
    """Those of these metrics that were components in training. Raises ConfigError if one cannot be built here."""
    known = _components(release)
    built = {}
    for name in sorted(known.keys() & set(names)):
        try:
            built[name] = ChosenMetric(known[name]["settings"], "trainer.metrics")
        except ConfigError as error:
            raise ConfigError(
                f"The gate needs the metric '{name}', with which this model was trained. Install its plugin, name its "
                f"module in custom_imports, or judge by another metric with gate.conditions.\n  {error}"
            ) from error
    return built


def _components(release: Release) -> Mapping[str, Mapping[str, Any]]:
    return Facts.of(release.facts).metric_components or {}


def reported_names(release: Release) -> list[str]:
    """The metrics that training reported, without their `valid/` or `train/`."""
    return [name.partition("/")[2] for name in release.metrics if name.startswith(("valid/", "train/"))]


def problem_of(release: Release) -> str:
    """What the model predicts. A trainer that does not say is taken for a classifier."""
    facts = Facts.of(release.facts)
    return facts.problem or ("binary" if len(facts.classes) == 2 else "multiclass")


def monitored_name(release: Release, monitor: Monitor, problem: str) -> str:
    """The gate's name for the monitored metric. A classifier's `loss` is its cross entropy."""
    name = monitor.metric.rpartition("/")[2]
    is_cross_entropy = name == "loss" and problem in ("binary", "multiclass") and name not in _components(release)
    return _USUAL[problem] if is_cross_entropy else name


def is_undefined(release: Release) -> bool:
    """Whether the monitored metric was reported, and is not a number. Records hold NaN as None."""
    value = release.metrics.get(release.monitor.metric, 0) if release.monitor else 0
    return value is None or math.isnan(value)


def cannot_compute(name: str) -> ConfigError:
    return ConfigError(
        f"The gate cannot compute {name} for this model, so it cannot compare it with the champion. "
        "Name a metric that it can in gate.conditions, such as [{metric:<name>_delta,operator:ge,threshold:0}], "
        "or promote every version with gate.conditions=[]."
    )


class GateMetrics:
    """Measures the candidate and the champion alike."""

    def __init__(self, release: Release, candidate: Model, champion: Model | None = None) -> None:
        self._release = release
        self._candidate = candidate
        self._has_threshold = any(model and model.threshold is not None for model in (candidate, champion))
        facts = Facts.of(release.facts)
        # Runs that were stored without the fact still have the parameters among their settings.
        given = release.settings.get("trainer", {}).get("params") or {}
        self._params = {"objective": facts.objective, **given} if facts.metric_params is None else facts.metric_params

    def default(self, scored: Scored) -> Monitor:
        """The monitored metric. A model that comes without its run has its objective's, or else the usual one."""
        problem = self._candidate.problem
        monitor = self._release.monitor
        if monitor:
            return Monitor(monitored_name(self._release, monitor, problem), monitor.mode)
        name = next(filter(known_mode, reversed(self._as_in_training(scored))), _USUAL[problem])
        return Monitor(name, known_mode(name) or "min")

    def measure(self, scored: Scored, wanted: set[str]) -> dict[str, Any]:
        """As `task=evaluate`, but where training's metrics are `wanted`, they join the built-in ones and win."""
        from framework.models.scoring import summarise

        figures = summarise(self._candidate, scored)
        reported = set(reported_names(self._release))
        # A library's `error` cuts at 0.5, where each model must be judged at its own threshold.
        ours = {*_components(self._release), *(["error"] if self._has_threshold else [])}
        if not reported or wanted & (reported - ours):
            theirs = self._as_in_training(scored)
            figures["metrics"] |= {name: value for name, value in theirs.items() if name not in ours}
        figures["metrics"] |= {name: metric.of(scored) for name, metric in built_metrics(self._release, wanted).items()}
        return figures

    def _as_in_training(self, scored: Scored) -> dict[str, float]:
        from framework.models.scoring import HasEvaluator

        model = self._candidate
        return model.training_metrics(self._params, scored) if isinstance(model, HasEvaluator) else {}
