"""Reads one column as dates and times, each with the clock of its zone."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from framework.core.errors import ConfigError
from framework.data import columns, dates, marks, zones
from framework.data.conventions import Conventions
from framework.data.dates import DateStyle, Written


@dataclass(frozen=True)
class Times:
    """The values of a date column, as moments and the offsets of their clocks."""

    moments: zones.Seconds
    """Seconds since 1970, with NaN for a missing value."""
    offsets: zones.Seconds
    """What to add to each moment to get the time on the column's own clock."""
    style: DateStyle
    """The style that was used: the stored one, or else the one that the column shows."""
    foreign_zone: str | None = None
    """A zone in the column that training did not have, where the model has no one zone to convert it to."""
    order_is_assumed: bool = False
    """Whether the day is taken to come first only because the dates have dots."""

    def features(self) -> list[NDArray[np.float32]]:
        return dates.features(self.moments, self.moments + self.offsets)


def read_times(rows: pa.Table, name: str, conventions: Conventions) -> Times:
    """Read a date column.

    A setting that the column is marked with wins over the conventions, and those win over the column's look.
    """
    field = rows.schema.field(name)
    stored = conventions.dates.get(name)
    orders = (marks.value_of(field, marks.DAY_FIRST), conventions.day_first, stored.day_first if stored else None)
    written = _as_written(rows, name, next((order for order in orders if order is not None), None))
    if conventions.matches_by_value:
        written = _without_missing(written, marks.value_of(field, marks.MISSING, ()))
    seen = [zones.name_of(offset) for offset in np.unique(written.offsets[~np.isnan(written.offsets)])]
    style = stored or _style_shown(conventions.timezone or written.zone, seen)
    style = replace(style, day_first=written.day_first)

    moments = written.moments
    offsets = np.nan_to_num(written.offsets)
    is_naive = np.isnan(written.offsets) & ~np.isnan(moments)
    zone = marks.value_of(field, marks.TIMEZONE) or conventions.timezone or style.zone
    if zone and is_naive.any():
        offsets = np.where(is_naive, zones.offsets_of_clocks(moments, zone), offsets)
        moments = np.where(is_naive, moments - offsets, moments)
    if style.zone:
        offsets = np.where(np.isnan(moments), 0, zones.offsets_at(moments, style.zone))
        foreign = None
    else:
        foreign = next((zone for zone in seen if zone not in (style.offsets or ["UTC"])), None)
    return Times(moments, offsets, style, foreign, written.order_is_assumed)


def _without_missing(written: Written, spellings: Sequence[str]) -> Written:
    """The dates, with NaN for those in `data.missing`.

    A date there, such as 1900-01-01, matches by value: in any spelling, and as a timestamp.
    """
    is_missing = np.zeros(len(written.moments), bool)
    for text in filter(dates.looks_like_one, spellings):
        with suppress(ConfigError):  # with no known order of day and month, it matches by its spelling alone
            date = dates.parse([text], "", written.day_first)
            clocks = written.moments + np.nan_to_num(written.offsets) * np.isnan(date.offsets)
            is_missing |= clocks == date.moments
    moments, offsets = (np.where(is_missing, np.nan, each) for each in (written.moments, written.offsets))
    return replace(written, moments=moments, offsets=offsets)


def _style_shown(zone: str | None, offsets: list[str]) -> DateStyle:
    """The style of a new date column: its zone, or its one offset, or else the offsets that it has."""
    if zone or len(offsets) == 1:
        return DateStyle(zone=zone or offsets[0])
    return DateStyle(offsets=offsets)


def _as_written(rows: pa.Table, name: str, day_first: bool | None) -> Written:
    """A column's dates before any zone is applied. Arrow reads ISO dates quickly, and `dates.parse` the others."""
    column = columns.plain(rows, name)
    unzoned = np.full(len(column), np.nan)
    if not columns.is_text(column):
        moments = columns.as_numbers(rows, name, np.float64)
        if not pa.types.is_temporal(column.type) and not np.isnan(moments).all():
            raise ConfigError(f"The column '{name}' should hold dates, but has numbers. Save it as dates.")
        if zone := getattr(column.type, "tz", None):
            return Written(moments, _offsets_of_zone(moments, zone), day_first, zone)
        return Written(moments, unzoned, day_first)

    with suppress(pa.ArrowInvalid):
        return Written(columns.seconds(column.cast(pa.timestamp("us"))).to_numpy(), unzoned, day_first)
    with suppress(pa.ArrowInvalid):
        moments = columns.seconds(column.cast(pa.timestamp("us", "UTC"))).to_numpy()
        suffixes = pc.dictionary_encode(pc.utf8_slice_codeunits(column, -len("+00:00"))).combine_chunks()
        offsets = np.array([*map(zones.offset_in, suffixes.dictionary.to_pylist()), np.nan])
        return Written(moments, offsets[suffixes.indices.fill_null(-1).to_numpy()], day_first)

    texts, indices = columns.distinct(column)
    parsed = dates.parse(texts.to_pylist(), name, day_first)
    if day_first is not None and (stray := dates.in_other_order(texts.to_pylist(), parsed)):
        raise ConfigError(
            f"In the column '{name}', '{stray}' is no date with the {'day' if day_first else 'month'} first. "
            f"If the file has the other order, set data.day_first={str(not day_first).lower()}."
        )
    moments = columns.all_read(rows, name, "dates", texts, parsed.moments)
    return replace(parsed, moments=moments[indices], offsets=np.append(parsed.offsets, np.nan)[indices])


def _offsets_of_zone(moments: zones.Seconds, zone: str) -> zones.Seconds:
    """The offsets of the zone in a column's type, at each moment.

    A zone that this machine does not know is refused later, unless `data.timezone` replaces it.
    """
    offsets = np.zeros(len(moments))
    with suppress(ConfigError):
        offsets = zones.offsets_at(moments, zone)
    return np.where(np.isnan(moments), np.nan, offsets)
