"""Applies a model to rows: its predictions as columns, and its metrics where the rows have labels."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from framework.contracts import Model, Source
from framework.core.errors import ConfigError
from framework.data import categories, labels
from framework.data.columns import as_numbers, as_text, assumed_thousands, require
from framework.data.header import spelled_as
from framework.data.text_model import TextModel
from framework.models import metrics

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scored:
    """Labelled rows with a model's scores for them, as arrays of one length."""

    truth: NDArray[np.float64]
    """The labels: class numbers for a classifier, and otherwise the values."""
    scores: NDArray[np.float64]
    weights: NDArray[np.float64]
    groups: NDArray[np.intp] | None
    """For ranking, each row's group, numbered from 0."""
    threshold: float | None = None
    """For two classes, the probability from which the model predicts the second. None means the likelier class."""


@runtime_checkable
class HasEvaluator(Protocol):
    """A model whose library can score predictions as it does during training.

    Its trainer says so beforehand with the fact `metric_params`, which holds the `params` to pass.
    """

    def training_metrics(self, params: Mapping[str, Any], scored: Scored) -> dict[str, float]:
        """The metrics that a step reports under these parameters. The scores may be another model's."""


class AlignedModel(Model):
    """A model with the classes and columns of another, so that both are scored alike.

    A class that it lacks gets the probability 0.
    """

    def __init__(self, model: Model, like: Model) -> None:
        if bool(model.classes) != bool(like.classes):
            raise ConfigError(f"It is for {model.problem}, and the candidate is for {like.problem}.")
        self._model = model
        self._like = like
        self.problem = like.problem
        self.classes = like.classes
        self.label = like.label
        self.weight = like.weight
        self.group = like.group
        self._columns = [[labels.is_among(ours, [theirs]) for ours in like.classes] for theirs in model.classes]
        # Each model is judged at its own threshold, which is a probability of its own second class.
        if model.threshold is not None and like.problem == "binary":
            is_swapped = self._columns[1][0] or self._columns[0][1]
            self.threshold = 1 - model.threshold if is_swapped else model.threshold

    def read(self, source: Source) -> Iterator[pa.Table]:
        return self._model.read(source)

    def scores(self, rows: pa.Table) -> NDArray[Any]:
        if isinstance(self._model, TextModel) and isinstance(self._like, TextModel):
            rows = self._model.with_texts_of(self._like, rows)
        scores = self._model.scores(rows)
        return scores @ np.array(self._columns, scores.dtype) if self.classes else scores


def prediction_columns(model: Model, scores: NDArray[Any]) -> dict[str, pa.Array]:
    """The output columns for a model's scores: the prediction, and for a classifier each class's probability."""
    return {name: pa.array(values) for name, values in predicted_values(model, scores).items()}


def predicted_values(model: Model, scores: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """As `prediction_columns`, in NumPy's arrays."""
    if model.classes:
        probabilities = {f"probability_{name}": scores[:, number] for number, name in enumerate(model.classes)}
        return {"prediction": np.array(model.classes)[metrics.decisions(scores, model.threshold)], **probabilities}
    if scores.ndim == 1:
        return {"prediction": scores}
    return {f"prediction_{number}": column for number, column in enumerate(scores.T)}


def evaluate(model: Model, batches: Iterable[pa.Table]) -> dict[str, Any]:
    """Score a model on labelled rows, and return its figures. Rows without a label are left out.

    The keys are `rows` and `metrics`, and for a classifier also `classes`, `confusion` and any `threshold`.
    """
    scored = score(model, batches)
    figures = summarise(model, scored)
    if scored.groups is not None and isinstance(model, HasEvaluator):
        _warn_of_differing_metrics(model, scored, figures["metrics"])
    return figures


def score(model: Model, batches: Iterable[pa.Table]) -> Scored:
    """Apply a model to the rows that have a label, and collect what the metrics need."""
    label = model.label
    if not label:
        raise ConfigError("This model does not know its label. Add data.label=<column>.")
    truths, scored, weighted, grouped = [], [], [], []  # each gets one array a batch
    unlabelled = 0
    group_numbers: dict[str, int] = {}
    notes: set[str] = set()
    for batch in batches:
        batch = spelled_as(batch, [label, model.weight, model.group])
        require(batch, label, "data.label")
        encoded = labels.encode(batch, label, model.classes)
        rows = batch.filter(~np.isnan(encoded))
        unlabelled += len(batch) - len(rows)
        truths.append(encoded[~np.isnan(encoded)].astype(np.float64))
        scored.append(model.scores(rows).astype(np.float64))
        has_weights = model.weight is not None and model.weight in rows.column_names
        weighted.append(as_numbers(rows, str(model.weight), np.float64) if has_weights else np.ones(len(rows)))
        if model.problem == "ranking":
            grouped.append(_groups(rows, model.group, group_numbers))
        if not model.classes:
            notes.update(assumed_thousands(rows, label))
        if has_weights:
            notes.update(assumed_thousands(rows, str(model.weight)))
    for note in sorted(notes):
        log.warning("%s", note)
    if unlabelled:
        log.warning("%d rows have no label and are left out.", unlabelled)
    if not sum(map(len, truths)):
        raise ConfigError(f"The input has no rows with a label in '{label}'.")

    truth, scores, weights = map(np.concatenate, (truths, scored, weighted))
    if not (weights >= 0).all() or not weights.any():
        raise ConfigError(f"The weights in '{model.weight}' must be 0 or more, with none empty and not all 0.")
    return Scored(truth, scores, weights, np.concatenate(grouped) if grouped else None, model.threshold)


def summarise(model: Model, scored: Scored) -> dict[str, Any]:
    """The built-in metrics, which mean the same for every model."""
    truth, scores, weights = scored.truth, scored.scores, scored.weights
    if model.classes:
        return {"rows": len(truth), **_classification(model, scored)}
    if scored.groups is not None:
        return {"rows": len(truth), "metrics": metrics.ranking(truth, scores, scored.groups, weights)}
    return {"rows": len(truth), "metrics": metrics.regression(truth, scores, weights)}


def _warn_of_differing_metrics(model: HasEvaluator, scored: Scored, ours: Mapping[str, float]) -> None:
    """Warn where the model's library gives a ranking metric of the same name another value.

    Libraries cut a ranking short, or weigh relevance otherwise.
    """
    for name, value in ours.items():
        with suppress(ConfigError):  # such as `map`, where relevance has grades
            theirs = model.training_metrics({"eval_metric": name}, scored).get(name, value)
            if not math.isclose(value, theirs, rel_tol=1e-4):
                log.warning(
                    "%s is %.4g here, where a name without @ covers whole groups and a gain is 2^label - 1. "
                    "As training and the gate compute it, it is %.4g.",
                    name,
                    value,
                    theirs,
                )


def _classification(model: Model, scored: Scored) -> dict[str, Any]:
    truth = scored.truth.astype(np.intp)
    scores, weights, threshold = scored.scores, scored.weights, scored.threshold
    counts = metrics.confusion(truth, scores, np.ones(len(truth)), threshold).astype(int)
    figures = {**metrics.per_class(metrics.confusion(truth, scores, weights, threshold)), "rows": counts.sum(axis=1)}
    return {
        "metrics": metrics.classification(truth, scores, weights, model.problem == "binary", threshold),
        **({} if threshold is None else {"threshold": threshold}),
        "classes": {
            str(name): {figure: values[number].item() for figure, values in figures.items()}
            for number, name in enumerate(model.classes)
        },
        "confusion": counts.tolist(),
    }


def _groups(rows: pa.Table, column: str | None, numbers: dict[str, int]) -> NDArray[np.intp]:
    """Each row's group number. `numbers` grows with new groups, so that a group keeps its number across batches."""
    if not column:
        raise ConfigError("Ranking needs to know which rows compete. Add data.group=<column>.")
    require(rows, column, "data.group")
    texts, indices = categories.with_whole_numbers_merged(*as_text(rows, column))
    if (indices < 0).any():
        raise ConfigError(f"data.group: '{column}' has an empty cell. Give every row a group.")
    return np.array([numbers.setdefault(text, len(numbers)) for text in texts], np.intp)[indices]
