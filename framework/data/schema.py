"""The columns, category codes and classes that a model was trained with."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import TypeAdapter

from framework.contracts import Problem
from framework.contracts.model import SCHEMA_FILE
from framework.core.errors import ConfigError, DamageError, check_format
from framework.data import categories, dates, marks, missing, transforms
from framework.data.columns import Kind, as_numbers, as_text, assumed_thousands, is_text, plain, require_all
from framework.data.conventions import FORMAT_1, Conventions
from framework.data.dates import DateStyle
from framework.data.formats import libsvm
from framework.data.header import count_unnamed, spelled_as
from framework.data.times import Times, read_times

FORMAT = 3
_ADDED_IN_FORMAT_2 = ("conventions", "empty", "sparse", "constraints")
_ADDED_IN_FORMAT_3 = ("threshold", "threshold_from", "id", "transforms", "inputs", "input_dates")
_BLOCK_ROWS = 2**13

T = TypeVar("T")


@dataclass(frozen=True)
class Schema:
    """What a model knows about its input: the columns, category codes, classes and conventions.

    It is stored beside the model. With it, a row's features depend on that row alone: not on column order, and not on
    the other rows.
    """

    problem: Problem
    label: str | None = None
    classes: Sequence[Any] = ()
    columns: Sequence[str] = ()
    categories: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each text column, its values. A value's code is its position."""
    width: int | None = None
    """The number of features, where they have no names: libsvm data, or a model that was trained on an array."""
    weight: str | None = None
    group: str | None = None
    dates: Sequence[str] = ()
    """The columns that each become several features."""
    conventions: Conventions = field(default_factory=Conventions)
    """How the training input was written. Later input is read in the same way."""
    empty: Sequence[str] = ()
    """The columns that had no value in training. The model ignores them, so later they may hold anything."""
    sparse: bool = False
    """Whether it was trained on libsvm data, in which a feature that is left out is missing."""
    constraints: Mapping[str, Any] = field(default_factory=dict)
    """The trainer's parameters that restrict features. Training that continues from this model keeps them."""
    threshold: float | None = None
    """For two classes, the probability from which the second is predicted. None means the likelier class."""
    threshold_from: Literal["f1"] | None = None
    """The metric by which the threshold is chosen on the validation rows. Until the export, `threshold` is None."""
    id: str | None = None
    """The column of each row's key."""
    transforms: Sequence[Mapping[str, Any]] = ()
    """The registered name and the settings of each transform that leads from `inputs` to `columns`."""
    inputs: Mapping[str, Kind] = field(default_factory=dict)
    """The columns that the transforms are given, each with its kind."""
    input_dates: Mapping[str, DateStyle] = field(default_factory=dict)
    """How the dates among those are written."""

    def to_json(self, trainer: str) -> bytes:
        """The content of the model's schema file. `trainer` is the type of the trainer that can load the model."""
        fields = asdict(self)
        version = fields["conventions"].pop("version")
        # A model that uses none of the newest fields keeps the format, and so the bytes, that it had without them.
        if any(fields[name] for name in _ADDED_IN_FORMAT_3):
            version = FORMAT
        else:
            fields = {name: value for name, value in fields.items() if name not in _ADDED_IN_FORMAT_3}
        if version == 1:
            fields = {name: value for name, value in fields.items() if name not in _ADDED_IN_FORMAT_2}
        fields = {"format": version, "trainer": trainer, **fields}
        return (json.dumps(fields, indent=2, ensure_ascii=False) + "\n").encode()

    @classmethod
    def load(cls, folder: Path) -> "Schema":
        """The schema in a model's folder, in this format or an earlier one."""
        try:
            fields = json.loads((folder / SCHEMA_FILE).read_bytes())
            check_format(SCHEMA_FILE, fields["format"], FORMAT)
            if fields["format"] == 1:
                fields["conventions"] = asdict(FORMAT_1) | fields.get("conventions", {})
                fields["conventions"]["dates"] = {name: {"zone": "UTC"} for name in fields.get("dates", ())}
                fields["sparse"] = bool(fields.get("width") and fields.get("label"))
            return TypeAdapter(cls).validate_python(fields)
        except (ValueError, KeyError, TypeError) as error:
            raise DamageError(f"The model's {SCHEMA_FILE} is damaged. Export or copy the model again.") from error

    @property
    def features(self) -> list[tuple[str, str]]:
        """Each feature's name and the column that it comes from, in the matrix's order."""
        return [(name + part, name) for name in self.columns for part in (dates.PARTS if name in self._dates else [""])]

    @property
    def feature_names(self) -> list[str]:
        """The features' names, made distinct and free of the characters that XGBoost refuses in a name."""
        names: dict[str, None] = {}
        columns = set(self.columns)
        for feature, column in self.features:
            name = feature.replace("[", "(").replace("]", ")").replace("<", "lt")
            while name in names or (name != column and name in columns):
                name += "_"
            names[name] = None
        return list(names)

    @property
    def input_columns(self) -> Sequence[str]:
        """The columns that an input must have: those that the transforms take, or else the model's own."""
        return list(self.inputs) if self.transforms else self.columns

    @cached_property
    def numeric_inputs(self) -> Sequence[str]:
        """Those of `input_columns` that hold numbers."""
        kind_of = self.inputs.__getitem__ if self.transforms else self.kind_of
        return [name for name in self.input_columns if kind_of(name) == "number"]

    @cached_property
    def _dates(self) -> frozenset[str]:
        return frozenset(self.dates)

    @cached_property
    def _empty(self) -> frozenset[str]:
        return frozenset(self.empty)

    def kind_of(self, column: str) -> Kind:
        """Whether the model reads a column as numbers, dates or text."""
        if column in self.categories:
            return "text"
        return "date" if column in self._dates else "number"

    def encode(self, rows: pa.Table, unseen: Counter[str], notes: set[str] | None = None) -> Any:
        """The features as a float32 matrix, after any transforms. Unseen categories become missing, and are counted.

        `notes` gets a sentence for each other way in which the rows differ from those of training.
        """
        notes = set() if notes is None else notes
        if libsvm.is_sparse(rows):
            if not self.width:
                raise ConfigError("This model reads named columns, so it cannot read libsvm. Give it CSV or Parquet.")
            if libsvm.count_beyond(rows, self.width):
                notes.add(f"The model has no features from index {self.width:,} on, so those are left out.")
            return libsvm.matrix(rows, self.width)
        notes.update(self._shifted(rows))
        rows = missing.nulled(spelled_as(rows, self.input_columns), self.conventions)
        if self.transforms:
            rows = transforms.applied(self, rows, notes)
        columns = []
        for name in self.columns_of(rows, notes):
            if name in self.categories:
                columns.append(self.codes(name, *as_text(rows, name), unseen))
            elif name in self._dates:
                columns += self.times(rows, name, notes).features()
            else:
                columns.append(self.numbers(rows, name, notes))
        return stack(columns)

    def _shifted(self, rows: pa.Table) -> Iterator[str]:
        """A note if a table without a header lacks a column or has one more, since nothing shows which it is."""
        then = self.conventions.unnamed_columns
        if not then:
            return
        now = count_unnamed(rows.column_names)
        if now in (0, then):
            return
        names = self.input_columns
        if not now == len(names) == count_unnamed(names):  # all but the features come after them
            yield (
                f"The table has {now} columns without a header, and training had {then}, so they may have shifted. "
                "Keep every column in its place. The label's cells may be empty."
            )

    def numbers(
        self, rows: pa.Table, name: str, notes: set[str], kind: type[np.floating[Any]] = np.float32
    ) -> NDArray[Any]:
        """A numeric column's feature."""
        field = rows.schema.field(name)
        if not marks.has(field, marks.UNTYPED) and is_text(column := plain(rows, name)):
            # A frame or a Parquet file may hold its numbers as a text file spells them.
            column = self.conventions.with_points(missing.without_usual(column), marks.value_of(field, marks.DECIMAL))
            # Untyped text counts as having points, which keeps `as_numbers` from converting it a second time.
            field = marks.marked(field.with_type(column.type), {marks.UNTYPED: True})
            rows = pa.Table.from_arrays([column], schema=pa.schema([field]))
        values = self._unless_ignored(partial(as_numbers, kind=kind), rows, name, notes)
        if not self.conventions.matches_by_value:
            notes.update(missing.spelled_otherwise(field, values))
        notes.update(assumed_thousands(rows, name))
        return values

    def times(self, rows: pa.Table, name: str, notes: set[str]) -> Times:
        """A date column, on the clock of its zone in training."""
        times = self._unless_ignored(partial(read_times, conventions=self.conventions), rows, name, notes)
        if times.foreign_zone:
            notes.add(
                f"The column '{name}' has times in {times.foreign_zone}, unlike in training, and their hours are taken "
                "as written. To have them converted, train with data.timezone=<zone>."
            )
        if times.order_is_assumed:
            notes.add(
                f"In the column '{name}', dates such as 03.09.2024 are read with the day first. "
                "If the month comes first, set data.day_first=false. Dates such as 2024-09-03 leave no doubt."
            )
        return times

    def _unless_ignored(self, read: Callable[[pa.Table, str], T], rows: pa.Table, name: str, notes: set[str]) -> T:
        """Read a column. If that fails for one that was empty in training, read it as empty again, with a note."""
        try:
            return read(rows, name)
        except ConfigError:
            if name not in self._empty:
                raise
            notes.add(f"The column '{name}' was empty when the model was first trained, so its text is ignored.")
            return read(pa.table({name: pa.nulls(len(rows))}), name)

    def columns_of(self, rows: pa.Table, notes: set[str] | None = None) -> Sequence[str]:
        """The names of the columns in `rows` that the model takes, in its order."""
        if self.width:
            names = [name for name in rows.column_names if name not in (self.label, self.weight, self.group)]
            if len(names) != self.width:
                raise ConfigError(
                    f"This model takes {self.width} features by position, and the data has {len(names)} columns. "
                    "Give it libsvm data, or exactly those columns in their order."
                )
            if self.sparse and notes is not None:
                notes.add(
                    "The model was trained on libsvm, where a feature that is left out is missing. In this table a 0 "
                    "is a value, which gives other predictions. Give it libsvm data, or leave those cells empty."
                )
            return names
        require_all(rows, self.columns)
        return self.columns

    def codes(
        self, name: str, texts: Sequence[str], indices: NDArray[np.int32], unseen: Counter[str], by_value: bool = True
    ) -> NDArray[np.float32]:
        """A text column's feature, from its distinct values and each row's index among them.

        Without `by_value` only the same spelling matches, as a run of format 1 needs for its validation rows.
        """
        codes = np.array([*categories.codes_of(texts, self.categories[name], by_value), np.nan], np.float32)[indices]
        if count := int((np.isnan(codes) & (indices >= 0)).sum()):
            unseen[name] += count
        return codes


def stack(columns: Sequence[NDArray[np.float32]], rows: NDArray[np.intp] | None = None) -> NDArray[np.float32]:
    """Columns as a row-major matrix, which XGBoost reads fastest. Filling it in blocks stays within the cache."""
    matrix = np.empty((len(columns[0] if rows is None else rows), len(columns)), np.float32)
    for start in range(0, len(matrix), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        matrix[block] = np.array([column[block if rows is None else rows[block]] for column in columns]).T
    return matrix


def unseen_note(unseen: Counter[str]) -> list[str]:
    """A warning that counts the unseen categories by column, if there were any."""
    counts = ", ".join(f"{count:,} in '{name}'" for name, count in unseen.most_common())
    return [f"Unseen categories were treated as missing: {counts}."] if unseen else []
