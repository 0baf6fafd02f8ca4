"""What a model scores that gives every row the same prediction."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from framework.data import labels
from framework.data.columns import as_numbers
from framework.data.header import spelled_as
from framework.models import metrics


def constant_metrics(
    batches: Iterable[pa.Table], label: str, classes: Sequence[Any], weight: str | None
) -> dict[str, float]:
    """The metrics of predicting these rows' own class shares, or their mean. Empty if nothing has any weight."""
    truths, weighted = [np.empty(0)], [np.empty(0)]
    for batch in filter(len, batches):
        rows = spelled_as(batch, [label, weight])
        truths.append(labels.encode(rows, label, classes).astype(np.float64))
        weighted.append(as_numbers(rows, weight) if weight and weight in rows.column_names else np.ones(len(rows)))
    truth, weights = np.concatenate(truths), np.concatenate(weighted)
    if not weights.any():
        return {}
    if not classes:
        return metrics.regression(truth, np.full(len(truth), np.average(truth, weights=weights)), weights)
    # The loss of a constant is the entropy of the shares, which needs no table of rows by classes.
    shares = np.bincount(truth.astype(np.intp), weights) / weights.sum()
    entropy = float(-np.log(shares[shares > 0]) @ shares[shares > 0])
    return {"logloss": entropy, "mlogloss": entropy, "auc": 0.5}
