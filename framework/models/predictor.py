"""`framework.load`, for Python callers."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from framework.contracts import Model, Source
from framework.core.errors import ConfigError
from framework.models.reference import load_model
from framework.storage import Storage

if TYPE_CHECKING:
    import pyarrow as pa
    from numpy.typing import NDArray

log = logging.getLogger(__name__)


def load(
    reference: str | os.PathLike[str], *, storage_url: str = "runs", storage_options: Mapping[str, Any] | None = None
) -> Predictor:
    """Load any model reference to predict with. `models:/<name>@champion` is looked up under `storage_url`.

    Raises CannotScoreError for a model that does not score rows, such as a folder that another library saved.
    """
    storage = Storage(storage_url, dict(storage_options or {}))
    return Predictor(load_model(os.fspath(reference), storage, "reference"), storage)


class Predictor:
    """A loaded model, as `framework.load` returns it.

    Its methods take a path or URL, a pandas or Polars frame, an Arrow table, a dict of columns or a list of dicts.
    """

    def __init__(self, model: Model, storage: Storage) -> None:
        self.model = model
        self._storage = storage

    @property
    def classes(self) -> Sequence[Any]:
        """The label's values, in the order of the probability columns. Empty unless the model is a classifier."""
        return self.model.classes

    def predict(self, data: Any) -> pa.Table:
        """A table in input order, with any id, `prediction` and one `probability_<class>` column a class."""
        from framework.models.scoring import prediction_columns

        return self._table(data, lambda rows, scores: prediction_columns(self.model, scores))

    def predict_proba(self, data: Any) -> NDArray[Any]:
        """A classifier's probabilities as an array in input order, with one column for each of `classes`."""
        import numpy as np

        if not self.classes:
            raise ConfigError(f"Only a classifier has probabilities, and this is {self.model.problem}. Use predict.")
        noted = self.model.notes()
        scores = np.concatenate([self.model.scores(rows) for rows in self._batches(data)])
        self._warn(noted)
        return scores

    def contributions(self, data: Any) -> pa.Table:
        """A table in input order, with any id, one `contribution_<column>` for each column, and `contribution_bias`.

        These are SHAP values. They add up to the row's margin: the log-odds of the second of two classes, the score of
        the predicted one among more, or the prediction before any link function.
        """
        from framework.models.contributions import check_explainable, contribution_columns

        check_explainable(self.model)
        return self._table(data, lambda rows, scores: contribution_columns(self.model, rows, scores))

    def evaluate(self, data: Any) -> dict[str, Any]:
        """What `task=evaluate` reports for one model."""
        from framework.models.scoring import evaluate

        noted = self.model.notes()
        figures = evaluate(self.model, self._batches(data))
        self._warn(noted)
        return figures

    def _table(self, data: Any, columns_of: Callable[[pa.Table, NDArray[Any]], dict[str, pa.Array]]) -> pa.Table:
        """The rows' ids, and the columns that follow from each batch and its scores."""
        import pyarrow as pa

        from framework.models.ids import id_column

        noted = self.model.notes()
        tables = []
        for rows in self._batches(data):
            columns = columns_of(rows, self.model.scores(rows))
            tables.append(pa.table(id_column(self.model, rows, columns) | columns))
        self._warn(noted)
        return pa.concat_tables(tables)

    def _warn(self, noted: Sequence[str]) -> None:
        """Log the model's notes about the rows, except those that it had before them."""
        for note in self.model.notes():
            if note not in noted:
                log.warning("%s", note)

    def _batches(self, data: Any) -> Iterable[pa.Table]:
        from framework.data import frames, missing
        from framework.data.model import TableModel

        if isinstance(data, str | os.PathLike):
            return self.model.read(Source(self._storage.open(data), "data"))
        rows = frames.as_table(data, "data")
        return [missing.nulled(rows, self.model.schema.conventions) if isinstance(self.model, TableModel) else rows]
