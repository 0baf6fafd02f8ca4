"""Turns the cells that stand for a missing value into nulls.

The reader leaves them as they are written, since two models may disagree on which they are.
"""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from framework.data import marks, numbers
from framework.data.columns import is_text
from framework.data.conventions import Conventions
from framework.data.formats import libsvm
from framework.data.header import key_of

_USUAL = pa.array(numbers.MISSING_WORDS)


def nulled(rows: pa.Table, conventions: Conventions, only: Collection[str] | None = None) -> pa.Table:
    """The rows with null for each missing value. A setting that a column is marked with wins over the conventions.

    Each column is marked with the missing values and the decimal mark that apply to it.
    `only` restricts this to some columns, by their `key_of`.
    """
    if libsvm.is_sparse(rows):
        return rows
    literal = set(map(key_of, conventions.literal_columns))
    values_of: dict[tuple[str, ...], list[float]] = {}
    fields, columns = [], []
    for field, column in zip(rows.schema, rows.columns, strict=True):
        if only is None or key_of(field.name) in only:
            if conventions.decimal and not marks.has(field, marks.DECIMAL):
                field = marks.marked(field, {marks.DECIMAL: conventions.decimal})
            is_literal = marks.value_of(field, marks.LITERAL, bool(literal) and key_of(field.name) in literal)
            if marks.has(field, marks.UNTYPED) and not is_literal:
                column = without_usual(column)
            if spellings := tuple(marks.value_of(field, marks.MISSING, conventions.missing)):
                if spellings not in values_of:
                    values_of[spellings] = numbers.values_of(spellings) if conventions.matches_by_value else []
                column = _without(column, field, spellings, values_of[spellings], conventions)
                field = marks.marked(field.with_type(column.type), {marks.MISSING: spellings})
        fields.append(field)
        columns.append(column)
    return pa.Table.from_arrays(columns, schema=pa.schema(fields))


def without_usual(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column of text, with null for `NA`, `null` and their like."""
    return _nulled(texts, pc.is_in(texts, _USUAL))


def spelled_otherwise(field: pa.Field, values: NDArray[np.float32]) -> Iterator[str]:
    """A note if a column still holds a number of `data.missing`, under rules by which only its spelling matches."""
    declared = marks.value_of(field, marks.MISSING, ())
    if not declared:
        return
    left = values[np.isin(values, np.array(numbers.values_of(declared), np.float32))]
    if len(left):
        yield (
            f"The column '{field.name}' has {left[0]:g} in another spelling than data.missing, so under the rules of "
            "format 1 it is a number. If it is missing, add that spelling to data.missing, or train a new model."
        )


def _without(
    column: pa.ChunkedArray,
    field: pa.Field,
    spellings: Sequence[str],
    values: Sequence[float],
    conventions: Conventions,
) -> pa.ChunkedArray:
    """The column with null for each cell that has one of these spellings or numeric values."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_string_view(column.type):
        column = column.cast(pa.large_string())
    if pa.types.is_nested(column.type) or "binary" in str(column.type):
        return column
    texts = pc.utf8_trim_whitespace(column.cast(pa.string()))
    is_missing = pc.is_in(texts, pa.array(spellings))
    if values:
        if is_text(column) and not marks.has(field, marks.UNTYPED):
            texts = conventions.with_points(texts, marks.value_of(field, marks.DECIMAL))
        # Through text, so that a float32 cell equals the number that it prints as.
        is_missing = pc.or_(is_missing, pc.is_in(_numbers_in(_nulled(texts, is_missing)), pa.array(values)))
    return _nulled(column, is_missing)


def _numbers_in(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """The texts as numbers, with null where a text is no number."""
    if (quick := numbers.cast(texts)) is None:
        encoded = pc.dictionary_encode(texts).combine_chunks()
        quick = numbers.parse_digits(encoded.dictionary).take(encoded.indices)
    return pc.add(quick, 0.0)  # -0.0 is 0.0


def _nulled(column: pa.ChunkedArray, is_missing: pa.ChunkedArray) -> pa.ChunkedArray:
    if not pc.any(is_missing).as_py():
        return column
    return pc.if_else(is_missing, pa.scalar(None, column.type), column)
