"""Tells whether new rows' labels have anything to do with their features.

Pooled metrics can miss this: a model that walls a bad month off by its date scores well on all rows so far, and
badly on all that follow.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from framework.contracts import Model
from framework.data import labels

_SIGNIFICANT, _SHORTFALL = 2.5, 2.0  # in standard errors


def check_labels(candidate: Model, champion: Model, batches: Iterable[pa.Table], count: int) -> dict[str, Any]:
    """Check the labels of the first `count` rows, and return the figures with `holds`.

    They fail if neither model's scores correlate with the labels, although the spread of the champion's says that
    they clearly should. A few rows, or hard examples that it scores all alike, prove nothing and pass.
    """
    truths = []
    scored = []
    left = count
    for batch in batches:
        rows = batch[:left]
        if len(rows):
            truths.append(labels.encode(rows, str(candidate.label), candidate.classes))
            scored.append([model.scores(rows).reshape(len(rows), -1) for model in (candidate, champion)])
        left -= len(rows)
        if not left:
            break
    truth = np.concatenate(truths)
    ours, theirs = (_centred(np.concatenate(each)) for each in zip(*scored, strict=True))
    target = _centred(truth[:, None] == np.arange(len(candidate.classes)) if candidate.classes else truth[:, None])
    if not target.any():
        return {"rows": len(truth), "holds": True}
    found = max(float((scores * target).sum() / (_size(scores) * _size(target) or 1)) for scores in (ours, theirs))
    expected = min(_size(theirs) / _size(target), 1)
    error = len(truth) ** -0.5
    holds = found >= min(_SIGNIFICANT * error, expected - _SHORTFALL * error)
    return {"rows": len(truth), "correlation": found, "expected": expected, "holds": holds}


def _centred(values: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray(values - values.mean(axis=0, dtype=np.float64))


def _size(values: NDArray[np.float64]) -> float:
    return float(np.linalg.norm(values))
