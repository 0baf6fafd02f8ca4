"""The usual metrics, under XGBoost's names, with one meaning for the models of every trainer.

Unlike XGBoost's, `ndcg` and `map` cover whole groups, and `aucpr` is the average precision.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_EPSILON = 1e-16
_CUTS = (10, 32)


def names(problem: str) -> list[str]:
    """The names of the metrics that a model for this kind of problem gets."""
    # Score two made-up rows, so that the names cannot drift from the functions.
    two = np.arange(2)
    ones = np.ones(2)
    if problem in ("binary", "multiclass"):
        return list(classification(two, np.eye(2), ones, problem == "binary"))
    return list(ranking(two, ones, two, ones) if problem == "ranking" else regression(two, ones, ones))


def regression(truth: Array, predicted: Array, weights: Array) -> dict[str, float]:
    """RMSE, MAE, MAPE and R squared. A model with several outputs has its errors averaged over them."""
    errors = truth[:, None] - predicted.reshape(len(truth), -1)
    squared = np.average((errors**2).mean(axis=1), weights=weights)
    variance = np.average((truth - np.average(truth, weights=weights)) ** 2, weights=weights)
    return {
        "rmse": float(np.sqrt(squared)),
        "mae": float(np.average(np.abs(errors).mean(axis=1), weights=weights)),
        "mape": float(np.average(np.abs(errors).mean(axis=1) / np.maximum(np.abs(truth), _EPSILON), weights=weights)),
        "r2": float(1 - squared / variance) if variance else np.nan,
    }


def decisions(probabilities: Array, threshold: float | None = None) -> Array:
    """Each row's predicted class number: 1 where its probability reaches the threshold, or else the likeliest."""
    if threshold is None:
        return np.asarray(probabilities.argmax(axis=1))
    # Against a float32 array, NumPy would round the threshold to a float32 too.
    return np.asarray(probabilities[:, 1].astype(np.float64) >= threshold, np.intp)


def best_threshold(truth: Array, probabilities: Array, weights: Array) -> float:
    """The threshold with the highest F1 for the second of two classes.

    It lies midway between two rows' probabilities, so that rounding them moves no row across it.
    """
    negated, levels = np.unique(-probabilities[:, 1].astype(np.float64), return_inverse=True)
    hits = np.cumsum(np.bincount(levels, weights * (truth == 1)))
    predicted = np.cumsum(np.bincount(levels, weights))
    best = int(_ratio(2 * hits, predicted + hits[-1]).argmax())
    descending = np.append(-negated, 0)
    return float(descending[best] + descending[best + 1]) / 2


def confusion(truth: Array, probabilities: Array, weights: Array, threshold: float | None = None) -> Array:
    """The weighted confusion matrix, with a row for each true class and a column for each predicted one."""
    count = probabilities.shape[1]
    return np.bincount(truth * count + decisions(probabilities, threshold), weights, count**2).reshape(count, count)


def per_class(matrix: Array) -> dict[str, Array]:
    """Each class's precision, recall and F1, from a confusion matrix."""
    hits = matrix.diagonal()
    actual = matrix.sum(axis=1)
    predicted = matrix.sum(axis=0)
    return {
        "precision": _ratio(hits, predicted),
        "recall": _ratio(hits, actual),
        "f1": _ratio(2 * hits, actual + predicted),
    }


def classification(
    truth: Array, probabilities: Array, weights: Array, is_binary: bool, threshold: float | None = None
) -> dict[str, float]:
    """The metrics of a classifier, from class numbers and a column of probabilities for each class.

    Overall precision, recall and F1 are the positive class's if binary, and otherwise the mean over classes.
    """
    matrix = confusion(truth, probabilities, weights, threshold)
    actual = matrix.sum(axis=1)
    counted = [1] if is_binary else np.flatnonzero(actual + matrix.sum(axis=0))
    present = [1] if is_binary else np.flatnonzero(actual)
    areas = [_auc(truth == number, probabilities[:, number], weights) for number in present]
    losses = -np.log(np.maximum(probabilities[np.arange(len(truth)), truth], _EPSILON))
    accuracy = float(matrix.trace() / matrix.sum())
    prefix = "" if is_binary else "m"
    return {
        "auc": areas[0] if is_binary else float(np.average(areas, weights=actual[present])),
        **({"aucpr": _average_precision(truth == 1, probabilities[:, 1], weights)} if is_binary else {}),
        f"{prefix}logloss": float(np.average(losses, weights=weights)),
        f"{prefix}error": 1 - accuracy,
        "accuracy": accuracy,
        **{name: float(values[counted].mean()) for name, values in per_class(matrix).items()},
    }


def ranking(truth: Array, scores: Array, groups: Array, weights: Array) -> dict[str, float]:
    """NDCG, also cut at 10 and 32 rows, and mean average precision.

    `groups` numbers the groups from 0. A group with nothing relevant scores 1.
    """
    sizes = np.bincount(groups)
    starts = np.cumsum(sizes) - sizes
    owners = np.sort(groups)  # the group of each row, once the rows are sorted by group
    ranks = np.arange(len(truth)) - starts[owners] + 1
    order = np.lexsort((-scores, groups))
    ranked = truth[order]
    ideal = truth[np.lexsort((-truth, groups))]

    def mean_ratio(achieved: Array, possible: Array) -> float:
        ratios = _ratio(np.bincount(owners, achieved), np.bincount(owners, possible), empty=1)
        return float(np.average(ratios, weights=weights[order][starts]))

    results = {}
    for name, cut in {"ndcg": len(truth), **{f"ndcg@{cut}": cut for cut in _CUTS}}.items():
        discounts = (ranks <= cut) / np.log2(ranks + 1)
        results[name] = mean_ratio((2**ranked - 1) * discounts, (2**ideal - 1) * discounts)
    relevant = ranked > 0
    hits = np.cumsum(relevant)
    hits_in_group: Array = hits - (hits - relevant)[starts][owners]
    return results | {"map": mean_ratio(relevant * hits_in_group / ranks, relevant)}


def _auc(positive: Array, scores: Array, weights: Array) -> float:
    """The area under the ROC curve, where a tie counts half. It is NaN unless both classes occur."""
    levels = np.unique(scores, return_inverse=True)[1]
    positives = np.bincount(levels, weights * positive)
    negatives = np.bincount(levels, weights * ~positive)
    pairs = positives.sum() * negatives.sum()
    return float(positives @ (np.cumsum(negatives) - negatives / 2) / pairs) if pairs else np.nan


def _average_precision(positive: Array, scores: Array, weights: Array) -> float:
    """The average precision. XGBoost interpolates between the points, so its `aucpr` differs slightly."""
    levels = np.unique(-scores, return_inverse=True)[1]
    hits = np.bincount(levels, weights * positive)
    rows = np.bincount(levels, weights)
    return float(hits @ _ratio(np.cumsum(hits), np.cumsum(rows)) / hits.sum()) if hits.sum() else np.nan


def _ratio(top: Array, bottom: Array, empty: float = 0) -> Array:
    """`top / bottom`, with `empty` wherever `bottom` is 0."""
    return np.asarray(np.divide(top, bottom, out=np.full(len(top), empty, float), where=bottom > 0))
