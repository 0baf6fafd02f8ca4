"""Chooses the validation rows that the report scores, so that its cost does not grow with the data."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from framework.contracts import Model
from framework.data import labels
from framework.data.header import spelled_as
from framework.data.held_out import Batches
from framework.data.model import TableModel
from framework.models import scoring
from framework.models.metrics import Array

_MOST_ROWS = 5000
_MOST_IMAGES = 500
_MOST_TABLE_ROWS_OF_TWO_CLASSES = 20_000
"""Curves need many rows of the rarer class. Scoring all rows again would add about 6% to a run of boosting."""


@dataclass(frozen=True)
class Sample:
    """The rows that were scored."""

    scored: scoring.Scored
    stands_for: Array
    """For each of them, how many of the validation rows it stands for in the counts."""


def score_sample(model: Model, batches: Batches, total: int) -> Sample:
    """Score all of the `total` rows, or a sample if they are many."""
    most = _MOST_IMAGES if model.row_name else _MOST_ROWS
    if len(model.classes) == 2:
        most = _MOST_TABLE_ROWS_OF_TWO_CLASSES if isinstance(model, TableModel) else most
        if total > most:
            return _by_class(model, batches, most)
    stride = math.ceil(total / most)
    rows = (batch.take(np.arange(0, len(batch), stride)) if stride > 1 else batch for batch in batches() if len(batch))
    scored = scoring.score(model, rows)
    return Sample(scored, np.ones(len(scored.truth)))


def _by_class(model: Model, batches: Batches, most: int) -> Sample:
    """A random sample of each of two classes. The rarer one is whole, unless it fills more than half of the room."""
    label = str(model.label)
    truth = np.concatenate([labels.encode(spelled_as(batch, [label]), label, model.classes) for batch in batches()])
    members = [np.flatnonzero(truth == number) for number in range(2)]
    is_chosen = np.zeros(len(truth), bool)
    factors = np.ones(2)
    random = np.random.default_rng(0)  # an even stride could keep step with a pattern in the rows' order
    for number, rows in enumerate(members):
        room = max(most // 2, most - len(members[1 - number]))
        is_chosen[random.choice(rows, room, replace=False) if len(rows) > room else rows] = True
        factors[number] = max(len(rows) / room, 1)
    scored = scoring.score(model, _chosen(batches, is_chosen))
    return Sample(scored, factors[scored.truth.astype(np.intp)])


def _chosen(batches: Batches, is_chosen: Array) -> Iterator[pa.Table]:
    start = 0
    for batch in batches():
        if len(rows := batch.filter(is_chosen[start : start + len(batch)])):
            yield rows
        start += len(batch)
