"""Checks labelled files against the model, and gives their rows one form, so that any batches can be joined."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from framework.contracts import Job, Source
from framework.data import images, labels, libsvm, split
from framework.data.columns import as_numbers, as_text, as_times, kind_of, require
from framework.data.examples import Examples
from framework.data.header import key_of, spelled_as
from framework.data.model import TableModel
from framework.data.outline import assign_roles
from framework.data.reader import read_batches
from framework.data.schema import Schema
from framework.errors import ConfigError
from framework.models.reference import load_files, resolve
from framework.settings import DataSettings


@dataclass(frozen=True)
class Rows:
    table: pa.Table
    hashes: split.Hashes
    """One hash for each row, over its features and label."""
    held: NDArray[np.bool_]
    feature_hashes: split.Hashes
    """One hash for each row, over its features alone."""

    def filter(self, keep: NDArray[np.bool_]) -> "Rows":
        return Rows(self.table.filter(keep), self.hashes[keep], self.held[keep], self.feature_hashes[keep])

    def digest(self, count: int | None = None) -> str:
        """Of the first `count` rows, whatever their format and order."""
        return sha256(np.sort(self.hashes[:count]).astype("<u8").tobytes()).hexdigest()


class Intake:
    def __init__(self, job: Job, reference: str | None, continues: bool) -> None:
        """Without a champion, the first sound batch sets the columns."""
        champion = load_files(resolve(reference, job.storage, "trainer.base_model")) if reference else None
        self.reference, self.problem = reference, job.data.problem
        if champion and champion.problem != "ranking":
            self.problem = "classification" if champion.classes else "regression"
        self._trainer, self._data = job.trainer, replace(job.data, valid=None)
        self.schema = champion.schema if isinstance(champion, TableModel) else None
        if self.schema and not continues:
            self.schema = _revised(self.schema, job.data)
        self.label = job.data.label or (champion.label if champion else None)
        self.classes: Sequence[Any] = champion.classes if champion else ()
        self._has_champion, self._keeps_classes = champion is not None, continues and champion is not None

    def read(self, source: Source) -> Rows:
        """Raises ConfigError for rows that the model cannot learn from."""
        batches = self._trainer.read(source)
        return self._table(source) if batches is None else self._images(source, pa.concat_tables(batches))

    def _images(self, source: Source, table: pa.Table) -> Rows:
        self.label, names = images.LABEL, table[images.LABEL].to_pylist()
        if source.place.name.lower().endswith(images.ENDINGS):
            names = [PurePosixPath(source.key).parent.name or None]
        if None in names:
            raise ConfigError("An image has no class. Put each one in a subfolder named after its class.")
        table = table.set_column(table.column_names.index(self.label), self.label, pa.array(names, pa.string()))
        if self._keeps_classes:
            labels.encode(table, self.label, self.classes)
        contents = (sha256(content.as_py()).digest()[:8] for content in table[images.IMAGE])
        hashes = np.array([int.from_bytes(content) for content in contents], np.uint64)
        return Rows(table, self._with_label(hashes, table), split.validation_rows(self._data, hashes, None), hashes)

    def _table(self, source: Source) -> Rows:
        examples, data, schema = Examples(source, read_batches(source)), self._data, self.schema
        if schema:
            data = replace(
                data, drop=(), text_columns=(), weight=data.weight or schema.weight, group=data.group or schema.group
            )
        roles = assign_roles(examples, replace(data, label=self.label), None)
        table, classes = examples.table, self._classes(roles.label_values)
        if not schema:
            kinds = {name: kind_of(table, name) for name in roles.features}
            texts, dates = ([name for name in kinds if kinds[name] == kind] for kind in ("text", "date"))
            schema = Schema("regression", columns=roles.features, categories=dict.fromkeys(texts, ()), dates=dates)
        schema = replace(schema, label=roles.label, weight=roles.weight, group=roles.group, classes=classes)
        examples.table = table = _uniform(spelled_as(table, schema.columns), schema)
        examples.convert(schema, infer_types=not self.schema)
        self.schema, self.label = self.schema or replace(schema, width=examples.width), roles.label
        held = split.validation_rows(data, examples.hashes, examples.group_hashes)
        return Rows(table, self._with_label(examples.hashes, table), held, examples.hashes)

    def _classes(self, values: Sequence[Any]) -> Sequence[Any]:
        """Empty where the label is kept as plain numbers."""
        if self._keeps_classes or (self._has_champion and not self.classes):
            return self.classes
        if self.classes:
            return [*self.classes, *(value for value in values if not labels.is_among(value, self.classes))]
        return () if isinstance(values[0], float) else values

    def _with_label(self, hashes: split.Hashes, table: pa.Table) -> split.Hashes:
        return split.combine([hashes, split.of_text(*as_text(table, str(self.label)))])


def _revised(schema: Schema, data: DataSettings) -> Schema:
    """A refit may drop columns, or take them as text from now on."""
    dropped, texts = (set(map(key_of, names)) for names in (data.drop, data.text_columns))
    columns = [name for name in schema.columns if key_of(name) not in dropped]
    categories = [name for name in columns if name in schema.categories or key_of(name) in texts]
    dates = [name for name in columns if name in schema.dates and name not in categories]
    return replace(schema, columns=columns, categories=dict.fromkeys(categories, ()), dates=dates)


def _uniform(table: pa.Table, schema: Schema) -> pa.Table:
    """The schema's columns, each with the one type of its kind."""
    label, classes = str(schema.label), schema.classes
    if classes:
        numbers = labels.encode(table, label, classes).astype(np.intp)
        is_mixed = len({type(value) for value in classes}) > 1
        truth = pa.array([str(value) if is_mixed else value for value in classes]).take(numbers)
    else:
        truth = pa.array(as_numbers(table, label, np.float64))
    if libsvm.is_sparse(table):
        return table.set_column(table.column_names.index(label), label, truth)
    columns = {}
    for name in filter(None, [*schema.columns_of(table), schema.weight, schema.group]):
        require(table, name, "data")
        kind = "text" if name == schema.group else schema.kind_of(name)
        if kind == "text":
            texts, indices = as_text(table, name)
            columns[name] = pa.array(texts, pa.string()).take(pa.array(indices, mask=indices < 0))
        elif kind == "date":
            micros = pa.array(np.round(as_times(table, name) * 1e6), from_pandas=True)
            columns[name] = micros.cast(pa.int64(), safe=False).cast(pa.timestamp("us"))
        else:
            columns[name] = pa.array(as_numbers(table, name))
    return pa.table(columns | {label: truth})
