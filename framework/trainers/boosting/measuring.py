"""The chosen metrics in training: which of them are reported, and their values in a round."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framework.core.errors import ConfigError
from framework.data.examples import Part
from framework.data.schema import Schema
from framework.models.chosen_metric import ChosenMetric
from framework.models.metrics import best_threshold
from framework.models.scoring import Scored

# The libraries have other definitions of aucpr, mape and the ranking metrics. Their `error` always cuts at 0.5.
_SAME_EVERYWHERE = ("auc", "logloss", "mlogloss", "merror", "rmse", "mae")


def selected(
    metrics: Sequence[ChosenMetric], for_classes: Sequence[ChosenMetric], schema: Schema, reported: Sequence[str]
) -> list[ChosenMetric]:
    """The metrics to compute beside those that the library has `reported`, with each name once."""
    own = {name.partition("/")[2] for name in reported}
    has_threshold = schema.threshold is not None or schema.threshold_from
    found: dict[str, ChosenMetric] = {}
    for metric in metrics:
        metric.check_suits(schema.problem)
        if metric.name not in own:
            _add(metric, found)
        elif metric.name not in _SAME_EVERYWHERE and (metric.name != "error" or has_threshold):
            raise ConfigError(
                f"{metric.title} would be reported as {metric.name}, which the library reports too, by a definition of "
                "its own. Remove it here, or choose another of the library's metrics in trainer.params."
            )
    taken = own | found.keys()
    for metric in for_classes if schema.classes else ():
        if metric.name not in taken:
            metric.check_suits(schema.problem)
            _add(metric, found)
    return list(found.values())


def _add(metric: ChosenMetric, found: dict[str, ChosenMetric]) -> None:
    if found.setdefault(metric.name, metric).settings != metric.settings:
        raise ConfigError(
            f"{metric.title} would be reported as {metric.name}, as an earlier one with other settings is. "
            "Remove one, or have their class set a `name` that tells them apart."
        )


class Measuring:
    """Metrics with the labels of the sides that they measure, which are `train`, `valid` or both."""

    def __init__(self, metrics: Sequence[ChosenMetric], schema: Schema, sides: Mapping[str, Part]) -> None:
        self.metrics = metrics
        self.names = [f"{side}/{metric.name}" for side in sides for metric in metrics]
        self._schema = schema
        self._sides = {side: _unscored(part, schema) for side, part in sides.items()}
        # Choosing the threshold takes longer than most metrics do.
        uses_threshold = any(metric.uses_threshold for metric in metrics)
        self._chooses_threshold = schema.threshold_from == "f1" and "valid" in sides and uses_threshold

    def try_out(self) -> None:
        """Call each metric with made-up scores. It gets all rows, since it may rightly need every class among them."""
        self.measure(self._made_up)

    def measure(self, predict: Callable[[str], NDArray[Any]]) -> dict[str, float]:
        sides = {side: replace(rows, scores=self._scores(predict(side))) for side, rows in self._sides.items()}
        if self._chooses_threshold:
            valid = sides["valid"]
            threshold = best_threshold(valid.truth, valid.scores, valid.weights)
            sides = {side: replace(scored, threshold=threshold) for side, scored in sides.items()}
        # Ten digits, as the libraries' metrics have: the later ones may vary with the number of threads.
        values = (float(f"{metric.of(scored):.10g}") for scored in sides.values() for metric in self.metrics)
        return dict(zip(self.names, values, strict=True))

    def _scores(self, predicted: NDArray[Any]) -> NDArray[np.float64]:
        """Predictions as the exported model gives them, to the last bit."""
        if self._schema.problem == "binary":
            return np.array([1 - predicted, predicted], np.float64).T
        return np.asarray(predicted, np.float64)

    def _made_up(self, side: str) -> NDArray[np.float64]:
        truth = self._sides[side].truth
        draws = np.random.RandomState(0).uniform(0.9, 1.1, (len(truth), len(self._schema.classes) or 1))
        if not self._schema.classes:
            return np.asarray(draws[:, 0] * truth.mean())
        probabilities = draws / draws.sum(axis=1, keepdims=True)
        return np.asarray(probabilities[:, 1] if self._schema.problem == "binary" else probabilities)


def _unscored(part: Part, schema: Schema) -> Scored:
    weights = np.ones(len(part)) if part.weights is None else part.weights.astype(np.float64)
    is_ranking = schema.problem == "ranking" and part.groups is not None
    groups = np.unique(np.asarray(part.groups), return_inverse=True)[1] if is_ranking else None
    return Scored(part.labels.astype(np.float64), np.empty(0), weights, groups, schema.threshold)
