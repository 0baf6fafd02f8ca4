"""Reads the columns that say which row is which, whose it is, and when it happened."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from framework.core.errors import ConfigError
from framework.data import categories, split
from framework.data.columns import as_numbers, as_text, kind_of, require
from framework.data.conventions import Conventions
from framework.data.header import spelled_as
from framework.data.times import read_times


def hashes_of(rows: pa.Table, name: str, key: str) -> split.Hashes:
    """A hash of each row's value in a column of ids or entities. `key` is the setting that names the column."""
    rows = spelled_as(rows, [name])
    require(rows, name, key)
    texts, indices = categories.with_whole_numbers_merged(*as_text(rows, name))
    _refuse_empty(indices < 0, name, key)
    return split.of_text(texts, indices)


def times_of(rows: pa.Table, name: str, conventions: Conventions) -> NDArray[np.float64]:
    """The column of `data.time` as numbers that rise with time. Dates become seconds since 1970."""
    rows = spelled_as(rows, [name])
    require(rows, name, "data.time")
    kind = kind_of(rows, name)
    if kind == "text":
        raise ConfigError(
            f"data.time: '{name}' is read as text, which has no order in time. "
            "Name a column of numbers, or of dates such as 2024-09-03."
        )
    times = read_times(rows, name, conventions).moments if kind == "date" else as_numbers(rows, name, np.float64)
    _refuse_empty(np.isnan(times), name, "data.time")
    return times


def _refuse_empty(is_empty: NDArray[np.bool_], name: str, key: str) -> None:
    if is_empty.any():
        raise ConfigError(
            f"{key}: '{name}' is empty in {is_empty.sum():,} of {len(is_empty):,} rows. "
            "Fill it in, or remove those rows."
        )
