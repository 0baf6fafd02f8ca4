"""A schema's rules for reading, worked out into plain values that an exported model can carry."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from framework.contracts import Model
from framework.core.errors import ConfigError
from framework.data import dates, missing, numbers, zones
from framework.data.columns import as_text
from framework.data.model import TableModel
from framework.data.portable import CannotExportError
from framework.data.schema import Schema

# No zone changed its offset before the first of these days. After the last, it is taken to keep the one that it has.
_FIRST_DAY, _LAST_DAY = np.datetime64("1840-01-01"), np.datetime64("2200-01-01")


def exportable(model: Model) -> TableModel:
    """The model as one of tables. Raises CannotExportError if it reads its input with code of its own."""
    if not isinstance(model, TableModel):
        raise CannotExportError(
            "Only models of tables can be exported, and not those of text or images. "
            "Load this one with the library that trained it, or use task=serve."
        )
    if names := [str(transform["type"]) for transform in model.schema.transforms]:
        raise CannotExportError(
            f"The model's data.transforms ({', '.join(names)}) are Python code that needs this package. "
            "Train on a table that already has their columns, or use task=serve."
        )
    if type(model).scores is not TableModel.scores:
        raise CannotExportError(f"{type(model).__name__} encodes its rows with code of its own. Use task=serve.")
    return model


def codes(schema: Schema, name: str, texts: Sequence[str]) -> list[float]:
    """The code that each text gets in a column of categories, or NaN."""
    rows = missing.nulled(pa.table({name: pa.array(texts, pa.string())}), schema.conventions)
    return list(map(float, schema.codes(name, *as_text(rows, name), Counter())))


def missing_numbers(schema: Schema) -> list[float]:
    """The values of `data.missing` that count as missing in a column of numbers."""
    declared = numbers.values_of(schema.conventions.missing)
    left = missing.nulled(pa.table({"value": pa.array(declared, pa.float64())}), schema.conventions)["value"]
    return [value for value, kept in zip(declared, left.to_pylist(), strict=True) if kept is None]


def day_first(schema: Schema, name: str) -> bool | None:
    """Whether a date column has the day before the month. None if training did not show it."""
    declared = schema.conventions.day_first
    return style_of(schema, name).day_first if declared is None else declared


def style_of(schema: Schema, name: str) -> dates.DateStyle:
    """How a date column was written in training."""
    return schema.conventions.dates.get(name) or dates.DateStyle(zone=schema.conventions.timezone)


def missing_dates(schema: Schema, name: str) -> tuple[list[float], list[float]]:
    """The dates in `data.missing`, in seconds since 1970: those that name an offset from UTC, and the others."""
    zoned: list[float] = []
    unzoned: list[float] = []
    for text in filter(dates.looks_like_one, schema.conventions.missing):
        with suppress(ConfigError):  # its order of day and month is unknown, so it stands for no one date
            date = dates.parse([text], name, day_first(schema, name))
            if not np.isnan(date.moments[0]):
                (unzoned if np.isnan(date.offsets[0]) else zoned).append(float(date.moments[0]))
    return zoned, unzoned


def zone_table(zone: str) -> tuple[list[float], list[float]]:
    """The moments at which a zone changes its offset, and its offsets, of which there is one more.

    They come from the function that prediction uses, so an export needs no zone database and cannot differ by it.
    """
    days = np.arange(_FIRST_DAY, _LAST_DAY).astype(np.float64) * 86400
    daily = zones.offsets_at(days, zone)
    changing = np.flatnonzero(np.diff(daily))
    before, after = days[changing], days[changing + 1]
    while (after - before > 1).any():
        middle = (before + after) // 2
        is_unchanged = zones.offsets_at(middle, zone) == daily[changing]
        before, after = np.where(is_unchanged, middle, before), np.where(is_unchanged, after, middle)
    return after.tolist(), [float(daily[0]), *daily[changing + 1].tolist()]
