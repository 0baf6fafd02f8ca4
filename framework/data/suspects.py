"""Finds columns and values that are probably not what the user meant."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from framework.data import columns, identifiers
from framework.data.categories import with_whole_numbers_merged
from framework.data.columns import list_setting
from framework.data.schema import Schema

if TYPE_CHECKING:
    from framework.data.examples import Part

_FEWEST_ROWS = 50
_SAMPLE_CELLS = 200_000
_MOST_VALUES = 5000
_FIRST_INEXACT = 2**24
"""From here on, a float32 stands for several whole numbers."""
_TOO_LARGE = "has values that are too large to stay apart in a float32, which keeps 7 digits."
_WITH_UNIT = re.compile(r"[-+]?[\d.,]+ ?([^\d\s.,]{1,6})")
_IDENTIFIER = re.compile(r"(?i:(.*[\W_])?(id|index|key|no|nr|number|row|uuid))|.*[a-z]I[Dd]|Unnamed: 0")


def warnings_for(schema: Schema, rows: "Part", total: int) -> Iterator[str]:
    """Warnings about odd categories, identifiers and copies of the label. `rows` may be a sample of `total` rows."""
    for name, values in {**schema.categories, str(schema.label): [str(value) for value in schema.classes]}.items():
        yield from _odd_values(name, values[:_MOST_VALUES])
    if len(rows) < _FEWEST_ROWS or not schema.columns:
        return
    stride = max(1, len(rows) // max(1000, _SAMPLE_CELLS // len(schema.columns)))
    sample, labels = rows.features[::stride], rows.labels[::stride]
    if not schema.classes and np.array_equal(np.sort(labels), labels) and _counts_rows("", labels, total):
        yield f"The label '{schema.label}' counts the rows, as an index does. Check data.label, or remove the index."
    for (name, column), values in zip(schema.features, sample.T, strict=True):
        present = ~np.isnan(values)
        is_text = column in schema.categories
        if schema.kind_of(column) == "date" or present.sum() < _FEWEST_ROWS:
            continue
        values, truth = values[present], labels[present]
        if is_text:
            is_identifier = identifiers.looks_like_one(len(schema.categories[name]), total)
        else:
            is_identifier = _counts_rows(name, values, total)
        if is_identifier:
            yield f"The column '{name}' looks like an identifier. If it is, set {list_setting('data.drop', [name])}."
        elif _mirrors(values, truth, is_text or bool(schema.classes)):
            yield f"The column '{name}' is nearly a copy of the label. If it leaks it, add it to data.drop."


def lost_in_numbers(rows: pa.Table, name: str, values: NDArray[np.float32]) -> Iterator[str]:
    """Warnings if a column's cells tell more apart than `values`, the numbers that they were read as."""
    column = columns.plain(rows, name)
    fix = list_setting("data.text_columns", [name])
    if columns.is_text(column) and len(padded := column.filter(pc.starts_with(column, "0"))):
        codes = padded.filter(pc.and_(pc.ascii_is_decimal(padded), pc.not_equal(padded, "0")))
        if len(codes):
            yield f"The column '{name}' is read as numbers, so '{codes[0]}' loses its zero. For codes, set {fix}."
    if _are_merged(rows, name, values):
        yield (
            f"The column '{name}' {_TOO_LARGE} "
            f"Save it as dates, subtract a constant, or take it as categories with {fix}."
        )


def lost_in_label(rows: pa.Table, name: str, values: NDArray[np.float32], classes: Sequence[Any]) -> Iterator[str]:
    """Warnings if a label's cells tell more apart than `values`, which are class numbers if there are `classes`."""
    fix = list_setting("data.text_columns", [name])
    if not classes and _are_merged(rows, name, values):
        yield f"The label '{name}' {_TOO_LARGE} Subtract a constant, or take it as classes with {fix}."
    if classes and isinstance(classes[0], float):
        first_by_value: dict[float, str] = {}
        for text in with_whole_numbers_merged(*columns.as_text(rows, name))[0]:
            first = first_by_value.setdefault(float(text), text)
            if first != text:
                yield f"The label '{name}' has '{first}' and '{text}' as one class. If they differ, set {fix}."
                break


def _are_merged(rows: pa.Table, name: str, values: NDArray[np.float32]) -> bool:
    """Whether float32 has turned many of a column's distinct numbers into the same one."""
    if not (np.abs(values) > _FIRST_INEXACT).any():
        return False
    sample = np.arange(0, len(rows), 1 + len(rows) // _MOST_VALUES)
    exact = columns.as_numbers(rows.take(sample), name, np.float64)
    return len(np.unique(values[sample])) < 0.95 * len(np.unique(exact))


def unbalanced_classes(classes: Sequence[Any], train: NDArray[Any], valid: NDArray[Any]) -> Iterator[str]:
    """Warnings for the classes that one side lacks, from each side's count of rows by class."""
    fix = "Add rows of it, or change data.valid, data.valid_fraction or data.seed."
    for counts, side, effect in (
        (valid, "validation", "auc is NaN, and the other metrics say nothing about it"),
        (train, "training", "the model never predicts it"),
    ):
        absent = [f"'{classes[number]}'" for number in np.flatnonzero(counts == 0).tolist()]
        if absent and counts.any():
            names = ", ".join(absent[:8]) + (", ..." if len(absent) > 8 else "")
            yield f"There are no {side} rows of the class {names}, so {effect}. {fix}"


def seen_in_training(train: NDArray[np.uint64], valid: NDArray[np.uint64], key: str = "data.valid") -> Iterator[str]:
    """A warning if many rows of the input that `key` names are also training rows, from the rows' hashes."""
    ordered = np.sort(train)  # many times as quick as `np.unique` and `np.isin`
    if (ordered[1:] == ordered[:-1]).sum() > 0.01 * len(train):  # where rows repeat anyway, any two samples share some
        return
    valid = np.sort(valid)
    shared = int((ordered.take(np.searchsorted(ordered, valid), mode="clip") == valid).sum())
    if shared > 0.1 * len(valid):
        yield f"{key}: {shared:,} of its {len(valid):,} rows are also in data.train, so the metrics look too good."


def known_entities(train: NDArray[np.uint64], other: NDArray[np.uint64], column: str, key: str) -> Iterator[str]:
    """A warning if the input that `key` names shares entities with training, from their hashes."""
    if shared := int(np.isin(other, train).sum()):
        yield (
            f"{key}: {shared:,} of its {len(other):,} rows have a '{column}' that data.train has too, "
            "so the metrics may look too good. Remove those from one of them."
        )


def repeated_ids(ids: NDArray[np.uint64], column: str) -> Iterator[str]:
    """A warning if rows share an id, from the ids' hashes."""
    if repeats := len(ids) - len(np.unique(ids)):
        yield (
            f"data.id: {repeats:,} rows repeat an earlier row's '{column}', and all of them are used. "
            "If the column names an entity with several rows, set data.split_by to it."
        )


def two_spellings(column: str, values: Sequence[str]) -> Iterator[str]:
    """A warning if two of a column's distinct values differ only in case, in width or by a final period."""
    first_by_key: dict[str, str] = {}
    for value in values:
        key = unicodedata.normalize("NFKC", value).casefold().rstrip(".")
        if first_by_key.setdefault(key, value) != value:
            yield f"The column '{column}' has both '{first_by_key[key]}' and '{value}', which count as different."
            break


def _odd_values(column: str, values: Sequence[str]) -> Iterator[str]:
    """Warnings about categories that differ only in case, stand for a row of sums, or are numbers with a unit."""
    yield from two_spellings(column, values)
    if totals := [value for value in values if value.lower().rstrip(":") in ("total", "totals", "grand total")]:
        yield f"The column '{column}' has the value '{totals[0]}'. If that is a row of sums, remove it."
    units = {found[1] if found else None for found in map(_WITH_UNIT.fullmatch, values)}
    if len(values) > 10 and len(units) == 1 and None not in units:
        yield f"The column '{column}' is taken as categories, since its numbers have a unit, as in '{values[0]}'."


def _counts_rows(name: str, values: NDArray[Any], rows: int) -> bool:
    """Whether a column looks like a row number or an identifier: distinct whole numbers, close or named like one."""
    if (values != values.round()).any() or len(np.unique(values)) < 0.99 * len(values):
        return False
    return bool(_IDENTIFIER.fullmatch(name)) or bool(np.ptp(values) < 2 * rows)


def _mirrors(values: NDArray[Any], truth: NDArray[Any], may_be_recoded: bool) -> bool:
    """Whether a column nearly determines the label: by correlation or, if `may_be_recoded`, value by value."""
    if not np.ptp(values) or not np.ptp(truth):
        return False
    if abs(np.corrcoef(values, truth)[0, 1]) > 0.98:
        return True
    kinds, codes = np.unique(values, return_inverse=True)
    if not may_be_recoded or len(kinds) > len(values) / 20:
        return False
    means = np.bincount(codes, truth) / np.bincount(codes)
    return bool(np.var(truth - means[codes]) < 0.04 * np.var(truth))
