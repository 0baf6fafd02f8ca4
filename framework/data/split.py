"""Hashes of rows, and the split into training and validation rows."""

from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framework.contracts.settings import DataSettings
from framework.core.errors import ConfigError

Hashes = NDArray[np.uint64]


def of_numbers(values: NDArray[np.float32]) -> Hashes:
    """One hash for each number. Equal numbers get the same one, and so do all missing values."""
    # Adding zero turns -0.0 into 0.0. NaN has many bit patterns, and infinity never occurs in data.
    canonical: NDArray[np.float32] = np.where(np.isnan(values), np.float32("inf"), values + np.float32(0))
    return canonical.view(np.uint32).astype(np.uint64)


def of_text(texts: Sequence[str], indices: NDArray[np.int32]) -> Hashes:
    """One hash for each row of a text column.

    It comes from the text itself, never from a code, which depends on the other rows.
    """
    hashes = [int.from_bytes(blake2b(text.encode(), digest_size=8).digest()) for text in texts]
    return np.array([*hashes, 0], np.uint64)[indices]


def of_sparse(matrix: Any) -> Hashes:
    """One hash for each row of a CSR matrix."""
    cells = combine([matrix.indices.astype(np.uint64), of_numbers(matrix.data)])
    totals: Hashes = np.concatenate([np.zeros(1, np.uint64), np.cumsum(cells)])[matrix.indptr]
    return totals[1:] - totals[:-1]


def combine(columns: Iterable[Hashes]) -> Hashes:
    """One hash for each row, from its columns' hashes. Stored runs depend on these values, so they can never change."""
    hashes: Any = np.uint64(0x9E3779B97F4A7C15)
    for column in columns:
        hashes = hashes ^ column
        hashes *= np.uint64(0xBF58476D1CE4E5B9)
        hashes ^= hashes >> np.uint64(31)
    hashes *= np.uint64(0x94D049BB133111EB)
    return np.asarray(hashes ^ (hashes >> np.uint64(29)))


def identity(data: DataSettings) -> dict[str, Any]:
    """The settings of the split, for the run's identity. Empty if the input is not split."""
    if data.valid or not data.valid_fraction:
        return {}
    return {"data.valid_fraction": data.valid_fraction, "data.split": data.split, "data.seed": data.seed}


def held_rows(data: DataSettings, rows: Hashes, groups: Hashes | None) -> NDArray[np.bool_]:
    """Which rows are held out, as in `validation_rows`, except that a split with an empty side is refused."""
    held = validation_rows(data, rows, groups)
    check_sides(data, int((~held).sum()), int(held.sum()))
    return held


def check_sides(data: DataSettings, training: int, validation: int) -> None:
    """Refuse a split that leaves no training rows or no validation rows."""
    if identity(data) and not (training and validation):
        raise ConfigError(
            f"data.valid_fraction={data.valid_fraction} leaves no {'validation' if training else 'training'} rows "
            f"out of {training + validation}{kept_together(data)}. "
            "Change it (0 turns validation off), or set data.valid."
        )


def kept_together(data: DataSettings) -> str:
    """For an error about an empty side: a clause that names the columns by which rows stay together, if any do."""
    columns = filter(None, [data.split_by or data.group, data.time if data.split == "time" else None])
    names = " or ".join(f"'{name}'" for name in columns)
    return f", since rows with one value of {names} stay together" if names else ""


def validation_rows(settings: DataSettings, rows: Hashes, groups: Hashes | None) -> NDArray[np.bool_]:
    """Which rows are held out. A group's rows stay together."""
    if not identity(settings):
        return np.zeros(len(rows), bool)
    if settings.split == "last":
        held = np.arange(len(rows)) >= len(rows) - round(len(rows) * settings.valid_fraction)
        return held if groups is None else np.isin(groups, groups[held])
    units = [rows, copy_numbers(rows)] if groups is None else [groups]
    draws = combine([np.full(len(rows), settings.seed, np.uint64), *units])
    return draws < np.uint64(int(settings.valid_fraction * 2**64))


def copy_numbers(hashes: Hashes) -> Hashes:
    """How many equal rows come before each one. Without it, a table of few distinct rows would split by kind."""
    numbers = np.zeros(len(hashes), np.uint64)
    ordered = np.sort(hashes)
    if (repeats := ordered[1:] == ordered[:-1]).any():
        positions = np.arange(len(hashes))
        firsts = np.maximum.accumulate(np.where(np.concatenate([[False], repeats]), 0, positions))
        numbers[np.argsort(hashes, kind="stable")] = positions - firsts
    return numbers
