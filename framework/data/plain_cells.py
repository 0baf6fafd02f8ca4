"""Encodes a few rows of Python values without Arrow, whose calls cost more than scoring one row does.

It knows only the cells that leave no doubt. For any other it gives up, and the rows take the reader's usual way.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from framework.contracts import Model
from framework.data import dates, marks, missing, numbers, zones
from framework.data.columns import as_text
from framework.data.formats.jsonl import text_of
from framework.data.model import TableModel
from framework.data.schema import Schema

Features = Sequence[float]
CellEncoder = Callable[[object], Features]

_NUMBER = re.compile(r"-?\d{1,30}(\.\d{1,30})?(e-\d\d?)?", re.ASCII)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ][012]\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[-+][01]\d:[0-5]\d)?)?", re.ASCII)
_LARGEST = 1e38  # a float32 holds it
_EPOCH = datetime(1970, 1, 1)
_MISSING = (math.nan,)


class _NotPlainError(Exception):
    """A cell needs the reader's full rules."""


class PlainEncoder:
    """Gives the matrix that `Schema.encode` would, for records as a JSON Lines file holds them."""

    def __init__(self, schema: Schema) -> None:
        kinds = {"number": _number_encoder, "text": _category_encoder, "date": _date_encoder}
        self._columns = [(name, kinds[schema.kind_of(name)](schema, name)) for name in schema.columns]

    @classmethod
    def of(cls, model: Model) -> "PlainEncoder | None":
        """A model's encoder. None unless it reads named columns in the usual way, with a point in their numbers."""
        if not isinstance(model, TableModel):
            return None
        schema = model.schema
        is_usual = type(model).read is TableModel.read and type(model).scores is TableModel.scores
        has_commas = "," in (schema.conventions.decimal, schema.conventions.found_decimal)
        return cls(schema) if is_usual and not (schema.transforms or schema.width or has_commas) else None

    def __call__(self, records: Sequence[Mapping[str, object]]) -> NDArray[np.float32] | None:
        """The records' features. None if any of them lacks a column, or has a cell that is not plain."""
        features: list[float] = []
        try:
            for record in records:
                for name, encode in self._columns:
                    features += encode(record[name])
        except (KeyError, _NotPlainError):
            return None
        return np.array(features, np.float32).reshape(len(records), -1)


def _number_encoder(schema: Schema, name: str) -> CellEncoder:
    conventions = schema.conventions
    spellings = frozenset(conventions.missing)
    missing_values = frozenset(numbers.values_of(conventions.missing))

    def encode(cell: object) -> Features:
        if cell is None or cell == "":
            return _MISSING
        if type(cell) is str and cell not in spellings and _NUMBER.fullmatch(cell):
            cell = float(cell)
        if (type(cell) is not float and type(cell) is not int) or not -_LARGEST < cell < _LARGEST:
            raise _NotPlainError
        if float(cell) not in missing_values:
            return (cell,)
        if conventions.matches_by_value:
            return _MISSING
        raise _NotPlainError

    return encode


def _category_encoder(schema: Schema, name: str) -> CellEncoder:
    """Looks a cell up among the known categories, whose codes come from the reader's own rules."""
    known = list(schema.categories[name])
    field = marks.marked(pa.field(name, pa.string()), {marks.UNTYPED: True})
    rows = missing.nulled(pa.table([known], schema=pa.schema([field])), schema.conventions)
    codes = schema.codes(name, *as_text(rows, name), Counter())
    features: dict[str | None, Features] = {text: (code,) for text, code in zip(known, codes.tolist(), strict=True)}
    features[None] = _MISSING
    return lambda cell: features[text_of(cell)]


def _date_encoder(schema: Schema, name: str) -> CellEncoder:
    style = schema.conventions.dates.get(name)
    has_missing_dates = any(map(dates.looks_like_one, schema.conventions.missing))

    def encode(cell: object) -> Features:
        if cell is None or cell == "":
            return _MISSING * len(dates.PARTS)
        if not style or has_missing_dates:
            raise _NotPlainError
        written = _iso_time(cell)
        moment = (written.replace(tzinfo=None) - _EPOCH).total_seconds()
        offset = 0.0
        if (given := written.utcoffset()) is not None:
            offset = given.total_seconds()
            if not style.zone and zones.name_of(offset) not in (style.offsets or ["UTC"]):
                raise _NotPlainError  # the user must be warned of it
        elif zone := schema.conventions.timezone or style.zone:
            offset = zones.offsets_of_clocks(np.array([moment]), zone).item()
        moment -= offset
        if style.zone:
            offset = zones.offsets_at(np.array([moment]), style.zone).item()
        clock = moment + offset
        day = _EPOCH + timedelta(clock // 86400)
        return moment, day.month, day.day, day.weekday(), clock % 86400 / 3600

    return encode


def _iso_time(cell: object) -> datetime:
    if not isinstance(cell, str) or not _ISO_DATE.fullmatch(cell):
        raise _NotPlainError
    try:
        time = datetime.fromisoformat(cell)
    except ValueError:
        raise _NotPlainError from None
    if not 1900 < time.year < 2200:  # further out, a float no longer holds each microsecond
        raise _NotPlainError
    return time
