"""Tells a result's metrics on the test rows from those of training, for whatever shows them."""

from collections.abc import Mapping
from typing import Any

from framework.contracts.facts import Facts

Metrics = Mapping[str, float | None]

TEST = "test/"
_CUT_AT_HALF = ("error", "binary_error")


def of_training(metrics: Metrics) -> Metrics:
    """The metrics that the model's step reported."""
    return {name: value for name, value in metrics.items() if not name.startswith(TEST)}


def of_test(metrics: Metrics) -> Metrics:
    """The metrics on the rows of `data.test`."""
    return {name: value for name, value in metrics.items() if name.startswith(TEST)}


def cut_at_half(metrics: Metrics, facts: Mapping[str, Any]) -> str | None:
    """The name of a library's own error rate among the metrics. It cuts at 0.5, whatever the model's threshold."""
    for name in _CUT_AT_HALF:
        if f"valid/{name}" in metrics and name not in (Facts.of(facts).metric_components or {}):
            return f"valid/{name}"
    return None


def in_brief(metrics: Metrics) -> Metrics:
    """The metrics for one line of a list: those of training, and their twins on the test rows, or else the first."""
    tested = of_test(metrics)
    twins = [name for name in tested if f"valid/{name.removeprefix(TEST)}" in metrics]
    return {**of_training(metrics), **{name: tested[name] for name in twins or list(tested)[:1]}}
