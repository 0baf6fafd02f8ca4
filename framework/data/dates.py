"""Dates in their common spellings, and the features that they become."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import numpy as np
from dateutil import parser
from numpy.typing import NDArray

from framework.errors import ConfigError

PARTS = ("", " month", " day", " weekday", " hour")
"""The endings of a date column's features. The first is the moment itself."""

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


def looks_like_one(text: str) -> bool:
    found = _SPELLING.fullmatch(text)
    return bool(found and not all(np.isnan(_seconds(found["date"], first)) for first in (True, False)))


def parse(texts: Sequence[str], column: str, day_first: bool | None) -> NDArray[np.float64]:
    """Seconds since 1970, in UTC where a zone is given. NaN where a text is no date."""
    found = [_SPELLING.fullmatch(text) for text in texts]
    numeric = [match for match in found if match and match["first"]]
    day_first = _is_day_first(numeric, column) if day_first is None else day_first

    def seconds(match: re.Match[str] | None) -> float:
        if not match or (match["first"] and int(match["second" if day_first else "first"]) > 12):
            return np.nan
        # Dates and times of day each have few distinct values, where their combinations have many.
        clock = _seconds(match["time"] + match["rest"].upper(), False) if match["time"] else 0
        return _seconds(match["date"], day_first and bool(match["first"])) + clock + float(match["fraction"] or 0)

    return np.array([seconds(match) for match in found], np.float64)


def features(seconds: NDArray[np.float64]) -> list[NDArray[np.float32]]:
    days: NDArray[Any] = np.nan_to_num(seconds // 86400).astype(np.int64).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    parts = [months.astype(int) % 12 + 1, (days - months).astype(int) + 1, (days.astype(int) + 3) % 7]
    return [
        np.where(np.isnan(seconds), np.nan, part).astype(np.float32)
        for part in (seconds, *parts, seconds % 86400 / 3600)
    ]


@lru_cache(2**17)
def _seconds(text: str, day_first: bool) -> float:
    with suppress(ValueError, OverflowError):
        return (parser.parse(text, dayfirst=day_first, default=_EPOCH) - _EPOCH).total_seconds()
    return np.nan


def _is_day_first(dates: Sequence[re.Match[str]], column: str) -> bool:
    day_leads, month_leads = (any(int(date[place]) > 12 for date in dates) for place in ("first", "second"))
    if day_leads != month_leads:
        return day_leads
    if doubtful := [date for date in dates if int(date["first"]) != int(date["second"]) and date["sign"] != "."]:
        raise ConfigError(
            f"In the column '{column}', '{doubtful[0][0]}' may have the day or the month first. "
            "Set data.day_first=true or data.day_first=false."
        )
    return True
