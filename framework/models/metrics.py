"""The usual metrics, under XGBoost's names, with one meaning for the models of every trainer.

Unlike XGBoost's, `ndcg` and `map` cover whole groups, and `aucpr` is the average precision.
Where a function takes `only`, it computes just the metrics of those names.
"""

from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Only = Collection[str] | None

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


def regression(truth: Array, predicted: Array, weights: Array, only: Only = None) -> dict[str, float]:
    """RMSE, MAE, MAPE and R squared. A model with several outputs has its errors averaged over them."""
    errors = truth[:, None] - predicted.reshape(len(truth), -1)
    mean = partial(np.average, weights=weights)

    def r2() -> Any:
        variance = mean((truth - mean(truth)) ** 2)
        return 1 - mean((errors**2).mean(axis=1)) / variance if variance else np.nan

    formulas = {
        "rmse": lambda: np.sqrt(mean((errors**2).mean(axis=1))),
        "mae": lambda: mean(np.abs(errors).mean(axis=1)),
        "mape": lambda: mean(np.abs(errors).mean(axis=1) / np.maximum(np.abs(truth), _EPSILON)),
        "r2": r2,
    }
    return _computed(formulas, only)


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
    truth: Array,
    probabilities: Array,
    weights: Array,
    is_binary: bool,
    threshold: float | None = None,
    only: Only = None,
) -> dict[str, float]:
    """The metrics of a classifier, from class numbers and a column of probabilities for each class.

    Overall precision, recall and F1 are the positive class's if binary, and otherwise the mean over classes.
    """
    truth = truth.astype(np.intp, copy=False)
    matrix = cache(lambda: confusion(truth, probabilities, weights, threshold))

    def auc() -> Any:
        if is_binary:
            return _auc(truth == 1, probabilities[:, 1], weights)
        actual = np.bincount(truth, weights)
        present = np.flatnonzero(actual)
        areas = [_auc(truth == number, probabilities[:, number], weights) for number in present]
        return np.average(areas, weights=actual[present])

    def logloss() -> Any:
        return np.average(-np.log(np.maximum(probabilities[np.arange(len(truth)), truth], _EPSILON)), weights=weights)

    def accuracy() -> Any:
        return matrix().trace() / matrix().sum()

    def overall(name: str) -> Any:
        counted = [1] if is_binary else np.flatnonzero(matrix().sum(axis=1) + matrix().sum(axis=0))
        return per_class(matrix())[name][counted].mean()

    prefix = "" if is_binary else "m"
    formulas: dict[str, Callable[[], Any]] = {
        "auc": auc,
        **({"aucpr": lambda: _average_precision(truth == 1, probabilities[:, 1], weights)} if is_binary else {}),
        f"{prefix}logloss": logloss,
        f"{prefix}error": lambda: 1 - accuracy(),
        "accuracy": accuracy,
        **{name: partial(overall, name) for name in ("precision", "recall", "f1")},
    }
    return _computed(formulas, only)


def ranking(truth: Array, scores: Array, groups: Array, weights: Array, only: Only = None) -> dict[str, float]:
    """NDCG, also cut at 10 and 32 rows, and mean average precision.

    `groups` numbers the groups from 0. A group with nothing relevant scores 1.
    """
    sizes = np.bincount(groups)
    starts = np.cumsum(sizes) - sizes
    owners = np.sort(groups)  # the group of each row, once the rows are sorted by group
    ranks = np.arange(len(truth)) - starts[owners] + 1
    order = np.lexsort((-scores, groups))
    ranked = truth[order]
    ideal = cache(lambda: truth[np.lexsort((-truth, groups))])

    def mean_ratio(achieved: Array, possible: Array) -> float:
        ratios = _ratio(np.bincount(owners, achieved), np.bincount(owners, possible), empty=1)
        return float(np.average(ratios, weights=weights[order][starts]))

    def ndcg(cut: int) -> float:
        discounts = (ranks <= cut) / np.log2(ranks + 1)
        return mean_ratio((2**ranked - 1) * discounts, (2 ** ideal() - 1) * discounts)

    def mean_average_precision() -> float:
        relevant = ranked > 0
        hits = np.cumsum(relevant)
        hits_in_group: Array = hits - (hits - relevant)[starts][owners]
        return mean_ratio(relevant * hits_in_group / ranks, relevant)

    cuts = {"ndcg": len(truth), **{f"ndcg@{cut}": cut for cut in _CUTS}}
    return _computed({**{name: partial(ndcg, cut) for name, cut in cuts.items()}, "map": mean_average_precision}, only)


def _computed(formulas: Mapping[str, Callable[[], Any]], only: Only) -> dict[str, float]:
    return {name: float(formula()) for name, formula in formulas.items() if only is None or name in only}


def _auc(positive: Array, scores: Array, weights: Array) -> float:
    """The area under the ROC curve, where a tie counts half. It is NaN unless both classes occur."""
    if (weights == 1).all():  # sorting values is quicker than finding their order
        narrow = scores.astype(np.float32)
        scores = narrow if (narrow == scores).all() else scores  # XGBoost's fit, and then sort in half the time
        ours, others = np.sort(scores.compress(positive)), np.sort(scores.compress(~positive))
        wins_twice = int(others.searchsorted(ours, "left").sum()) + int(others.searchsorted(ours, "right").sum())
        return wins_twice / (2 * len(ours) * len(others)) if len(ours) and len(others) else np.nan
    levels = np.unique(scores, return_inverse=True)[1]
    positives = np.bincount(levels, weights * positive)
    negatives = np.bincount(levels, weights * ~positive)
    pairs = positives.sum() * negatives.sum()
    # A dot product would wake BLAS's threads, which then compete with those that train.
    return float((positives * (np.cumsum(negatives) - negatives / 2)).sum() / pairs) if pairs else np.nan


def _average_precision(positive: Array, scores: Array, weights: Array) -> float:
    """The average precision. XGBoost interpolates between the points, so its `aucpr` differs slightly."""
    levels = np.unique(-scores, return_inverse=True)[1]
    hits = np.bincount(levels, weights * positive)
    rows = np.bincount(levels, weights)
    return float((hits * _ratio(np.cumsum(hits), np.cumsum(rows))).sum() / hits.sum()) if hits.sum() else np.nan


def _ratio(top: Array, bottom: Array, empty: float = 0) -> Array:
    """`top / bottom`, with `empty` wherever `bottom` is 0."""
    return np.asarray(np.divide(top, bottom, out=np.full(len(top), empty, float), where=bottom > 0))
