"""The contract of a transform, which derives columns from a table's own."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa


class Transform(ABC):
    """Turns a table's columns into those that the model learns from, in training and wherever the model predicts.

    The constructor's signature is its YAML schema. A model stores the registered name and the settings, and no code.
    """

    @abstractmethod
    def __call__(self, table: pa.Table) -> pa.Table:
        """The same rows in the same order, with any columns added, changed or removed.

        Whatever the file's format, numbers arrive as float64, dates as timestamps, text as strings, and missing values
        as null. The label, and the columns of weights, groups, entities and ids, are not among them.

        A row's result must depend on that row alone, since prediction may come one row at a time.
        """
