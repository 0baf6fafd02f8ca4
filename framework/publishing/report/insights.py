"""What the report shows of the model itself. It is worked out once, while the held-out rows are at hand."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from framework.contracts import Model
from framework.data import labels
from framework.data.header import spelled_as

_MOST_ROWS, _MOST_IMAGES, _MOST_CLASSES, _MOST_FEATURES, _BINS = 5000, 500, 30, 15, 31


def insights(model: Model, batches: Iterable[pa.Table], total: int) -> dict[str, Any]:
    """Scores an even sample of the `total` held-out rows, so that the cost does not grow with the data."""
    found: dict[str, Any] = {"importance": dict(list(model.importance().items())[:_MOST_FEATURES])}
    if model.problem == "ranking" or not model.label or not total:
        return found
    stride, label = -(-total // (_MOST_IMAGES if model.row_name else _MOST_ROWS)), model.label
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
    true, predicted = truth.astype(np.intp), scores.argmax(axis=1)
    shown = np.sort(np.argsort(-np.bincount(true, minlength=len(model.classes)), kind="stable")[:_MOST_CLASSES])
    matrix = (true == shown[:, None]).astype(int) @ (predicted[:, None] == shown)
    classes = [str(model.classes[number]) for number in shown]
    return found | {
        "classes": classes,
        "all_classes": len(model.classes),
        "confusion": matrix.tolist(),
    }
