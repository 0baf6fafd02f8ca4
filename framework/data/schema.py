"""The columns, category codes and classes that a model was trained with."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import TypeAdapter

from framework.contracts import Problem
from framework.data import dates, libsvm
from framework.data.columns import Kind, as_numbers, as_text, as_times
from framework.data.header import spelled_as
from framework.errors import ConfigError, DamageError, check_format, suggest

FILE = "schema.json"
FORMAT = 1
_BLOCK_ROWS = 2**13


@dataclass(frozen=True)
class Schema:
    """With it, a row's features depend on that row alone: not on column order, and not on the other rows."""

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

    def to_json(self, trainer: str) -> bytes:
        fields = {"format": FORMAT, "trainer": trainer, **asdict(self)}
        return (json.dumps(fields, indent=2, ensure_ascii=False) + "\n").encode()

    @classmethod
    def load(cls, folder: Path) -> "Schema":
        try:
            fields = json.loads((folder / FILE).read_bytes())
            check_format(FILE, fields["format"], FORMAT)
            return TypeAdapter(cls).validate_python(fields)
        except (ValueError, KeyError, TypeError) as error:
            raise DamageError(f"The model's {FILE} is damaged. Export or copy the model again.") from error

    @property
    def features(self) -> list[tuple[str, str]]:
        """Each feature's name and the column that it comes from, in the matrix's order."""
        return [(name + part, name) for name in self.columns for part in (dates.PARTS if name in self.dates else [""])]

    @property
    def feature_names(self) -> list[str]:
        """Distinct, and without the characters that XGBoost refuses in a name."""
        names: dict[str, None] = {}
        for feature, column in self.features:
            name = feature.replace("[", "(").replace("]", ")").replace("<", "lt")
            while name in names or (name != column and name in self.columns):
                name += "_"
            names[name] = None
        return list(names)

    def kind_of(self, column: str) -> Kind:
        return "text" if column in self.categories else "date" if column in self.dates else "number"

    def encode(self, rows: pa.Table, unseen: Counter[str]) -> Any:
        """The features as a float32 matrix. Unseen categories become missing, and are counted by column."""
        if libsvm.is_sparse(rows):
            if not self.width:
                raise ConfigError("This model reads named columns, so it cannot read libsvm. Give it CSV or Parquet.")
            return libsvm.matrix(rows, self.width)
        rows, columns = spelled_as(rows, self.columns), []
        for name in self.columns_of(rows):
            if name in self.categories:
                columns.append(self.codes(name, *as_text(rows, name), unseen))
            elif name in self.dates:
                columns += dates.features(as_times(rows, name))
            else:
                columns.append(as_numbers(rows, name))
        return stack(columns)

    def columns_of(self, rows: pa.Table) -> Sequence[str]:
        if self.width:
            names = [name for name in rows.column_names if name not in (self.label, self.weight, self.group)]
            if len(names) != self.width:
                raise ConfigError(
                    f"This model takes {self.width} features by position, and the data has {len(names)} columns. "
                    "Give it libsvm data, or exactly those columns in their order."
                )
            return names
        present = set(rows.column_names)
        if missing := [name for name in self.columns if name not in present]:
            nearest = suggest(missing[0], present - set(self.columns))
            raise ConfigError(
                f"The data lacks the model's column{'s' * (len(missing) > 1)} {', '.join(map(repr, missing[:10]))}. "
                + (nearest if nearest.startswith("Did") else "Add what is missing; the cells may be empty.")
            )
        return self.columns

    def codes(
        self, name: str, texts: Sequence[str], indices: NDArray[np.int32], unseen: Counter[str]
    ) -> NDArray[np.float32]:
        known = {text: code for code, text in enumerate(self.categories[name])}
        codes = np.array([*(known.get(text, np.nan) for text in texts), np.nan], np.float32)[indices]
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
    counts = ", ".join(f"{count:,} in '{name}'" for name, count in unseen.most_common())
    return [f"Unseen categories were treated as missing: {counts}."] if unseen else []
