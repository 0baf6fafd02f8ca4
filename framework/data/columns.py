"""Reads one column as numbers or as text, whatever type its file gave it."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from framework.errors import ConfigError, suggest

UNTYPED = {b"untyped": b"1"}
"""Marks a column from a text file, whose text may stand for numbers."""

_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def require(rows: pa.Table, name: str, key: str) -> None:
    if name not in rows.column_names:
        raise ConfigError(f"{key}: the data has no column '{name}'. {suggest(name, rows.column_names)}")


def holds_text(rows: pa.Table, name: str) -> bool:
    """Whether the column's values are names and not quantities."""
    column = _plain(rows, name)
    if not _is_text(column):
        return False
    return rows.schema.field(name).metadata != UNTYPED or _parsed(column) is None


def as_numbers(rows: pa.Table, name: str, kind: type[np.floating[Any]] = np.float32) -> NDArray[Any]:
    """Gaps become NaN, booleans 0 and 1, and times seconds since 1970."""
    column = _plain(rows, name)
    if _is_text(column):
        if (parsed := _parsed(column)) is None:
            stray = next((text for text in pc.unique(column) if _parsed(pa.array([text])) is None), "true or false")
            raise ConfigError(
                f"The column '{name}' should hold numbers, but has '{stray}'. Correct or empty that cell."
            )
        column = parsed
    elif pa.types.is_temporal(column.type):
        column = _seconds(column)
    with np.errstate(over="ignore"):
        values: NDArray[Any] = column.cast(pa.float64(), safe=False).to_numpy().astype(kind)
    if (infinite := np.isinf(values)).any():
        raise ConfigError(
            f"The column '{name}' has {column[int(infinite.argmax())]}, which is infinite or too large. "
            "Empty such cells, or add the column to data.drop."
        )
    return values


def as_text(rows: pa.Table, name: str) -> tuple[list[str], NDArray[np.int32]]:
    """The distinct values as text, and each row's index among them, with -1 for a gap."""
    column = _plain(rows, name)
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    encoded = pc.dictionary_encode(column.cast(pa.large_string())).combine_chunks()
    return encoded.dictionary.to_pylist(), encoded.indices.fill_null(-1).to_numpy()


def _plain(rows: pa.Table, name: str) -> pa.ChunkedArray:
    column = rows[name]
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_nested(column.type) or "binary" in str(column.type):
        raise ConfigError(f"The column '{name}' holds {column.type}, not numbers or text. Add it to data.drop.")
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


def _is_text(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def _parsed(text: pa.ChunkedArray) -> pa.ChunkedArray | None:
    trimmed = pc.utf8_trim_whitespace(text)
    for kind in (pa.float64(), pa.bool_()):
        try:
            return trimmed.cast(kind)
        except pa.ArrowInvalid:
            continue
    return None


def _seconds(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("s"))
    ticks = column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64())
    return pc.divide(ticks.cast(pa.float64(), safe=False), _PER_SECOND[column.type.unit])
