"""Converts a data frame, a dict of columns or a list of dicts to an Arrow table or a Parquet file.

Errors name the rows by `key`.
"""

import logging
import sys
from collections.abc import Collection, Mapping, Set
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from framework.core.errors import ConfigError
from framework.data.views import without_views

log = logging.getLogger(__name__)

_UNCONVERTIBLE = (pa.ArrowException, TypeError, ValueError, OverflowError)


def as_table(rows: Any, key: str) -> pa.Table:
    """The rows as an Arrow table. Each named level of a pandas index becomes a column, unless it is a mere range."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(rows, pandas.DataFrame):
        if rows.columns.has_duplicates:
            raise ConfigError(f"{key}: two columns are named '{rows.columns[rows.columns.duplicated()][0]}'. Drop one.")
        if isinstance(rows.index, pandas.RangeIndex):  # a model that takes features by position would count it
            rows = rows.rename_axis(None)
    return without_views(_as_table(rows, key, declared=None))


def save(rows: Any, path: Path, key: str, declared: Collection[str]) -> None:
    """Write the rows as a Parquet file, so that they are trained on exactly as such a file is.

    `declared` are the columns that the settings name. A level of a pandas index is kept only if it is among them.
    """
    table = without_views(_as_table(rows, key, declared))
    if not (table.num_rows and table.num_columns):
        lacking = "columns" if table.num_rows else "rows"
        raise ConfigError(f"{key}: the frame has no {lacking}. Check the code that makes it.")
    try:
        parquet.write_table(table, path)
    except pa.ArrowException:
        _check_each_column(table, key)
        raise


def _as_table(rows: Any, key: str, declared: Collection[str] | None) -> pa.Table:
    pandas = sys.modules.get("pandas")  # it is optional, and whoever has such a frame has imported it
    if pandas and isinstance(rows, pandas.DataFrame):
        return _from_pandas(rows, key, declared)
    if isinstance(rows, list) and all(isinstance(row, Mapping) for row in rows):
        names = dict.fromkeys(name for row in rows for name in row)  # each row may leave out other columns
        rows = {name: [row.get(name) for row in rows] for name in names}
    try:
        if isinstance(rows, Mapping):
            columns = [_column(values, name, key) for name, values in rows.items()]
            return pa.table(columns, names=[str(name) for name in rows])
        if hasattr(rows, "__arrow_c_stream__") or hasattr(rows, "__arrow_c_array__"):
            return pa.table(rows)
    except _UNCONVERTIBLE as error:
        raise ConfigError(f"{key}: this {type(rows).__name__} is not a table: {_reason(error)}.") from error
    fix = "Call its collect() first." if hasattr(rows, "collect") else "Give one table with named columns."
    raise ConfigError(
        f"{key}: expected a data frame, an Arrow table, a path or a URL, and got {type(rows).__name__}. {fix}"
    )


def _from_pandas(frame: Any, key: str, declared: Collection[str] | None) -> pa.Table:
    # These are the names that Arrow gives, and so the ones in a Parquet file of the frame.
    names = [str(tuple(map(str, name))) if isinstance(name, tuple) else str(name) for name in frame.columns]
    columns = [_column(values, name, key) for name, values in frame.items()]
    for level, name in enumerate(frame.index.names):
        if name is None or str(name) in names:
            continue
        if declared is None or str(name) in declared:
            names.append(str(name))
            columns.append(_column(frame.index.get_level_values(level), name, key))
        else:
            log.warning("%s: the index '%s' is left out. To learn from it, call reset_index() first.", key, name)
    return pa.table(columns, names=names)


def _column(values: Any, name: object, key: str) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str | bytes | Mapping | Set):  # Arrow would take its letters or its keys for the cells
        raise ConfigError(f"{key}: the column '{name}' is a {type(values).__name__}. Give a list of its values.")
    try:
        return pa.array(values, from_pandas=True)
    except _UNCONVERTIBLE as error:
        raise _unusable(name, key, error) from error


def _check_each_column(table: pa.Table, key: str) -> None:
    """Raise ConfigError for the first column that Parquet cannot hold. Arrow's own error does not say which it is."""
    for number, name in enumerate(table.column_names):
        try:
            parquet.write_table(table.select([number]), pa.MockOutputStream())
        except pa.ArrowException as error:
            raise _unusable(name, key, error) from error


def _unusable(name: object, key: str, error: Exception) -> ConfigError:
    return ConfigError(
        f"{key}: the column '{name}' has values of mixed types, or of a type that a table cannot hold "
        f"({_reason(error)}). Convert it to text or to numbers, or leave it out of the frame."
    )


def _reason(error: Exception) -> str:
    return str(error)[:200].rstrip(".")
