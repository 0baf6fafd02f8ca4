"""The rows that `task=predict` writes and `task=serve` replies with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from framework.contracts import Job, Miner, Model
from framework.core.errors import ConfigError
from framework.data.columns import require
from framework.data.header import spelled_as
from framework.models import thresholds
from framework.models.contributions import check_explainable, contribution_columns
from framework.models.ids import id_column
from framework.models.mining.centring import centred
from framework.models.scoring import predicted_values

IS_HARD = "is_hard"


@dataclass(frozen=True)
class Output:
    """A model, with what a job adds to its predictions."""

    model: Model
    keep: Sequence[str]
    """The input's columns to copy, apart from the id."""
    required_id: str | None
    """The value of `data.id`. The model's own id column is copied only where the input has it."""
    miner: Miner | None
    explains: bool

    @classmethod
    def of(cls, model: Model, job: Job, keep: Sequence[str], explains: bool) -> "Output":
        """Give a loaded model the job's threshold and id. Raises ConfigError if it cannot do what the job asks."""
        thresholds.override(model, job.model.threshold)
        model.id = job.data.id or model.id
        if job.miner and not model.classes:
            raise ConfigError(
                f"A miner needs class probabilities, and this model is for {model.problem}. Use miner=none."
            )
        if explains:
            check_explainable(model)
        return cls(model, list(dict.fromkeys(filter(None, [model.row_name, *keep]))), job.data.id, job.miner, explains)

    def table(self, rows: pa.Table) -> pa.Table:
        """Score rows. The columns are the id, the kept ones, the prediction, any `is_hard` and any contributions."""
        scores = self.model.scores(rows)
        predicted = {name: pa.array(values) for name, values in self.values(scores).items()}
        if self.explains:
            predicted |= contribution_columns(self.model, rows, scores)

        rows = spelled_as(rows, [*self.keep, self.required_id])
        if self.required_id:
            require(rows, self.required_id, "data.id")
        for name in self.keep:
            require(rows, name, "task.keep")
            if name in predicted:
                raise ConfigError(f"task.keep: the output has a column '{name}' of its own. Leave that one out.")
        return pa.table(id_column(self.model, rows, predicted) | {name: rows[name] for name in self.keep} | predicted)

    def values(self, scores: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """The columns that follow from the scores alone."""
        values = predicted_values(self.model, scores)
        if self.miner:
            values[IS_HARD] = np.asarray(self.miner.of_probabilities(centred(scores, self.model.threshold)), bool)
        return values
