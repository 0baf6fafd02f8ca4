"""How a model's input is written: the settings that give a cell its meaning, as the model's schema stores them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from framework.contracts.settings import DataSettings, Reading
from framework.data import numbers
from framework.data.dates import DateStyle

VERSION = 2

_LAYOUT = ("format", "delimiter", "header", "sheet", "repeated_names")
_OTHER_SETTINGS = ("missing", "literal_columns", "day_first", "timezone", "decimal", "encoding")


@dataclass(frozen=True)
class Conventions:
    """What training was told about its input, and what it found out about the numbers and dates in it.

    The fields that `Reading` also has hold the values of those settings.
    """

    missing: Sequence[str] = ()
    literal_columns: Sequence[str] = ()
    day_first: bool | None = None
    timezone: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    layout: Mapping[str, Any] = field(default_factory=dict)
    """The settings that find the columns in a file. They are used for a file that lacks the model's without them."""
    found_decimal: str | None = None
    """A comma, if comma-separated training files had decimal commas. It settles a later cell such as `1,234`."""
    unnamed_columns: int | None = None
    """How many columns the input had, label and dropped ones included, where it had no header."""
    dates: Mapping[str, DateStyle] = field(default_factory=dict)
    matches_by_value: bool = True
    """Whether `-999.0` is `-999` in `missing`, and `3.0` and `3` are one category in training.

    A model that is continued from another inherits this, so a row keeps its hash and its side of the split.
    """
    version: int = VERSION
    """The format of the schema that stores them."""

    def overridden_by(self, reading: Reading) -> "Conventions":
        """These conventions, with each setting that `reading` gives in place of the stored one."""
        unset = Reading()
        given = {name: value for name, value in vars(reading).items() if value != getattr(unset, name, value)}
        layout = {**self.layout, **{name: given[name] for name in _LAYOUT if name in given}}
        return replace(self, layout=layout, **{name: given[name] for name in _OTHER_SETTINGS if name in given})

    def with_found_decimal(self, shown: str | None) -> "Conventions":
        """These conventions with the decimal mark that a file showed, unless they hold one already."""
        return replace(self, found_decimal=self.found_decimal or shown) if self.are_stored else self

    def with_points(self, texts: pa.Array, given: str | None = None) -> pa.Array:
        """Text that has no file around it to show its decimal mark, with a point in its numbers."""
        if (mark := given or self.decimal) or self.found_decimal != ",":
            return numbers.respelled(texts, mark or ".")
        return pc.if_else(pc.match_substring(texts, ","), numbers.respelled(texts, ","), texts)

    @property
    def are_stored(self) -> bool:
        """Whether the schema stores conventions. It does not for a run that resumes in format 1."""
        return self.version > 1

    def identity(self) -> dict[str, Any]:
        """The settings that change what the model predicts for some input, even if they change no training row."""
        if not self.are_stored:
            return {}
        values = {
            "reading.missing": numbers.values_of(self.missing),
            "reading.day_first": self.day_first if self.dates else None,
            "reading.timezone": self.timezone if self.dates else None,
        }
        return {key: value for key, value in values.items() if value not in (None, [])}


FORMAT_1 = Conventions(timezone="UTC", matches_by_value=False, version=1)
"""The rules of schema format 1, which stored none of this: hours are UTC's, and cells match by their spelling."""


@dataclass(frozen=True)
class Inheriting(DataSettings):
    """The `data` settings of a job that reads input for an existing model or run."""

    inherited: Conventions = field(default_factory=Conventions)
    expected_columns: Sequence[str] = ()


def inheriting(reading: Reading, conventions: Conventions, columns: Sequence[str] = ()) -> Inheriting:
    """`reading`, with `conventions` to fall back on wherever it sets nothing."""
    return Inheriting(**{**vars(reading), "inherited": conventions, "expected_columns": columns})


def inherited_by(reading: Reading) -> Conventions:
    """The conventions that an input inherits from a model or run. Without one they are the defaults."""
    return reading.inherited if isinstance(reading, Inheriting) else Conventions()


def conventions_of(reading: Reading) -> Conventions:
    """All that applies to an input: its own settings, over those that it inherits."""
    return inherited_by(reading).overridden_by(reading)
