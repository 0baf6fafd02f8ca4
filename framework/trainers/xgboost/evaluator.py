"""XGBoost's own metrics, for scores that any model gave.

A booster without trees predicts its base margin. So the scores go in as that margin, and XGBoost does the rest.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from framework.core.errors import ConfigError
from framework.models.scoring import Scored
from framework.trainers.xgboost.boosting import parse_metrics
from framework.trainers.xgboost.library import plain_message, xgboost

_METRIC_PARAMS = ("eval_metric", "expectile_alpha", "huber_slope", "ndcg_exp_gain", "quantile_alpha")
# These shape their metrics or their output, so no plain objective can stand in for them.
_IRREPLACEABLE = ("rank:", "multi:", "reg:quantileerror", "reg:expectileerror")


def metric_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that choose or define metrics."""
    return {name: params[name] for name in _METRIC_PARAMS if params.get(name) is not None}


def evaluate(objective: Mapping[str, Any], params: Mapping[str, Any], scored: Scored) -> dict[str, float]:
    """The metrics that a round would report for these scores. `objective` is that section of a booster's config."""
    name = objective["name"]
    settings = {"objective": name, **_flattened(objective), **metric_params(params), "nthread": 1}
    try:
        matrix = _matrix(scored, name)
        if name.startswith(_IRREPLACEABLE):
            return _report(settings, matrix)
        # The scores have been through the objective's link function already, and must not go through it again.
        metrics = settings.get("eval_metric") or list(_report(settings, matrix))
        return _report(settings | {"objective": "reg:squarederror", "eval_metric": metrics}, matrix)
    except ValueError as error:
        raise ConfigError(f"XGBoost cannot compute its metrics for these rows: {plain_message(error)}.") from error


def _flattened(objective: Mapping[str, Any]) -> dict[str, Any]:
    sections = (section for section in objective.values() if isinstance(section, Mapping))
    return {name: value for section in sections for name, value in section.items()}


def _matrix(scored: Scored, objective: str) -> xgboost.DMatrix:
    margins = _margins(scored.scores, objective)
    weights = scored.weights
    if scored.groups is None:
        # Ranking metrics then take all rows as one group, and refuse a weight for each row.
        weight = None if (weights == 1).all() else weights
        return xgboost.DMatrix(np.zeros((len(margins), 1)), scored.truth, weight=weight, base_margin=margins)
    order = np.argsort(scored.groups, kind="stable")
    _, firsts, sizes = np.unique(scored.groups, return_index=True, return_counts=True)
    return xgboost.DMatrix(
        np.zeros((len(order), 1)), scored.truth[order], weight=weights[firsts], base_margin=margins[order], group=sizes
    )


def _margins(scores: Any, objective: str) -> Any:
    """Scores in the form that the objective's metrics expect as a base margin."""
    tiny = np.finfo(np.float32).tiny
    if objective.startswith("multi:"):
        return np.log(np.maximum(scores, tiny))
    if objective == "binary:logitraw":  # XGBoost gives its metrics the raw margins
        return np.log(np.maximum(scores[:, 1], tiny) / np.maximum(scores[:, 0], tiny))
    return scores[:, 1] if objective.startswith("binary:") else scores


def _report(settings: Mapping[str, Any], matrix: xgboost.DMatrix) -> dict[str, float]:
    with xgboost.config_context(verbosity=0):
        booster = xgboost.Booster({**settings, "validate_parameters": False}, [matrix])
        line = booster.eval_set([(matrix, "valid")])
    return {name.removeprefix("valid/"): value for name, value in parse_metrics(line).items()}
