"""Time zones as tables. Times are seconds since 1970, and offsets are seconds east of UTC."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Seconds = NDArray[np.float64]
Zone = Sequence[Sequence[float]]
"""The moments at which the offset changes, and the offsets, of which there is one more."""


def offset_in(ending: str) -> float:
    """The offset in what follows a time, such as `Z` or `-05:00`. NaN if there is none."""
    if found := re.search(r"([-+])(\d\d):?(\d\d)?$", ending):
        return int(found[1] + "60") * (60 * int(found[2]) + int(found[3] or 0))
    return 0.0 if ending.lower().endswith(("z", "utc", "gmt")) else np.nan


def offsets_at(moments: Seconds, zone: Zone) -> Seconds:
    """The zone's offset at each of these moments."""
    changes, offsets = map(np.array, zone)
    return np.asarray(offsets[changes.searchsorted(moments, "right")])


def offsets_of_clocks(clocks: Seconds, zone: Zone) -> Seconds:
    """The zone's offset when its clocks showed these times.

    An hour that was repeated is taken as its first pass, and one that was skipped as the moment of the change.
    """
    changes, offsets = map(np.array, zone)
    whole = np.floor(clocks)
    period = (changes + offsets[:-1]).searchsorted(whole, "right")
    starts = np.append(-np.inf, changes)
    return np.asarray(whole - np.maximum(whole - offsets[period], starts[period]))
