"""The validation rows, for any model to score."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from framework.data import marks, missing
from framework.data.conventions import Conventions
from framework.data.header import key_of
from framework.data.schema import Schema

Batches = Callable[[], Iterator[pa.Table]]


@dataclass(frozen=True)
class HeldOut:
    """Rows that one model was validated on. Calling it reads them as that model's `read` would."""

    as_written: Batches
    conventions: Conventions = field(default_factory=Conventions)
    roles: Sequence[str | None] = ()
    """The label, weight and group columns."""

    @classmethod
    def of_model(cls, schema: Schema, as_written: Batches) -> "HeldOut":
        """The held-out rows of a model with this schema."""
        return cls(as_written, schema.conventions, (schema.label, schema.weight, schema.group))

    @classmethod
    def of(cls, batches: Batches) -> "HeldOut":
        """Wrap any trainer's held-out rows, unless they are a `HeldOut` already."""
        return batches if isinstance(batches, HeldOut) else cls(batches)

    def __call__(self) -> Iterator[pa.Table]:
        return (missing.nulled(batch, self.conventions) for batch in self.as_written())

    def for_comparing(self) -> Iterator[pa.Table]:
        """The labels as their model reads them, and the features as written, for each model to read in its own way."""
        roles = {key_of(name) for name in self.roles if name}
        return (missing.nulled(batch, self.conventions, roles) for batch in self.as_written())


def held_rows(batches: Iterable[pa.Table], selection: NDArray[np.bool_], schema: Schema) -> Iterator[pa.Table]:
    """The selected rows, without the settings of the run that read them. Their dates keep the order that it found."""
    orders = {key_of(name): style.day_first for name, style in schema.conventions.dates.items()}
    unset = {marks.MISSING: None, marks.LITERAL: None}
    start = 0
    for batch in batches:
        rows = batch.filter(selection[start : start + len(batch)])
        start += len(batch)
        fields = (marks.marked(f, unset | {marks.DAY_FIRST: orders.get(key_of(f.name))}) for f in rows.schema)
        yield pa.Table.from_arrays(rows.columns, schema=pa.schema(fields))
