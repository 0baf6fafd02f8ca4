"""How much each parameter of a study matters, judged from its complete trials."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import fmean

FEWEST_TRIALS = 10
"""With fewer trials than this, chance explains as much as any parameter."""
_MOST_BINS = 8


def explained_share(groups: Sequence[Hashable], values: Sequence[float]) -> float | None:
    """The share of the variance in the values' ranks that their groups explain, less what chance would.

    This is the adjusted R² of a one-way analysis of variance. Ranks keep one diverged trial from deciding it, and
    groups find a best setting in the middle of a range, which a correlation misses. None if the trials cannot tell.
    """
    ranks = _ranks(values)
    by_group = defaultdict(list)
    for group, rank in zip(groups, ranks, strict=True):
        by_group[group].append(rank)
    count = len(ranks)
    if count < FEWEST_TRIALS or len(set(ranks)) == 1 or not 1 < len(by_group) <= count / 2:
        return None
    within = sum(map(_squared_deviations, by_group.values())) / (count - len(by_group))
    overall = _squared_deviations(ranks) / (count - 1)
    return max(0.0, 1 - within / overall)


def binned(settings: Sequence[float]) -> Sequence[Hashable]:
    """The group of each number: itself where there are only a few, or else one of some bins of equal size."""
    bins = min(math.isqrt(len(settings)), _MOST_BINS)
    if len(set(settings)) <= bins:
        return settings
    return [int(rank * bins / len(settings)) for rank in _ranks(settings)]


def _ranks(values: Sequence[float]) -> list[float]:
    """Each value's rank from 0. Equal values share the mean of theirs."""
    ordered = sorted(values)
    return [(bisect_left(ordered, value) + bisect_right(ordered, value) - 1) / 2 for value in values]


def _squared_deviations(values: Sequence[float]) -> float:
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values)
