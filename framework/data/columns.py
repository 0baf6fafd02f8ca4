"""Reads one column as numbers, dates or text, whatever type its file gave it."""

import json
import unicodedata
from contextlib import suppress
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from framework.data import dates, numbers
from framework.errors import ConfigError, suggest

Kind = Literal["number", "date", "text"]

UNTYPED = b"untyped"
"""Marks a column from a text file, whose text may stand for numbers."""
AS_TEXT, DAY_FIRST = b"as text", b"day first"

_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
# A column that reads as numbers or dates in this share of its rows, but not in all, has a mistake in it.
_MOSTLY = 0.8


def require(rows: pa.Table, name: str, key: str) -> None:
    if name not in rows.column_names:
        raise ConfigError(f"{key}: the data has no column '{name}'. {suggest(name, rows.column_names)}")


def kind_of(rows: pa.Table, name: str) -> Kind:
    column, marks = _plain(rows, name), _marks(rows, name)
    if AS_TEXT in marks:
        return "text"
    if not _is_text(column):
        return "date" if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type) else "number"
    if column.null_count == len(column) or (UNTYPED in marks and _cast(column) is not None):
        return "number"
    texts, indices = _distinct(column)
    counts = np.bincount(indices + 1, minlength=len(texts) + 1)[1:]
    if UNTYPED in marks:
        is_number = numbers.parse(texts).is_valid().to_numpy(zero_copy_only=False)
        if counts[is_number].sum() >= _MOSTLY * counts.sum() or is_number.sum() > 20 * (~is_number).sum():
            return "number"
    start = [dates.looks_like_one(text) for text in texts[:200].to_pylist()]
    return "date" if counts[:200][start].sum() >= _MOSTLY * counts[:200].sum() else "text"


def as_numbers(rows: pa.Table, name: str, kind: type[np.floating[Any]] = np.float32) -> NDArray[Any]:
    """Gaps become NaN, booleans 0 and 1, and times seconds since 1970."""
    column = _plain(rows, name)
    if pa.types.is_temporal(column.type):
        column = _seconds(column)
    elif _is_text(column) and (cast := _cast(column)) is not None:
        column = cast
    elif _is_text(column):
        texts, indices = _distinct(column)
        column = pa.array(_all_read(name, "numbers", texts, numbers.parse(texts).to_numpy(False))[indices])
    with np.errstate(over="ignore"):
        values: NDArray[Any] = column.cast(pa.float64(), safe=False).to_numpy(False).astype(kind)
    if (infinite := np.isinf(values)).any():
        raise ConfigError(
            f"The column '{name}' has {column[int(infinite.argmax())]}, which is infinite or too large. "
            "Empty such cells, or add the column to data.drop."
        )
    return values


def as_times(rows: pa.Table, name: str) -> NDArray[np.float64]:
    """Seconds since 1970."""
    column = _plain(rows, name)
    if not _is_text(column):
        if not pa.types.is_temporal(column.type) and not np.isnan(as_numbers(rows, name)).all():
            raise ConfigError(f"The column '{name}' should hold dates, but has numbers. Save it as dates.")
        return as_numbers(rows, name, np.float64)
    for iso in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            return np.asarray(_seconds(column.cast(iso)).to_numpy())
    texts, indices = _distinct(column)
    day_first = json.loads(_marks(rows, name).get(DAY_FIRST, b"null"))
    return _all_read(name, "dates", texts, dates.parse(texts.to_pylist(), name, day_first))[indices]


def as_text(rows: pa.Table, name: str) -> tuple[list[str], NDArray[np.int32]]:
    """The distinct values as text, and each row's index among them, with -1 for a gap."""
    column = _plain(rows, name)
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    texts, indices = _distinct(column)
    return texts.to_pylist(), indices


def _distinct(column: pa.ChunkedArray) -> tuple[pa.Array, NDArray[np.int32]]:
    """Spaces around a value do not count, and neither does the way in which its accents are encoded."""
    encoded = pc.dictionary_encode(column.cast(pa.large_string())).combine_chunks()
    tidy = pc.utf8_trim_whitespace(encoded.dictionary)
    is_gap = pc.and_(pc.is_in(tidy, pa.array(numbers.GAPS)), pc.not_equal(tidy, encoded.dictionary))
    tidy = pc.if_else(pc.or_(is_gap, pc.equal(tidy, "")), None, tidy)
    if not pc.all(pc.string_is_ascii(tidy), min_count=0).as_py():
        tidy = pa.array([text and unicodedata.normalize("NFC", text) for text in tidy.to_pylist()], pa.large_string())
    merged = pc.dictionary_encode(tidy)
    return merged.dictionary, merged.indices.take(encoded.indices).fill_null(-1).to_numpy()


def _all_read(name: str, what: str, texts: pa.Array, values: NDArray[np.float64]) -> NDArray[np.float64]:
    """The values, and NaN at index -1 for the gaps."""
    if np.isnan(values).any():
        stray = texts[int(np.isnan(values).argmax())].as_py()[:60]
        raise ConfigError(
            f"The column '{name}' holds {what}, but also '{stray}'. Correct that cell, or call it a gap with "
            f"data.missing=[{stray}], or train on the column as categories with data.text_columns=[{name}]."
        )
    return np.append(values, np.nan)


def _marks(rows: pa.Table, name: str) -> dict[bytes, bytes]:
    return rows.schema.field(name).metadata or {}


def _plain(rows: pa.Table, name: str) -> pa.ChunkedArray:
    column = rows[name]
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_nested(column.type) or "binary" in str(column.type):
        raise ConfigError(f"The column '{name}' holds {column.type}, not numbers or text. Add it to data.drop.")
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


def _is_text(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def _cast(texts: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """The quick way, for plainly written numbers."""
    with suppress(pa.ArrowInvalid):
        texts[:64].cast(pa.float64())  # Arrow goes through a whole chunk before it reports a failure
        return texts.cast(pa.float64())
    return None


def _seconds(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("s"))
    ticks = column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64())
    return pc.divide(ticks.cast(pa.float64(), safe=False), _PER_SECOND[column.type.unit])
