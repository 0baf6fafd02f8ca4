"""Tells a batch that repeats another from one that shares rows with it by chance.

Take the rows that occur exactly twice in two batches together. If the batches are separate draws, the two copies fall
on either side as a coin does. If one repeats the other, there is a copy on each side. A table with few distinct rows
has no such rows, and so raises no alarm.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framework.data.split import Hashes

_SURPRISE = 14  # chance gets this far less than once in a million times
_FEWEST_ROWS = 10
_CONTAINED_SHARE = 0.9
_FEWEST_DISTINCT = 100


class Overlaps:
    """The rows that batches share. A batch is known by its position in the list that this is given.

    One sorted table holds all batches' rows, so that a batch meets only those that it shares rows with.
    """

    def __init__(self, batches: Sequence[Hashes]) -> None:
        self._tallies = [np.unique(batch, return_counts=True) for batch in batches]
        self._sizes = np.array([len(batch) for batch in batches])
        self._doubles = np.array([(counts == 2).sum() for _, counts in self._tallies])
        rows, counts = (np.concatenate(each) for each in zip(*self._tallies, strict=True))
        owners = np.repeat(np.arange(len(batches)), [len(distinct) for distinct, _ in self._tallies])
        order = np.argsort(rows)
        self._rows, self._counts, self._owners = rows[order], counts[order], owners[order]

    def sharing(self, number: int) -> list[int]:
        """The batches before this one that have any of its rows."""
        return [int(owner) for owner in np.unique(self._shared(number)[0])]

    def identified_in(self, number: int) -> list[int]:
        """Of the batches that share rows with this one, those where features seem to identify a row: none repeats."""
        return [
            other
            for other in self.sharing(number)
            if self._sizes[other] >= _FEWEST_DISTINCT
            and all(len(self._tallies[each][0]) == self._sizes[each] for each in (other, number))
        ]

    def repeated_by(self, number: int) -> list[int]:
        """The batches before this one that share more rows with it than chance explains."""
        owners, ours, theirs = self._shared(number)
        others, owners = np.unique(owners, return_inverse=True)
        sizes = self._sizes[others]
        apart = np.bincount(owners, (ours == 1) & (theirs == 1), len(others))
        together = self._doubles[number] + self._doubles[others]
        together = (
            together - np.bincount(owners, ours == 2, len(others)) - np.bincount(owners, theirs == 2, len(others))
        )
        share = sizes / (sizes + self._sizes[number])
        is_contained = apart >= _CONTAINED_SHARE * sizes
        is_repeated = _surprise(apart, together, 2 * share * (1 - share)) > _SURPRISE
        is_repeated |= is_contained & (sizes >= _FEWEST_ROWS)
        # A few rows prove nothing alone, but a file that repeats one batch may well repeat what was added to it.
        return [int(other) for other in others[is_repeated | (is_contained & is_repeated.any())]]

    def _shared(self, number: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """For each distinct row that an earlier batch has too: that batch, and the copies here and there."""
        rows, counts = self._tallies[number]
        starts = np.searchsorted(self._rows, rows, "left")
        lengths = np.searchsorted(self._rows, rows, "right") - starts
        positions = np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
        is_earlier = self._owners[positions] < number
        positions = positions[is_earlier]
        return self._owners[positions], np.repeat(counts, lengths)[is_earlier], self._counts[positions]


def _surprise(hits: NDArray[Any], misses: NDArray[Any], chance: NDArray[Any]) -> NDArray[Any]:
    """Chernoff's bound on so many hits, as minus its logarithm."""
    trials = np.maximum(hits + misses, 1)
    bound = hits * np.log(np.maximum(hits, 1) / (trials * chance))
    bound += misses * np.log(np.maximum(misses, 1) / (trials * (1 - chance)))
    return np.where(hits > trials * chance, bound, 0)
