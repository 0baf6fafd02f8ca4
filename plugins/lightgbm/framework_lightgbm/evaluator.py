"""LightGBM's own metrics, for scores that any model gave.

A booster without trees predicts its initial scores. So the scores go in as those, and LightGBM does the rest.
"""

from collections.abc import Mapping
from typing import Any

import lightgbm
import numpy as np

from framework import ConfigError
from framework.tables import Scored
from framework_lightgbm.boosting import named_metrics

_METRIC_PARAMS = (
    "objective",
    "metric",
    "num_class",
    "alpha",
    "fair_c",
    "tweedie_variance_power",
    "label_gain",
    "eval_at",
    "multi_error_top_k",
    "auc_mu_weights",
)


def metric_params(settled: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that choose or define metrics, from those under their main names."""
    return {name: settled[name] for name in _METRIC_PARAMS if settled.get(name)}


def evaluate(params: Mapping[str, Any], scored: Scored, is_binary: bool) -> dict[str, float]:
    """The metrics that a round would report for these scores."""
    settings = metric_params(params)
    if not settings.setdefault("metric", settings.get("objective")):  # an objective's name also names its metric
        return {}
    scores = scored.scores[:, 1] if is_binary else scored.scores
    if settings.get("objective") == "multiclass":  # auc_mu reads the scores before the softmax
        scores = np.log(np.maximum(scores, np.finfo(np.float64).tiny))
    else:  # the scores have been through the objective's link function already
        settings["objective"] = "custom"
    settings |= {"num_class": scores.shape[1] if scores.ndim == 2 else 1, "verbosity": -1, "num_threads": 1}
    order = np.arange(len(scores)) if scored.groups is None else np.argsort(scored.groups, kind="stable")
    rows = lightgbm.Dataset(
        np.zeros((len(order), 1)),
        scored.truth[order],
        weight=scored.weights[order],
        group=None if scored.groups is None else np.bincount(scored.groups),
        init_score=scores[order],
        params=settings,
    )
    try:
        return named_metrics(lightgbm.Booster(settings, rows).eval_train())
    except lightgbm.basic.LightGBMError as error:
        raise ConfigError(f"LightGBM cannot compute its metrics for these rows: {str(error).strip()}.") from error
