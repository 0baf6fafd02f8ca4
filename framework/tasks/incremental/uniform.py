"""The form in which a cycle stores its rows: each column in the one type of its kind, so that any batches join."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from framework.core.errors import ConfigError
from framework.data import categories, labels, marks, zones
from framework.data.columns import Kind, as_text, assumed_thousands, require
from framework.data.dates import DateStyle
from framework.data.examples import read_categories
from framework.data.formats import libsvm
from framework.data.header import spelled_as
from framework.data.schema import Schema
from framework.data.times import Times

_STYLE = b"date style"


def uniform(table: pa.Table, schema: Schema, keys: Sequence[str], notes: set[str]) -> pa.Table:
    """The schema's input columns and those `keys` that the table has, marked with how the files wrote them."""
    label = str(schema.label)
    truth = labels.typed(table, label, schema.classes)
    if not schema.classes:
        notes.update(assumed_thousands(table, label))
    if libsvm.is_sparse(table):
        return table.set_column(table.column_names.index(label), label, truth)
    table = spelled_as(table, [*schema.input_columns, *keys])
    exact = {*keys, *schema.inputs}  # a transform or a key may need the digits that a feature loses
    schema = _of_inputs(schema) if schema.transforms else schema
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
            columns[name] = pa.array(schema.numbers(table, name, notes, np.float64 if name in exact else np.float32))
            if name in keys and not is_exact(columns[name]):
                raise ConfigError(
                    f"The champion takes '{name}' as a number, and it has too many digits to tell rows apart that way. "
                    "Add task.warm_start=refit."
                )
    columns |= {name: as_key(table, name) for name in keys if name in table.column_names and name not in columns}
    table = pa.table(columns | {label: truth})
    noted: dict[str, dict[bytes, Any]] = {name: {_STYLE: asdict(style)} for name, style in styles.items()}
    noted[label] = {marks.DECIMAL: schema.conventions.found_decimal}
    fields = (marks.marked(field, noted.get(field.name, {})) for field in table.schema)
    return pa.Table.from_arrays(table.columns, schema=pa.schema(fields))


def like(new: pa.Table, earlier: pa.Table, keys: Collection[str] = ()) -> pa.Table | None:
    """Earlier rows with the columns and types of the new ones, or None if they lack a column that is no key.

    Since those rows were stored, a refit may have dropped a column or made it text.
    """
    columns = {}
    for field in new.schema:
        name = field.name
        if name not in earlier.column_names:
            if name not in keys:
                return None
            columns[name] = pa.nulls(len(earlier), field.type)
        elif name in keys and field.type == pa.string():
            columns[name] = as_key(earlier, name)
        elif field.type == pa.string() or pa.types.is_timestamp(field.type):
            columns[name] = earlier[name].cast(field.type)
        else:
            columns[name] = earlier[name]
    return pa.table(columns)


def as_key(rows: pa.Table, name: str) -> pa.Array:
    """A column of ids or entities as text, in which a whole number has one spelling."""
    column = rows[name]
    if pa.types.is_floating(column.type) and is_exact(column):
        column = pc.if_else(pc.is_nan(column), None, column)
        if pc.all(pc.equal(pc.floor(column), column)).as_py():
            rows = pa.table({name: column.cast(pa.int64())})
    texts, indices = categories.with_whole_numbers_merged(*as_text(rows, name))
    return pa.array(texts, pa.string()).take(pa.array(indices, mask=indices < 0))


def is_exact(column: pa.Array | pa.ChunkedArray) -> bool:
    """Whether a column's type tells all whole numbers of its size apart."""
    if not pa.types.is_floating(column.type):
        return True
    limit = 2**53 if column.type == pa.float64() else 2**24
    return not (np.abs(column.to_numpy(zero_copy_only=False)) >= limit).any()


def kinds_in(rows: pa.Table) -> dict[str, Kind]:
    """The kind of each column of uniform rows."""
    dates = styles_in(rows)
    return {f.name: "date" if f.name in dates else "text" if f.type == pa.string() else "number" for f in rows.schema}


def styles_in(rows: pa.Table) -> dict[str, DateStyle]:
    """The styles in which the date columns of uniform rows were written in their files."""
    return {field.name: DateStyle(**marks.value_of(field, _STYLE)) for field in rows.schema if marks.has(field, _STYLE)}


def with_kinds(schema: Schema, kinds: dict[str, Kind]) -> Schema:
    """The schema with these columns, and no categories yet."""
    texts = [name for name, kind in kinds.items() if kind == "text"]
    dates = [name for name, kind in kinds.items() if kind == "date"]
    return replace(schema, columns=list(kinds), categories=dict.fromkeys(texts, ()), dates=dates)


def _of_inputs(schema: Schema) -> Schema:
    """A schema whose columns are the inputs of this one's transforms."""
    conventions = replace(schema.conventions, dates=schema.input_dates)
    return with_kinds(replace(schema, conventions=conventions), dict(schema.inputs))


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
