"""Deals rows out to the folds of a cross-validation, so that each fold gets its share of every class."""

import heapq

import numpy as np
from numpy.typing import NDArray

from framework.data import split
from framework.data.split import Hashes

Numbers = NDArray[np.intp]


def stratified(count: int, seed: int, rows: Hashes, units: Hashes | None, classes: Numbers | None) -> Numbers:
    """Each row's fold, from 0. The rows of a unit stay together, and their order in the table makes no difference."""
    if classes is None:
        classes = np.zeros(len(rows), np.intp)
    seeds = np.full(len(rows), seed, np.uint64)
    if units is None:
        return _of_rows(count, split.combine([seeds, rows, split.copy_numbers(rows)]), classes)
    return _of_units(count, split.combine([seeds, units]), classes)


def _of_rows(count: int, draws: Hashes, classes: Numbers) -> Numbers:
    """Deal the rows in turn like cards, one class after the other."""
    folds = np.empty(len(draws), np.intp)
    folds[np.lexsort((draws, classes))] = np.arange(len(draws)) % count
    return folds


def _of_units(count: int, draws: Hashes, classes: Numbers) -> Numbers:
    """Place whole units: each in the fold that has the fewest rows of the unit's rarest class.

    Rare classes and large units come first, since the others can still even out what those leave.
    """
    units, owners = np.unique(draws, return_inverse=True)
    by_rarity = np.argsort(np.bincount(classes), kind="stable")
    rarities = np.argsort(by_rarity)[classes]
    rarest = np.full(len(units), len(by_rarity))
    np.minimum.at(rarest, owners, rarities)
    sizes = np.bincount(owners)
    shares = np.bincount(owners[rarities == rarest[owners]])

    folds = np.full(len(units), -1)
    totals = [0] * count
    for rarity in np.unique(rarest):
        placed = folds[owners[rarities == rarity]]
        loads = np.bincount(placed[placed >= 0], minlength=count).tolist()
        emptiest = sorted(zip(loads, totals, range(count), strict=True))
        waiting = np.flatnonzero(rarest == rarity)
        for unit in waiting[np.argsort(-shares[waiting], kind="stable")]:
            load, _, fold = emptiest[0]
            folds[unit] = fold
            totals[fold] += int(sizes[unit])
            heapq.heapreplace(emptiest, (load + int(shares[unit]), totals[fold], fold))
    return folds[owners]
