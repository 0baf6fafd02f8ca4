"""The base class of the models that score tables."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from framework.contracts import Model, Source
from framework.data import missing, transforms
from framework.data.conventions import inheriting
from framework.data.portable import CannotExportError, Engine, Forest
from framework.data.reader import read_batches
from framework.data.schema import Schema, unseen_note


class TableModel(Model):
    """A model of tables, which reads and encodes its input by its schema. A subclass only has to score a matrix."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.problem = schema.problem
        self.label = schema.label
        self.classes = schema.classes
        self.weight = schema.weight
        self.group = schema.group
        self.id = schema.id
        self.threshold = schema.threshold
        self._unseen: Counter[str] = Counter()
        self._notes: set[str] = set()
        transforms.build(schema.transforms)  # a missing plugin shows before any input is read

    @abstractmethod
    def score_features(self, features: Any) -> NDArray[Any]:
        """Score the matrix that `Schema.encode` returns. The result has the shape that `Model.scores` describes."""

    def explain_features(self, features: Any) -> NDArray[Any]:
        """Each feature's contribution to each row's margin, with the bias as a last one. It is optional.

        The shape is (rows, features + 1), or for a multiclass model (rows, classes, features + 1).
        """
        raise NotImplementedError

    def forest(self) -> Forest:
        """The model as plain trees, from which `task.to=onnx` builds its graph. It is optional."""
        raise CannotExportError(f"{type(self).__name__} does not describe its trees. Use task=serve.")

    def engine(self) -> Engine:
        """What scores the features in the folder that `task.to=mlflow` writes. It is optional."""
        raise CannotExportError(f"{type(self).__name__} does not run without this package. Use task=serve.")

    def read(self, source: Source) -> Iterator[pa.Table]:
        """An input's rows in batches, read as the training data was, with null for each missing value."""
        return (missing.nulled(batch, self.schema.conventions) for batch in _batches(self.schema, source))

    def scores(self, rows: pa.Table) -> NDArray[Any]:
        """Encode the rows by the schema, and score them."""
        return self.score_features(self.schema.encode(rows, self._unseen, self._notes))

    def notes(self) -> list[str]:
        """Warnings about the rows that have been scored so far, such as their unseen categories."""
        notes = [*unseen_note(self._unseen), *sorted(self._notes)]
        if self.schema.threshold_from and self.threshold is None:
            notes.append(
                "This checkpoint has no threshold, since one is chosen only for the exported model. "
                "It predicts the likelier class, unless you set model.threshold to a number."
            )
        return notes


def read_as_written(model: Model, source: Source) -> Iterator[pa.Table]:
    """An input's rows as `model.read` gives them, except that cells such as `NA` keep their text.

    The model scores them the same.
    """
    if isinstance(model, TableModel) and type(model).read is TableModel.read:
        return _batches(model.schema, source)
    return model.read(source)


def _batches(schema: Schema, source: Source) -> Iterator[pa.Table]:
    reading = replace(source.reading, text=None)  # to this model no column is free text
    return read_batches(replace(source, reading=inheriting(reading, schema.conventions, schema.input_columns)))
