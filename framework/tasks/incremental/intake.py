"""Checks labelled files against the model, and gives their rows one form, so that any batches can be joined."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from hashlib import sha256
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from framework.contracts import Job, Source
from framework.contracts.settings import DataSettings
from framework.core.errors import ConfigError
from framework.data import images, labels, marks, split, zones
from framework.data.columns import as_text, assumed_thousands, kind_of, require
from framework.data.conventions import Conventions, conventions_of
from framework.data.dataset import reading_for
from framework.data.dates import DateStyle
from framework.data.examples import Examples, decimal_of, read_categories
from framework.data.formats import libsvm
from framework.data.header import key_of, spelled_as
from framework.data.model import TableModel
from framework.data.outline import assign_roles
from framework.data.reader import read_batches
from framework.data.schema import Schema
from framework.data.text_model import TextModel
from framework.data.texts import TextInput, text_settings
from framework.data.times import Times
from framework.models.reference import load_model

log = logging.getLogger(__name__)

_STYLE = b"date style"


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

    def filter(self, keep: NDArray[np.bool_]) -> "Rows":
        return Rows(self.table.filter(keep), self.hashes[keep], self.held[keep], self.feature_hashes[keep])

    def digest(self, count: int | None = None) -> str:
        """A hash of the first `count` rows, or of all. It does not depend on their order or their file's format."""
        return sha256(np.sort(self.hashes[:count]).astype("<u8").tobytes()).hexdigest()


class Intake:
    """Reads batches for one champion: by its schema, label and classes."""

    def __init__(self, job: Job, reference: str | None, continues: bool) -> None:
        """`reference` names the champion. Without one, the first valid batch sets the columns."""
        champion = load_model(reference, job.storage, "trainer.base_model") if reference else None
        self.reference = reference
        self.problem = job.data.problem
        if champion and champion.problem != "ranking":
            self.problem = "classification" if champion.classes else "regression"
        self.schema = champion.schema if isinstance(champion, TableModel) else None
        if self.schema and not continues:
            self.schema = _revised(self.schema, job.data)
        self._trainer = job.trainer
        self._data = reading_for(replace(job.data, valid=None), self.schema)
        if isinstance(champion, TextModel):
            self._data = text_settings(self._data, champion.schema)
        self.text = self._data.text
        """The column of free text, if that is what the model learns from."""
        self.group = self._data.group
        self.label = job.data.label or (champion.label if champion else None)
        self.classes: Sequence[Any] = champion.classes if champion else ()
        self._has_champion = champion is not None
        self._keeps_classes = continues and champion is not None

    def conventions_for(self, rows: pa.Table) -> Conventions:
        """How the files behind these rows are written. A candidate trains on a typed copy, so it must be told."""
        known = self.schema.conventions.dates if self.schema else {}
        conventions = conventions_of(self._data).with_found_decimal(decimal_of([rows]))
        return replace(conventions, dates={**known, **_styles_in(rows)})

    def read(self, source: Source) -> Rows:
        """A file's rows. Raises ConfigError for rows that the model cannot learn from."""
        if self.text:
            return self._texts(source)
        batches = self._trainer.read(source)
        return self._table(source) if batches is None else self._images(source, pa.concat_tables(batches))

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

    def _table(self, source: Source) -> Rows:
        data = self._data
        schema = self.schema
        source = replace(source, reading=data)
        examples = Examples(source, read_batches(source))
        if schema:
            data = replace(
                data, drop=(), text_columns=(), weight=data.weight or schema.weight, group=data.group or schema.group
            )
        roles = assign_roles(examples, replace(data, label=self.label), None)
        table = examples.table
        classes = self._classes(roles.label_values)
        if not schema:
            kinds = {name: kind_of(table, name) for name in roles.features}
            texts = [name for name, kind in kinds.items() if kind == "text"]
            dates = [name for name, kind in kinds.items() if kind == "date"]
            schema = Schema("regression", columns=roles.features, categories=dict.fromkeys(texts, ()), dates=dates)
        schema = replace(schema, label=roles.label, weight=roles.weight, group=roles.group, classes=classes)
        schema = replace(schema, conventions=self.conventions_for(table))
        examples.table = table = _uniform(spelled_as(table, schema.columns), schema, examples.notes)
        schema = replace(schema, conventions=self.conventions_for(table))
        examples.convert(schema, infer_types=not self.schema and not schema.columns)
        for note in sorted(examples.notes):
            log.warning("%s: %s", source.key, note)
        self.schema = self.schema or replace(schema, width=examples.width)
        self.label = roles.label
        held = split.validation_rows(data, examples.hashes, examples.group_hashes)
        return Rows(table, self._with_label(examples.hashes, table), held, examples.hashes)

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


def _revised(schema: Schema, data: DataSettings) -> Schema:
    """The champion's schema as a refit uses it, which may drop columns, or take them as text from now on."""
    dropped = set(map(key_of, data.drop))
    texts = set(map(key_of, data.text_columns))
    columns = [name for name in schema.columns if key_of(name) not in dropped]
    categories = [name for name in columns if name in schema.categories or key_of(name) in texts]
    dates = [name for name in columns if name in schema.dates and name not in categories]
    return replace(schema, columns=columns, categories=dict.fromkeys(categories, ()), dates=dates)


def _uniform(table: pa.Table, schema: Schema, notes: set[str]) -> pa.Table:
    """The schema's columns, each with the one type of its kind, and marked with how the files wrote it."""
    label = str(schema.label)
    truth = labels.typed(table, label, schema.classes)
    if not schema.classes:
        notes.update(assumed_thousands(table, label))
    if libsvm.is_sparse(table):
        return table.set_column(table.column_names.index(label), label, truth)
    columns = {}
    styles = {}
    for name in filter(None, [*schema.columns_of(table, notes), schema.weight, schema.group]):
        require(table, name, "data")
        kind = "text" if name == schema.group else schema.kind_of(name)
        if kind == "text":
            texts, indices = read_categories(table, name, schema)
            columns[name] = pa.array(texts, pa.string()).take(pa.array(indices, mask=indices < 0))
        elif kind == "date":
            times = schema.times(table, name, notes)
            columns[name] = _typed(times)
            styles[name] = times.style
        else:
            columns[name] = pa.array(schema.numbers(table, name, notes))
    table = pa.table(columns | {label: truth})
    noted: dict[str, dict[bytes, Any]] = {name: {_STYLE: asdict(style)} for name, style in styles.items()}
    noted[label] = {marks.DECIMAL: schema.conventions.found_decimal}
    fields = (marks.marked(field, noted.get(field.name, {})) for field in table.schema)
    return pa.Table.from_arrays(table.columns, schema=pa.schema(fields))


def _styles_in(rows: pa.Table) -> dict[str, DateStyle]:
    """The styles in which the date columns of uniform rows were written in their files."""
    return {field.name: DateStyle(**marks.value_of(field, _STYLE)) for field in rows.schema if marks.has(field, _STYLE)}


def _typed(times: Times) -> pa.Array:
    """A column that reads as these times again under their style. Its type depends on the style alone."""
    style = times.style
    seconds = times.moments if style.zone else times.moments + times.offsets
    micros = pa.array(np.round(seconds * 1e6), from_pandas=True).cast(pa.int64(), safe=False)
    column = micros.cast(pa.timestamp("us", "UTC" if style.zone else None))
    if not style.offsets:
        return column
    # No type holds an offset for each row. Unlike plain text, large text is not taken for categories.
    distinct, indices = np.unique(times.offsets, return_inverse=True)
    suffixes = pa.array([zones.name_of(offset).replace("UTC", "Z") for offset in distinct]).take(indices)
    return pc.binary_join_element_wise(column.cast(pa.string()), suffixes, "").cast(pa.large_string())
