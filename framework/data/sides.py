"""Divides a table's rows into training and validation rows: by row, by entity, by time, or into folds."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framework.contracts.settings import DataSettings
from framework.core.errors import ConfigError
from framework.data import folds, split
from framework.data.split import Hashes

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Keys:
    """All that decides a row's side. Each array has one value for each row."""

    rows: Hashes
    """A hash of the row's features."""
    units: Hashes | None = None
    """A hash of its entity, or else of its ranking group. The rows of one unit stay together."""
    times: NDArray[np.float64] | None = None
    classes: NDArray[np.intp] | None = None

    @classmethod
    def joined(cls, parts: Sequence["Keys"]) -> "Keys":
        """The keys of several parts of one table, one after the other."""
        columns = ([getattr(part, field.name) for part in parts] for field in fields(cls))
        joined: list[Any] = [None if arrays[0] is None else np.concatenate(arrays) for arrays in columns]
        return cls(*joined)


@dataclass(frozen=True)
class Sides:
    """Which rows are for training, and which for validation. A fold by time uses the later rows for neither."""

    train: Mask
    valid: Mask


def is_split(data: DataSettings) -> bool:
    """Whether the validation rows are taken from `data.train`."""
    return bool(data.folds or split.identity(data))


def is_row_by_row(data: DataSettings) -> bool:
    """Whether a row's side can be told without looking at the other rows."""
    return not is_split(data) or (data.split == "hash" and not data.folds)


def identity(data: DataSettings) -> dict[str, Any]:
    """The settings of the split, for the run's identity."""
    values = split.identity(data)
    if data.folds:
        values = {"data.folds": data.folds, "data.fold": data.fold, "data.split": data.split, "data.seed": data.seed}
    if data.split_by:
        values["data.split_by"] = data.split_by
    if data.split == "time":
        values["data.time"] = data.time
    return values


def sides_of(data: DataSettings, keys: Keys) -> Sides:
    """Split the rows. One side may be empty, which `split.check_sides` refuses, but a fold never is."""
    if data.folds and data.fold:
        return _fold(data, data.folds, data.fold, keys)
    if is_split(data) and (data.split == "time" or (data.split == "last" and data.split_by)):
        times = _times_of_units(keys)
        held = _periods(times, [len(times) - round(len(times) * data.valid_fraction)]) == 1
    else:
        held = split.validation_rows(data, keys.rows, keys.units)
    return Sides(~held, held)


def trained_until(keys: Keys, chosen: Sides) -> float | None:
    """Under a split by time, the time of the latest training row."""
    return None if keys.times is None else float(keys.times[chosen.train].max())


def _fold(data: DataSettings, count: int, fold: int, keys: Keys) -> Sides:
    """One fold's sides. If any fold would be empty, all are refused, so that none is trained in vain."""
    if data.split == "hash":
        numbers = folds.stratified(count, data.seed, keys.rows, keys.units, keys.classes) + 1
        _check_parts(data, numbers, count)
        return Sides(numbers != fold, numbers == fold)
    # Each fold learns from the past alone, so the first period is never held out.
    times = _times_of_units(keys)
    size = len(times) // (count + 1)
    numbers = _periods(times, [len(times) - size * later for later in range(count, 0, -1)])
    _check_parts(data, numbers, count + 1)
    return Sides(numbers < fold, numbers == fold)


def _check_parts(data: DataSettings, numbers: NDArray[np.intp], needed: int) -> None:
    if np.count_nonzero(np.bincount(numbers)) < needed:
        reason = split.kept_together(data)
        raise ConfigError(f"{len(numbers):,} rows do not fill {data.folds} folds{reason}. Ask for fewer folds.")


def _times_of_units(keys: Keys) -> NDArray[np.float64]:
    """Each row's time, or else its position. All rows of a unit count as late as its last one."""
    times = np.arange(len(keys.rows), dtype=np.float64) if keys.times is None else keys.times
    if keys.units is None:
        return times
    units, owners = np.unique(keys.units, return_inverse=True)
    latest = np.full(len(units), -np.inf)
    np.maximum.at(latest, owners, times)
    return latest[owners]


def _periods(times: NDArray[np.float64], cuts: Sequence[int]) -> NDArray[np.intp]:
    """Each row's period, from 0, when the rows are put in order of time and cut before these positions.

    Rows of one time stay together, so a cut moves to the nearest position at which the time changes.
    """
    ordered = np.sort(times)
    changes = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    if not len(changes):
        return np.zeros(len(times), np.intp)
    starts = [ordered[changes[np.abs(changes - cut).argmin()]] for cut in cuts]
    return np.searchsorted(starts, times, side="right")
