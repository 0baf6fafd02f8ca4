"""The base class of the models that score a column of free text."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from framework.contracts import Model, Source
from framework.data import missing
from framework.data.conventions import inheriting
from framework.data.formats import lines
from framework.data.header import key_of, spelled_as
from framework.data.reader import read_batches
from framework.data.schema import Schema
from framework.data.texts import are_blank, texts_in


class TextModel(Model):
    """A model of texts, whose schema has their column as its only one. A subclass only has to score strings."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.problem = schema.problem
        self.label = schema.label
        self.classes = schema.classes
        [self._column] = schema.columns
        self._blank = 0

    @abstractmethod
    def score_texts(self, texts: list[str]) -> NDArray[Any]:
        """Score texts, of which there may be none. The result has the shape that `Model.scores` describes."""

    def read(self, source: Source) -> Iterator[pa.Table]:
        """An input's rows in batches. `data.text` names the column of texts, if it is another than in training."""
        usual = lines.COLUMN if source.reading.format == "lines" else self.schema.columns[0]
        self._column = source.reading.text or usual
        conventions = self.schema.conventions
        reading = inheriting(replace(source.reading, text=self._column), conventions, [self._column])
        roles = {key_of(name) for name in (self.label, self.weight) if name}
        return (missing.nulled(batch, conventions, roles) for batch in read_batches(replace(source, reading=reading)))

    def scores(self, rows: pa.Table) -> NDArray[Any]:
        texts = texts_in(spelled_as(rows, [self._column]), self._column)
        self._blank += int(are_blank(texts).sum())
        return self.score_texts(texts.to_pylist())

    def with_texts_of(self, other: "TextModel", rows: pa.Table) -> pa.Table:
        """The rows for this model. If they lack its column, it gets the texts that `other` reads."""
        rows = spelled_as(rows, [self._column, other._column])
        if self._column in rows.column_names:
            return rows
        return rows.append_column(self._column, texts_in(rows, other._column))

    def notes(self) -> list[str]:
        return [f"{self._blank:,} rows have no text, so their scores say nothing."] if self._blank else []
