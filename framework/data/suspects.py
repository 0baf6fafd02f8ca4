"""Finds columns and values that are probably not what the user meant."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framework.data.examples import Part
from framework.data.schema import Schema

_FEWEST_ROWS, _SAMPLE_CELLS = 50, 200_000
_MOST_VALUES = 5000
_WITH_UNIT = re.compile(r"[-+]?[\d.,]+ ?([^\d\s.,]{1,6})")
_IDENTIFIER = re.compile(r"(?i:(.*[\W_])?(id|index|key|no|nr|number|row|uuid))|.*[a-z]I[Dd]|Unnamed: 0")


def warnings_for(schema: Schema, rows: Part, total: int) -> Iterator[str]:
    """`rows` may be a sample of `total` rows."""
    for name, values in {**schema.categories, str(schema.label): [str(value) for value in schema.classes]}.items():
        yield from _odd_values(name, values[:_MOST_VALUES])
    if len(rows) < _FEWEST_ROWS or not schema.columns:
        return
    stride = max(1, len(rows) // max(1000, _SAMPLE_CELLS // len(schema.columns)))
    sample, labels = rows.features[::stride], rows.labels[::stride]
    for (name, column), values in zip(schema.features, sample.T, strict=True):
        present, is_text = ~np.isnan(values), column in schema.categories
        if column in schema.dates or present.sum() < _FEWEST_ROWS:
            continue
        values, truth = values[present], labels[present]
        if len(schema.categories[name]) > 0.95 * total if is_text else _counts_rows(name, values, total):
            yield f"The column '{name}' looks like an identifier. If it is, add it to data.drop."
        elif _mirrors(values, truth, is_text or bool(schema.classes)):
            yield f"The column '{name}' is nearly a copy of the label. If it leaks it, add it to data.drop."


def _odd_values(column: str, values: Sequence[str]) -> Iterator[str]:
    first_by_key: dict[str, str] = {}
    for value in values:
        key = unicodedata.normalize("NFKC", value).casefold().rstrip(".")
        if first_by_key.setdefault(key, value) != value:
            yield f"The column '{column}' has both '{first_by_key[key]}' and '{value}', which count as different."
            break
    if totals := [value for value in values if value.lower().rstrip(":") in ("total", "totals", "grand total")]:
        yield f"The column '{column}' has the value '{totals[0]}'. If that is a row of sums, remove it."
    units = {found[1] if (found := _WITH_UNIT.fullmatch(value)) else None for value in values}
    if len(values) > 10 and len(units) == 1 and None not in units:
        yield f"The column '{column}' is taken as categories, since its numbers have a unit, as in '{values[0]}'."


def _counts_rows(name: str, values: NDArray[Any], rows: int) -> bool:
    if (values != values.round()).any() or len(np.unique(values)) < 0.99 * len(values):
        return False
    return bool(_IDENTIFIER.fullmatch(name)) or bool(np.ptp(values) < 2 * rows)


def _mirrors(values: NDArray[Any], truth: NDArray[Any], may_be_recoded: bool) -> bool:
    if not np.ptp(values) or not np.ptp(truth):
        return False
    if abs(np.corrcoef(values, truth)[0, 1]) > 0.98:
        return True
    kinds, codes = np.unique(values, return_inverse=True)
    if not may_be_recoded or len(kinds) > len(values) / 20:
        return False
    means = np.bincount(codes, truth) / np.bincount(codes)
    return bool(np.var(truth - means[codes]) < 0.04 * np.var(truth))
