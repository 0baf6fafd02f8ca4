"""Checks labelled files against the model, and gives their rows one form, so that any batches can be joined."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import parquet

from framework.contracts import Job, Model, Source
from framework.contracts.settings import DataSettings, Threshold
from framework.core.errors import ConfigError
from framework.core.scratch import temporary_folder
from framework.data import images, labels, split
from framework.data.columns import as_text, kind_of
from framework.data.conventions import Conventions, conventions_of
from framework.data.dataset import reading_for
from framework.data.examples import Examples, decimal_of
from framework.data.formats import libsvm
from framework.data.header import key_of
from framework.data.model import TableModel
from framework.data.outline import assign_roles
from framework.data.reader import joined, read_batches
from framework.data.schema import Schema
from framework.data.text_model import TextModel
from framework.data.texts import TextInput, text_settings
from framework.storage import Storage
from framework.tasks.incremental import columns
from framework.tasks.incremental.rules import Rules
from framework.tasks.incremental.uniform import styles_in, uniform, with_kinds

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rows:
    """A batch's labelled rows in uniform types, with their hashes and their side of the split."""

    table: pa.Table
    hashes: split.Hashes
    """One hash for each row, over its features and label."""
    held: NDArray[np.bool_]
    """For each row, whether it is held out for validation."""
    feature_hashes: split.Hashes
    """One hash for each row, over its features alone."""
    units: split.Hashes | None = None
    """A hash of each row's entity, or else of its ranking group."""
    times: NDArray[np.float64] | None = None

    def filter(self, keep: NDArray[np.bool_]) -> "Rows":
        arrays: list[Any] = [self.hashes, self.held, self.feature_hashes, self.units, self.times]
        kept: list[Any] = [None if each is None else each[keep] for each in arrays]
        return Rows(self.table.filter(keep), *kept)

    def digest(self, count: int | None = None) -> str:
        """A hash of the first `count` rows, or of all. It does not depend on their order or their file's format."""
        return sha256(np.sort(self.hashes[:count]).astype("<u8").tobytes()).hexdigest()


class Intake:
    """Reads batches for one champion: by its schema, label and classes."""

    def __init__(self, job: Job, reference: str | None, champion: Model | None, continues: bool, rules: Rules) -> None:
        """`reference` names the champion. Without one, the first valid batch sets the columns."""
        self.reference = reference
        self.problem = job.data.problem
        if champion and champion.problem != "ranking":
            self.problem = "classification" if champion.classes else "regression"
        schema = champion.schema if isinstance(champion, TableModel) else None
        self.rules = rules = _spelled_as_in(schema, rules) if schema else rules
        self.threshold: Threshold | None = (schema.threshold_from or schema.threshold) if schema else None
        """The champion's rule for its threshold."""
        data = rules.applied_to(replace(job.data, valid=None))
        if schema and not continues:
            schema = columns.revised(schema, data)
        self._former = schema
        self.schema = schema if schema and list(schema.transforms) == list(rules.transforms) else None
        self.has_own_columns = self.schema is None
        """Whether the columns come from the rows, and not from a champion."""
        self.has_new_rules = False
        """Whether the rules name a column or a transform that no model or cycle has had, and may be mistaken."""
        self._is_settled = not self.has_own_columns
        self._trainer = job.trainer
        self._data = reading_for(data, schema)
        if isinstance(champion, TextModel):
            self._data = text_settings(self._data, champion.schema)
        self.text = self._data.text
        """The column of free text, if that is what the model learns from."""
        self.group = self._data.group
        self.label = job.data.label or (champion.label if champion else None)
        self.classes: Sequence[Any] = champion.classes if champion else ()
        self._keeps_columns = continues and schema is not None
        self._has_champion = champion is not None
        self._keeps_classes = continues and champion is not None

    def conventions_for(self, rows: pa.Table) -> Conventions:
        """How the files behind these rows are written. A candidate trains on a typed copy, so it must be told."""
        known = self.schema.conventions.dates if self.schema else {}
        conventions = conventions_of(self._data).with_found_decimal(decimal_of([rows]))
        if self.schema and self.schema.transforms:  # where an input and a result have one name, these are the result's
            return replace(conventions, dates={**styles_in(rows), **(known if self._keeps_columns else {})})
        return replace(conventions, dates={**known, **styles_in(rows)})

    def read(self, source: Source, needs_keys: bool = True) -> Rows:
        """A file's rows. Raises ConfigError for rows that the model cannot learn from.

        Rows that are only scored need no id, entity or time.
        """
        if self.text:
            return self._texts(source)
        batches = self._trainer.read(source)
        return self._table(source, needs_keys) if batches is None else self._images(source, pa.concat_tables(batches))

    def reread(self, rows: pa.Table) -> Rows:
        """Stored rows, taken in as if they had just arrived."""
        with temporary_folder() as scratch:
            path = scratch / "rows.parquet"
            parquet.write_table(rows, path)
            return self.read(Source(Storage().open(path), "task.inbox"), needs_keys=False)

    def take_columns_of(self, rows: pa.Table, rules: Rules) -> None:
        """Where no champion settles the columns, take those of a stored cycle's rows."""
        if self.schema or self.text or not self.label or libsvm.is_sparse(rows):
            return
        data = _with_roles(self._data, self._former)
        self.schema = columns.revised(columns.of_stored(rows, rules, data, (self.label, data.weight, data.group)), data)
        self._is_settled = True

    def leave_out_identifiers(self, tables: Sequence[pa.Table]) -> bool:
        """Apply `data.identifiers=drop` to a cycle's rows, and say whether they must be read again.

        It happens before the first cycle stores any hash, so that a row's hash and side never change.
        """
        if self._data.identifiers != "drop" or not self.schema or not self.schema.columns:
            return False
        rows = joined(tables, "task.inbox")
        if self._is_settled:
            if not self._keeps_columns:
                columns.warn_of_identifiers(self.schema, self._data, rows)
            return False
        before, self.schema = self.schema, columns.without_identifiers(self.schema, self._data, rows)
        return self.schema is not before

    def _images(self, source: Source, table: pa.Table) -> Rows:
        self.label = images.LABEL
        names = table[images.LABEL].to_pylist()
        if source.place.name.lower().endswith(images.EXTENSIONS):
            names = [PurePosixPath(source.key).parent.name or None]
        if None in names:
            raise ConfigError("An image has no class. Put each one in a subfolder named after its class.")
        table = table.set_column(table.column_names.index(self.label), self.label, pa.array(names, pa.string()))
        if self._keeps_classes:
            labels.encode(table, self.label, self.classes)
        contents = (sha256(content.as_py()).digest()[:8] for content in table[images.IMAGE])
        hashes = np.array([int.from_bytes(content) for content in contents], np.uint64)
        return Rows(table, self._with_label(hashes, table), split.validation_rows(self._data, hashes, None), hashes)

    def _texts(self, source: Source) -> Rows:
        found = TextInput(source, self._data)
        assert found.roles
        texts = found.converted(self._classes(found.roles.label_values))
        held = split.validation_rows(self._data, texts.hashes, texts.group_hashes)
        return Rows(texts.table, self._with_label(texts.hashes, texts.table), held, texts.hashes)

    def _table(self, source: Source, needs_keys: bool) -> Rows:
        data = replace(self._data, label=self.label)
        if not needs_keys:
            data = replace(data, id=None, split_by=None, split="hash", time=None)
        source = replace(source, reading=self._data)
        schema = self.schema
        if data.transforms and not schema:
            schema = columns.transformed(Examples(source, read_batches(source)), data, self._former)
        examples = Examples(source, read_batches(source))
        if schema:
            data = replace(_with_roles(data, schema), drop=(), text_columns=(), transforms=())
        roles = assign_roles(examples, data, None)
        examples.notes.clear()  # here a repeated id is a correction
        table = examples.table
        classes = self._classes(roles.label_values)
        if not schema:
            schema = with_kinds(Schema("regression"), {name: kind_of(table, name) for name in roles.features})
        schema = replace(schema, label=roles.label, weight=roles.weight, group=roles.group, classes=classes)
        schema = replace(schema, conventions=self.conventions_for(table))
        examples.table = table = uniform(table, schema, self.rules.keys, examples.notes)
        schema = replace(schema, conventions=self.conventions_for(table))
        infers = self.has_own_columns if schema.transforms else not self.schema and not schema.columns
        examples.convert(schema, infer_types=infers)
        for note in sorted(examples.notes):
            log.warning("%s: %s", source.key, note)
        self.schema = self.schema or replace(schema, width=examples.width)
        self.label = roles.label
        keys = examples.keys
        held = split.validation_rows(data, keys.rows, keys.units)
        return Rows(table, self._with_label(keys.rows, table), held, keys.rows, keys.units, keys.times)

    def _classes(self, values: Sequence[Any]) -> Sequence[Any]:
        """The classes to encode a batch's label with. Empty where the label is kept as plain numbers."""
        if self._keeps_classes or (self._has_champion and not self.classes):
            return self.classes
        if self.classes:
            return [*self.classes, *(value for value in values if not labels.is_among(value, self.classes))]
        return () if isinstance(values[0], float) else values

    def _with_label(self, hashes: split.Hashes, table: pa.Table) -> split.Hashes:
        """The rows' feature hashes, combined with their labels."""
        return split.combine([hashes, split.of_text(*as_text(table, str(self.label)))])


def _with_roles(data: DataSettings, schema: Schema | None) -> DataSettings:
    """The settings, with the schema's weight and group where they name none."""
    return replace(data, weight=data.weight or schema.weight, group=data.group or schema.group) if schema else data


def _spelled_as_in(schema: Schema, rules: Rules) -> Rules:
    """The rules with the schema's spelling of their columns, which is that of the stored rows."""
    names = {key_of(name): name for name in filter(None, [*schema.input_columns, schema.id])}
    held_out = dict(rules.held_out)
    if rules.split_by:
        held_out["split_by"] = names.get(key_of(rules.split_by), rules.split_by)
    return replace(rules, id=rules.id and names.get(key_of(rules.id), rules.id), held_out=held_out)
