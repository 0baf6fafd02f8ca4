"""What a label asks for, and its values as class numbers."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from framework.contracts import Problem
from framework.core.errors import ConfigError
from framework.data.columns import as_numbers, as_text, kind_of
from framework.data.numbers import TRUTHS

# Whole numbers are taken for classes only if they count up from 0 or 1 and are no more than this many.
_MOST_NUMBERED_CLASSES = 20
# From here on, a float stands for several whole numbers.
_FIRST_INEXACT = 2**53


def is_present(rows: pa.Table, label: str) -> NDArray[np.bool_]:
    """For each row, whether it has a label."""
    is_number = kind_of(rows, label) == "number"
    return ~np.isnan(as_numbers(rows, label, np.float64)) if is_number else as_text(rows, label)[1] >= 0


def distinct(rows: pa.Table, label: str) -> list[Any]:
    """The label's own values, sorted: text, booleans or numbers."""
    if pa.types.is_boolean(rows[label].type):
        return sorted(value for value in rows[label].unique().to_pylist() if value is not None)
    if kind_of(rows, label) != "number" or (rows[label].type == pa.string() and _is_spelled(as_text(rows, label)[0])):
        return merged(as_text(rows, label)[0])
    values = np.unique(as_numbers(rows, label, np.float64))
    values = values[~np.isnan(values)]
    is_inexact = len(values) and np.abs(values).max() >= _FIRST_INEXACT
    if is_inexact and (whole := _whole_numbers(as_text(rows, label)[0])):
        return whole
    return list((values.astype(np.int64) if (values == values.round()).all() else values).tolist())


def merged(values: Sequence[Any]) -> list[Any]:
    """The values as classes: sorted, distinct and of one type. `Yes` and `yes` are one class, which follows `no`."""
    if all(str(value).lower() in TRUTHS for value in values):
        by_key = {_key(value): value for value in sorted(values, key=str)}
        return [by_key[key] for key in sorted(by_key)]
    kind = next((kind for kind in (str, float) if any(isinstance(value, kind) for value in values)), int)
    return sorted(set(map(kind, values)))


def guess_problem(values: Sequence[Any]) -> Problem:
    """The problem that a label's sorted, distinct values suggest."""
    if isinstance(values[0], float):
        return "regression"
    if len(values) <= 2:
        return "binary"
    if isinstance(values[0], str):
        return "multiclass"
    counts_up = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    return "multiclass" if counts_up and len(values) <= _MOST_NUMBERED_CLASSES else "regression"


def encode(rows: pa.Table, label: str, classes: Sequence[Any]) -> NDArray[np.float32]:
    """Each row's class number, or its value if there are no classes. NaN stands for a row without a label."""
    if not classes:
        return as_numbers(rows, label)
    texts, indices = as_text(rows, label)
    numbers = {_key(value): number for number, value in enumerate(classes)}
    exact = {value: number for number, value in enumerate(classes) if isinstance(value, str)}
    found = [exact.get(text, numbers.get(_key(text))) for text in texts]
    if None in found:
        raise ConfigError(
            f"The label '{label}' has the class '{texts[found.index(None)]}', which the model does not know. "
            f"Its classes are: {', '.join(map(str, classes[:20]))}. Correct those rows, or train anew with them."
        )
    return np.array([*found, np.nan], np.float32)[indices]


def typed(rows: pa.Table, label: str, classes: Sequence[Any]) -> pa.Array:
    """The label of rows that all have one, in one type however it was written: as the classes are, or as floats."""
    if not classes:
        return pa.array(as_numbers(rows, label, np.float64))
    is_mixed = len({type(value) for value in classes}) > 1
    values = pa.array([str(value) if is_mixed else value for value in classes])
    return values.take(encode(rows, label, classes).astype(np.intp))


def is_among(value: object, classes: Sequence[Any]) -> bool:
    """Whether a value is one of the classes, in any spelling."""
    return any(_key(value) == _key(known) for known in classes)


def _whole_numbers(texts: Sequence[str]) -> list[Any]:
    """The texts as exact numbers, sorted, or as text if no column could hold those. Empty if any is something else."""
    try:
        values = sorted(set(map(int, texts)))
    except ValueError:
        return []
    return values if max(map(abs, values)) < 2**63 else list(map(str, values))


def _is_spelled(texts: Sequence[str]) -> bool:
    """Whether text that reads as numbers would lose its spelling that way, like `True` or `007`."""
    return any(text.isalpha() or (text.isdigit() and text != str(int(text))) for text in texts)


def _key(value: object) -> Any:
    """The form in which classes are compared.

    It is the same for 1, 1.0, "1" and "true", since files disagree on how to spell a class.
    """
    text = str(value).strip()
    with suppress(ValueError):
        return int(text)  # exact where a float is not, and equal to the float where that is
    try:
        return float(TRUTHS.get(text.lower(), text))
    except ValueError:
        return text
