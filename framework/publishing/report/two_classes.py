"""The ROC, precision-recall and calibration curves of a model with two classes, small enough to store."""

from typing import Any

import numpy as np

from framework.models import metrics
from framework.models.metrics import Array
from framework.models.scoring import Scored
from framework.publishing.report.charts import round_share

_STRETCHES = 80
_BINS = 10
_Z = 1.96  # for intervals of 95%


def curves(scored: Scored) -> dict[str, Any] | None:
    """The three curves of the second class, and its figures at the threshold. None unless both classes have weight."""
    counts = scored.weights > 0
    truth, scores, weights = scored.truth[counts].astype(np.intp), scored.scores[counts], scored.weights[counts]
    if truth.all() or not truth.any() or not np.isfinite(scores).all():
        return None
    figures = metrics.classification(truth, scores, weights, True, scored.threshold)
    matrix = metrics.confusion(truth, scores, weights, scored.threshold)

    # One point for each distinct probability, from the highest down, after one at which no row is predicted.
    negated, levels = np.unique(-scores[:, 1], return_inverse=True)
    hits = np.append(0, np.cumsum(np.bincount(levels, weights * truth)))
    false_alarms = np.append(0, np.cumsum(np.bincount(levels, weights * (1 - truth))))
    precision = hits[1:] / (hits + false_alarms)[1:]
    marked = int((-negated >= (0.5 if scored.threshold is None else scored.threshold)).sum())
    return {
        **{name: figures[name] for name in ("auc", "aucpr", "recall")},
        "precision": figures["precision"] if matrix[:, 1].any() else None,
        "false_positive_rate": float(matrix[0, 1] / matrix[0].sum()),
        "share": float(matrix[1].sum() / matrix.sum()),
        "roc": _thinned(false_alarms / false_alarms[-1], hits / hits[-1], marked),
        "precision_recall": _thinned(hits[1:] / hits[-1], precision, max(marked - 1, 0)),
        "calibration": _calibration(truth, scores[:, 1], weights),
    }


def _thinned(xs: Array, ys: Array, marked: int) -> dict[str, list[float]]:
    """A curve's points: the marked one, and both ends of each of a few stretches of equal length.

    Keeping both ends keeps the corners on either side of a jump, which many equal probabilities make.
    """
    is_kept = np.ones(len(xs), bool)
    if len(xs) > 2 * _STRETCHES:
        lengths = np.append(0, np.cumsum(np.abs(np.diff(xs)) + np.abs(np.diff(ys))))
        stretches = (lengths / lengths[-1] * _STRETCHES).astype(np.intp)
        is_kept[1:-1] = stretches[:-2] != stretches[2:]
        is_kept[marked] = True
    return {"x": xs[is_kept].round(4).tolist(), "y": ys[is_kept].round(4).tolist()}


def _calibration(truth: Array, probabilities: Array, weights: Array) -> dict[str, Any]:
    """For bins of equal width, the mean probability and the share of the second class, with its Wilson interval.

    The bins end at a round number above the highest probability, since those of a rare class may all be small.
    """
    top = round_share(probabilities.max())
    bins = np.unique(np.searchsorted(np.linspace(0, top, _BINS + 1)[1:-1], probabilities), return_inverse=True)[1]
    totals = np.bincount(bins, weights)
    shares = np.bincount(bins, weights * truth) / totals
    sizes = totals**2 / np.bincount(bins, weights**2)  # as many rows of equal weight would be as certain
    middles = (shares + _Z**2 / (2 * sizes)) / (1 + _Z**2 / sizes)
    reaches = _Z * np.sqrt(shares * (1 - shares) / sizes + (_Z / (2 * sizes)) ** 2) / (1 + _Z**2 / sizes)
    columns = {
        "x": np.bincount(bins, weights * probabilities) / totals,
        "y": shares,
        "low": np.maximum(middles - reaches, 0),
        "high": np.minimum(middles + reaches, 1),
    }
    return {"top": top, **{name: values.round(6).tolist() for name, values in columns.items()}}
