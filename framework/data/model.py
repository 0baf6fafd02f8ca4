from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from framework.contracts import Model, Source
from framework.data import missing
from framework.data.conventions import inheriting
from framework.data.reader import read_batches
from framework.data.schema import Schema, unseen_note


class TableModel(Model):
    """A model of tables. A subclass only has to score a matrix."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.problem, self.label, self.classes = schema.problem, schema.label, schema.classes
        self.weight, self.group = schema.weight, schema.group
        self._unseen: Counter[str] = Counter()
        self._notes: set[str] = set()

    @abstractmethod
    def score_features(self, features: Any) -> NDArray[Any]:
        """As `Model.scores`, for what `Schema.encode` returns."""

    def read(self, source: Source) -> Iterator[pa.Table]:
        return (missing.nulled(batch, self.schema.conventions) for batch in _batches(self.schema, source))

    def scores(self, rows: pa.Table) -> NDArray[Any]:
        return self.score_features(self.schema.encode(rows, self._unseen, self._notes))

    def notes(self) -> list[str]:
        return [*unseen_note(self._unseen), *sorted(self._notes)]


def read_as_written(model: Model, source: Source) -> Iterator[pa.Table]:
    """As `model.read`, but cells that stand for a missing value keep their text. The model scores them the same."""
    if isinstance(model, TableModel) and type(model).read is TableModel.read:
        return _batches(model.schema, source)
    return model.read(source)


def _batches(schema: Schema, source: Source) -> Iterator[pa.Table]:
    return read_batches(replace(source, reading=inheriting(source.reading, schema.conventions, schema.columns)))
