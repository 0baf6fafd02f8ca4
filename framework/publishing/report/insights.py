"""What the report shows of the model itself. It is worked out once, while the held-out rows are at hand."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from framework.contracts import Model
from framework.data import labels
from framework.data.header import spelled_as

_MOST_ROWS = 5000
_MOST_IMAGES = 500
_MOST_CLASSES = 30
_MOST_FEATURES = 15
_BINS = 31


def insights(model: Model, batches: Iterable[pa.Table], total: int) -> dict[str, Any]:
    """The feature importance, and the residuals or the confusion matrix.

    It scores an even sample of the `total` held-out rows, so that the cost does not grow with the data.
    """
    found: dict[str, Any] = {"importance": dict(list(model.importance().items())[:_MOST_FEATURES])}
    if model.problem == "ranking" or not model.label or not total:
        return found
    stride = math.ceil(total / (_MOST_IMAGES if model.row_name else _MOST_ROWS))
    label = model.label
    samples = [spelled_as(batch.take(np.arange(0, len(batch), stride)), [label]) for batch in batches if len(batch)]
    truth = np.concatenate([labels.encode(rows, label, model.classes) for rows in samples])
    scores = np.concatenate([model.scores(rows) for rows in samples])
    found |= {"rows": len(truth), "total": total}
    if not model.classes:
        residuals = scores.reshape(len(truth), -1).mean(axis=1) - truth
        reach = float(np.quantile(np.abs(residuals), 0.99)) or 1.0
        counts = np.histogram(residuals.clip(-reach, reach), _BINS, (-reach, reach))[0]
        return found | {"residuals": {"reach": reach, "counts": counts.tolist()}}
    # Only the largest classes are counted, since a matrix of all grows with the square of their number.
    true = truth.astype(np.intp)
    predicted = scores.argmax(axis=1)
    shown = np.sort(np.argsort(-np.bincount(true, minlength=len(model.classes)), kind="stable")[:_MOST_CLASSES])
    matrix = (true == shown[:, None]).astype(int) @ (predicted[:, None] == shown)
    classes = [str(model.classes[number]) for number in shown]
    return found | {
        "classes": classes,
        "all_classes": len(model.classes),
        "confusion": matrix.tolist(),
    }
