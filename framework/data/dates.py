"""Dates in their common spellings, and the features that they become."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import numpy as np
from dateutil import parser
from numpy.typing import NDArray

from framework.core.errors import ConfigError
from framework.data import zones

PARTS = ("", " month", " day", " weekday", " hour")
"""The suffixes of a date column's feature names. The first is the moment itself."""

_NUMERIC = r"(?P<first>\d\d?)(?P<sign>[-/.]) ?(?P<second>\d\d?)(?P=sign) ?(\d{4}|\d\d)"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(st|nd|rd|th|\.)?"
_SPELLING = re.compile(
    r"([a-z]{3,9},? )??"
    rf"(?P<date>\d{{4}}[-/.]\d\d?[-/.]\d\d?|{_NUMERIC}|({_DAY}[- /]{_MONTH}|{_MONTH} {_DAY}),?[- /]\d{{2,4}})"
    r"(,?[T ]+(?P<time>\d\d?:\d\d(:\d\d)?)(?P<fraction>\.\d+)?(?P<rest> ?([ap]m)? ?(z|utc|gmt|[-+]\d\d(:?\d\d)?)?))?",
    re.IGNORECASE,
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class DateStyle:
    """How one date column was written in training."""

    day_first: bool | None = None
    """Whether the day came before the month. None if none of its dates showed an order."""
    zone: str | None = None
    """The zone whose clock gives the hour and the weekday. Without one, each time's own clock does."""
    offsets: Sequence[str] = ()
    """The offsets from UTC that its times had, where these were several and no zone was named."""


@dataclass(frozen=True)
class Written:
    """Dates as a file gives them."""

    moments: zones.Seconds
    """Seconds since 1970, as if in UTC where no zone is given."""
    offsets: zones.Seconds
    """Each time's offset from UTC, or NaN where it has none."""
    day_first: bool | None
    zone: str | None = None
    """The zone in the column's type."""
    order_is_assumed: bool = False
    """Whether the day is taken to come first only because the dates have dots."""


def looks_like_one(text: str) -> bool:
    """Whether a text is a date in a known spelling, in either order of day and month."""
    found = _SPELLING.fullmatch(text)
    return bool(found and not all(np.isnan(_seconds(found["date"], first)) for first in (True, False)))


def parse(texts: Sequence[str], column: str, day_first: bool | None) -> Written:
    """Read texts as dates. The moment is NaN where a text is no date.

    Without `day_first` the texts must show the order of day and month. `column` names them in the error if not.
    """
    found = [_SPELLING.fullmatch(text) for text in texts]
    numeric = [match for match in found if match and match["first"]]
    order_is_assumed = day_first is None and _fit_either_order(numeric)
    day_first = _is_day_first(numeric, column) if day_first is None else day_first

    def seconds(match: re.Match[str] | None) -> float:
        if not match or (match["first"] and int(match["second" if day_first else "first"]) > 12):
            return np.nan
        # Dates and times of day each have few distinct values, where their combinations have many.
        clock = _seconds(match["time"] + match["rest"].upper(), False) if match["time"] else 0
        return _seconds(match["date"], bool(day_first and match["first"])) + clock + float(match["fraction"] or 0)

    offset_in = lru_cache(zones.offset_in)
    offsets = [offset_in(match["rest"] or "") if match else np.nan for match in found]
    moments = np.array([seconds(match) for match in found], np.float64)
    return Written(moments, np.array(offsets, np.float64), day_first, order_is_assumed=order_is_assumed)


def in_other_order(texts: Sequence[str], parsed: Written) -> str | None:
    """The first text that could not be read, if it is a date with day and month the other way round."""
    unread = np.flatnonzero(np.isnan(parsed.moments))
    return texts[unread[0]] if len(unread) and looks_like_one(texts[unread[0]]) else None


def features(moments: zones.Seconds, clocks: zones.Seconds) -> list[NDArray[np.float32]]:
    """The features that `PARTS` names. `clocks` are the same moments as their own zone's clock shows them."""
    days: NDArray[Any] = np.nan_to_num(clocks // 86400).astype(np.int64).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    parts = [months.astype(int) % 12 + 1, (days - months).astype(int) + 1, (days.astype(int) + 3) % 7]
    return [
        np.where(np.isnan(moments), np.nan, part).astype(np.float32)
        for part in (moments, *parts, clocks % 86400 / 3600)
    ]


@lru_cache(2**17)
def _seconds(text: str, day_first: bool) -> float:
    """A date or a time of day as seconds since 1970, or NaN if it is invalid."""
    with suppress(ValueError, OverflowError):
        return (parser.parse(text, dayfirst=day_first, default=_EPOCH) - _EPOCH).total_seconds()
    return np.nan


def _fit_either_order(dates: Sequence[re.Match[str]]) -> bool:
    """Whether all the dates are valid in both orders of day and month, and some would then be another day."""
    pairs = {(int(date["first"]), int(date["second"])) for date in dates}
    return all(max(pair) <= 12 for pair in pairs) and any(first != second for first, second in pairs)


def _is_day_first(dates: Sequence[re.Match[str]], column: str) -> bool | None:
    """Whether the day comes before the month, or None if the order makes no difference.

    Dates with dots have the day first, unless one shows otherwise.
    """
    day_leads, month_leads = (any(int(date[part]) > 12 for date in dates) for part in ("first", "second"))
    if day_leads != month_leads:
        return day_leads
    doubtful = [date for date in dates if int(date["first"]) != int(date["second"]) and date["sign"] != "."]
    if doubtful:
        raise ConfigError(
            f"In the column '{column}', '{doubtful[0][0]}' may have the day or the month first. "
            "Set data.day_first=true or data.day_first=false."
        )
    return True if day_leads or any(date["sign"] == "." for date in dates) else None
