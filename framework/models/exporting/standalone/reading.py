"""Turns the columns of a data frame into features, as in training. A cell that might be misread is refused."""

import logging
import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd  # type: ignore[import-untyped]
from numpy.typing import NDArray

from framework.core.errors import ConfigError
from framework.data import categories, dates
from framework.models.exporting.standalone import zones

log = logging.getLogger(__name__)

Feature = NDArray[np.float32]

_PLAIN_NUMBER = re.compile(r"[-+]?(\d+(?P<mark>[.,])\d*|(?P<leading>[.,])?\d+)([eE][-+]?\d+)?", re.ASCII)
_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


@dataclass(frozen=True)
class Reader:
    """Reads columns by the way in which the training data was written."""

    usual_missing: Sequence[str]
    declared_missing: Sequence[str]
    missing_numbers: Sequence[float]
    matches_by_value: bool
    """Whether a missing number counts as missing in any spelling."""
    truths: Mapping[str, float]
    decimal_marks: str

    def features(self, name: str, column: pd.Series, rules: Mapping[str, Any]) -> list[Feature]:
        """A column's features: five for dates, and otherwise one."""
        if rules["kind"] == "text":
            return [self._codes(name, column, rules)]
        return self._dates(name, column, rules) if rules["kind"] == "date" else [self.numbers(name, column)]

    def numbers(self, name: str, column: pd.Series) -> Feature:
        """A column of numbers, or of plain numbers as text, with NaN for a missing one."""
        if column.dtype.kind in "biuf":
            # In the column's own precision, so that a float32 equals the missing value that it prints as.
            dtype = np.float32 if column.dtype.kind == "f" and column.dtype.itemsize == 4 else np.float64
            values = column.to_numpy(dtype, na_value=np.nan)
            is_missing = np.isin(values, np.array(self.missing_numbers, dtype))
        else:
            texts, indices = self._distinct(column, self.usual_missing)
            if all(text.lower() in self.truths for text in texts):
                return np.array([*(self.truths[text.lower()] for text in texts), np.nan], np.float32)[indices]
            if any("." in text for text in texts) and "." not in self.decimal_marks and not _is_all_text(column):
                return self.numbers(name, _as_floats(name, column))
            values = np.array([*(self._number(name, text) for text in texts), np.nan])[indices]
            is_missing = np.isin(values, self.missing_numbers if self.matches_by_value else [])
        with np.errstate(over="ignore"):
            feature = np.where(is_missing, np.nan, values).astype(np.float32)
        if np.isinf(feature).any():
            raise ConfigError(f"The column '{name}' has a number that is infinite or too large. Empty such cells.")
        return feature

    def _number(self, name: str, text: str) -> float:
        found = _PLAIN_NUMBER.fullmatch(text)
        if not found or (found["mark"] or found["leading"] or "") not in self.decimal_marks:
            raise ConfigError(f"The column '{name}' holds numbers, but also '{text[:60]}'. Give it plain numbers.")
        return float(text.replace(",", "."))

    def _codes(self, name: str, column: pd.Series, rules: Mapping[str, Any]) -> Feature:
        known = rules["categories"]
        texts, indices = self._distinct(column, [word for word in self.usual_missing if word not in known])
        codes = categories.codes_of(texts, known, by_value=True)
        if not _is_all_text(column):
            _refuse_lost_spellings(name, column, dict(zip(texts, codes, strict=True)), known)
        words = [word for word in (*self.usual_missing, "None") if word in known and word not in texts]
        if words and column.isna().any():
            log.warning(
                "The column '%s' has missing values, and the model has the category '%s', which pandas.read_csv takes "
                "for one. If that is where they come from, read the file with keep_default_na=False.",
                name,
                words[0],
            )
        feature = np.array([*codes, np.nan], np.float32)[indices]
        if unseen := int((np.isnan(feature) & (indices >= 0)).sum()):
            log.warning("Unseen categories were treated as missing: %s in '%s'.", f"{unseen:,}", name)
        return np.where(np.isin(feature, rules["missing_codes"]), np.float32(np.nan), feature)

    def _dates(self, name: str, column: pd.Series, rules: Mapping[str, Any]) -> list[Feature]:
        moments, offsets = self._as_written(name, column, rules["day_first"])
        is_naive = np.isnan(offsets)
        offsets = np.nan_to_num(offsets)
        is_missing = np.isin(moments, rules["missing_moments"]) | np.isin(moments + offsets, rules["missing_clocks"])
        moments = np.where(is_missing, np.nan, moments)
        if rules["assumed_zone"]:
            offsets = np.where(is_naive, zones.offsets_of_clocks(moments, rules["assumed_zone"]), offsets)
            moments = np.where(is_naive, moments - offsets, moments)
        if rules["zone"]:
            offsets = zones.offsets_at(moments, rules["zone"])
        return dates.features(moments, moments + offsets)

    def _as_written(self, name: str, column: pd.Series, day_first: bool | None) -> tuple[zones.Seconds, zones.Seconds]:
        """Each date's seconds since 1970, and its offset from UTC, which is NaN where it has none."""
        if isinstance(column.dtype, pd.DatetimeTZDtype):
            moments = _seconds(column.dt.tz_convert(None))
            return moments, np.round(_seconds(column.dt.tz_localize(None)) - moments)
        if isinstance(column.dtype, np.dtype) and column.dtype.kind == "M":
            return _seconds(column), np.full(len(column), np.nan)
        texts, indices = self._distinct(column, self.usual_missing)
        written = dates.parse(texts, name, day_first)
        if (is_unread := np.isnan(written.moments)).any():
            raise ConfigError(
                f"The column '{name}' holds dates, but also '{texts[is_unread.argmax()][:60]}'. "
                "Write them as in 2024-09-03 14:30."
            )
        return np.append(written.moments, np.nan)[indices], np.append(written.offsets, np.nan)[indices]

    def _distinct(self, column: pd.Series, also_missing: Sequence[str] = ()) -> tuple[list[str], NDArray[np.intp]]:
        """A column's distinct values as text, and each row's index among them, with -1 for a missing value."""
        if not _is_all_text(column):
            cells = zip(column.array, column.isna(), strict=True)
            column = pd.Series([None if is_null else _as_text(cell) for cell, is_null in cells], dtype=object)
        indices, values = pd.factorize(column)
        missing = {"", *self.declared_missing, *also_missing}
        positions: dict[str, int] = {}
        merged = []
        for value in values:
            text = value.strip()
            # A word such as NA can be a category, but with spaces around it, it is missing all the same.
            is_missing = text in missing or (text != value and text in self.usual_missing)
            merged.append(
                -1 if is_missing else positions.setdefault(unicodedata.normalize("NFC", text), len(positions))
            )
        return list(positions), np.array([*merged, -1])[indices]


def _is_all_text(column: pd.Series) -> bool:
    values = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    return bool(pd.api.types.infer_dtype(values, skipna=True) == "string")


def _as_text(cell: Any) -> str:
    """A cell as training spells it."""
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    return str(cell).removesuffix(".0") if isinstance(cell, float | np.floating) else str(cell)


def _as_floats(name: str, column: pd.Series) -> pd.Series:
    """A column of Python objects that are numbers. Their points are decimal points, whatever those of a text are."""
    if any(isinstance(cell, str) for cell in column):
        raise ConfigError(f"The column '{name}' mixes numbers and text. Give it one or the other.")
    return pd.to_numeric(column.astype(object)).astype(float)


def _seconds(column: pd.Series) -> zones.Seconds:
    ticks = column.to_numpy().astype(np.int64)
    return np.where(column.isna(), np.nan, ticks / _TICKS_PER_SECOND[column.dt.unit])


def _refuse_lost_spellings(name: str, column: pd.Series, codes: Mapping[str, float], known: Sequence[str]) -> None:
    """Refuse a column of categories that is no text, if it may have been: pandas reads the code 007 as the number 7."""
    found = {_value_of(text): code for text, code in codes.items()}
    is_temporal = pd.api.types.infer_dtype(column, skipna=True).startswith(("date", "time", "bytes"))
    for code, category in enumerate(known):
        if found.get(_value_of(category), code) != code or (is_temporal and codes):
            raise ConfigError(
                f"The column '{name}' has categories such as '{category}', whose spelling is lost unless they are "
                "text. Give it as text, as pandas.read_csv does with dtype=str."
            )


def _value_of(text: str) -> object:
    """What pandas would make of a text in a file."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text.lower() if text.lower() in ("true", "false") else text
