"""What the report shows of the model itself. It is worked out once, while the held-out rows are at hand."""

from dataclasses import replace
from typing import Any

import numpy as np

from framework.contracts import Model
from framework.data.held_out import Batches
from framework.data.model import TableModel
from framework.models import metrics
from framework.models.scoring import Scored
from framework.publishing.report import two_classes
from framework.publishing.report.sampling import Sample, score_sample

_MOST_CLASSES = 30
_MOST_FEATURES = 15
_BINS = 31


def insights(model: Model, batches: Batches | None, total: int) -> dict[str, Any]:
    """The feature importance and any threshold, and the residuals or the confusion matrix of the `total` held-out rows.

    A model with two classes also gets its curves.
    """
    found: dict[str, Any] = {"importance": dict(list(model.importance().items())[:_MOST_FEATURES])}
    if model.threshold is not None:
        chosen_by = model.schema.threshold_from if isinstance(model, TableModel) else None
        found |= {"threshold": model.threshold, "threshold_from": chosen_by}
    if model.problem == "ranking" or not (model.label and batches and total):
        return found
    sample = score_sample(model, batches, total)
    scored = sample.scored
    found |= {"rows": len(scored.truth), "total": total}
    if not model.classes:
        return found | {"residuals": _residuals(scored)}
    found |= _confusion(model, sample)
    if len(model.classes) == 2:
        found["scored_by_class"] = np.bincount(scored.truth.astype(np.intp), minlength=2).tolist()
        found["curves"] = two_classes.curves(replace(scored, weights=scored.weights * sample.stands_for))
    return found


def _residuals(scored: Scored) -> dict[str, Any]:
    residuals = scored.scores.reshape(len(scored.truth), -1).mean(axis=1) - scored.truth
    reach = float(np.quantile(np.abs(residuals), 0.99)) or 1.0
    counts = np.histogram(residuals.clip(-reach, reach), _BINS, (-reach, reach))[0]
    return {"reach": reach, "counts": counts.tolist()}


def _confusion(model: Model, sample: Sample) -> dict[str, Any]:
    """The matrix in rows, as `task=evaluate` gives it, and in their weights if they have any."""
    scored = sample.scored
    true = scored.truth.astype(np.intp)
    predicted = metrics.decisions(scored.scores, scored.threshold)
    # Only the largest classes are counted, since a matrix of all grows with the square of their number.
    shown = np.sort(np.argsort(-np.bincount(true, minlength=len(model.classes)), kind="stable")[:_MOST_CLASSES])
    is_true, is_predicted = true == shown[:, None], predicted[:, None] == shown
    found = {
        "classes": [str(model.classes[number]) for number in shown],
        "all_classes": len(model.classes),
        "confusion": ((is_true * sample.stands_for) @ is_predicted).round().astype(int).tolist(),
    }
    if (scored.weights != 1).any():
        weights = (is_true * sample.stands_for * scored.weights) @ is_predicted
        found["confusion_weights"] = [[float(f"{weight:.6g}") for weight in row] for row in weights]
    return found
