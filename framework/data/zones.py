"""Time zones, by name or as a fixed offset. Times are seconds since 1970, and offsets are seconds east of UTC."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from framework.core.errors import ConfigError

Seconds = NDArray[np.float64]

_FIXED = re.compile(r"(?:z|utc|gmt|([-+])(\d\d):?(\d\d)?)$", re.IGNORECASE)


def offset_in(text: str) -> float:
    """The offset with which a time ends, such as `Z` or `-05:00`. NaN if it has none."""
    if not (found := _FIXED.search(text)):
        return np.nan
    sign, hours, minutes = found.groups()
    return (-1 if sign == "-" else 1) * (int(hours or 0) * 3600 + int(minutes or 0) * 60)


def name_of(offset: float) -> str:
    """An offset as text, such as `-05:00` or `UTC`."""
    hours, minutes = divmod(round(abs(offset) / 60), 60)
    return f"{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}" if offset else "UTC"


def offsets_at(moments: Seconds, zone: str) -> Seconds:
    """The zone's offset at each of these moments."""
    if _FIXED.fullmatch(zone):
        return np.full(len(moments), offset_in(zone), np.float64)
    whole = _whole(moments)
    clocks = _converted("local_timestamp", whole.cast(pa.timestamp("s", zone)), None, zone)
    return np.asarray(clocks - whole.to_numpy())


def offsets_of_clocks(clocks: Seconds, zone: str) -> Seconds:
    """The zone's offset when its clocks showed these times. An hour that was repeated is taken as its first pass."""
    if _FIXED.fullmatch(zone):
        return offsets_at(clocks, zone)
    whole = _whole(clocks)
    options = pc.AssumeTimezoneOptions(zone, ambiguous="earliest", nonexistent="latest")
    return np.asarray(whole.to_numpy() - _converted("assume_timezone", whole.cast(pa.timestamp("s")), options, zone))


def _whole(seconds: Seconds) -> pa.Array:
    return pa.array(np.floor(np.nan_to_num(seconds)).astype(np.int64))


def _converted(function: str, times: pa.Array, options: Any, zone: str) -> Seconds:
    """The result of one of Arrow's time zone functions, in seconds. An unknown zone is refused."""
    try:
        return np.asarray(pc.call_function(function, [times], options).cast(pa.int64()).to_numpy(), np.float64)
    except pa.ArrowInvalid as error:
        raise ConfigError(
            f"This machine does not know the time zone '{zone}'. Install its tzdata package, "
            "or train with a name such as data.timezone=Europe/Paris."
        ) from error
