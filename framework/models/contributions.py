"""Explains predictions: how much each column has added to a row's score."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from framework.contracts import Model
from framework.core.errors import ConfigError
from framework.data.model import TableModel
from framework.models import metrics

BIAS = "bias"
MOST_FEATURES = 10_000

_VALUES_AT_ONCE = 2**22


def check_explainable(model: Model) -> TableModel:
    """The model, if it can give contributions. Otherwise it raises ConfigError."""
    if not isinstance(model, TableModel) or type(model).explain_features is TableModel.explain_features:
        raise ConfigError("This model gives no contributions. Models of trainer=xgboost and trainer=lightgbm do.")
    if (model.schema.width or 0) > MOST_FEATURES:
        raise ConfigError(
            f"Contributions take a column for each feature, up to {MOST_FEATURES:,}, and this model has "
            f"{model.schema.width:,}. Use its library on the rows that you want explained."
        )
    if BIAS in model.schema.columns:
        raise ConfigError(
            f"The model has a column '{BIAS}', and contribution_{BIAS} is the part that no column explains. "
            "Rename the column and train again."
        )
    return model


def contribution_columns(model: Model, rows: pa.Table, scores: NDArray[Any]) -> dict[str, pa.Array]:
    """`contribution_<column>` for each of the model's columns, and `contribution_bias`. `scores` are the rows' own.

    A row's values add up to its margin: of the second of two classes, or of the predicted one among more.
    """
    model = check_explainable(model)
    if not model.classes and scores.ndim > 1:
        raise ConfigError(
            "This model predicts several values a row, and contributions explain one. Train one for each."
        )
    schema = model.schema
    features = schema.encode(rows, Counter())  # scoring has counted the unseen categories already
    owners = [*(map(str, range(schema.width)) if schema.width else (column for _, column in schema.features)), BIAS]
    predicted = metrics.decisions(scores, None) if model.problem == "multiclass" else None

    values = np.empty((len(rows), len(owners)))
    step = max(1, _VALUES_AT_ONCE // (len(owners) * max(1, len(model.classes))))
    for start in range(0, len(rows), step):
        block = slice(start, start + step)
        found = model.explain_features(features[block])
        values[block] = found if predicted is None else found[np.arange(len(found)), predicted[block]]

    positions = defaultdict(list)  # a date is several features
    for position, owner in enumerate(owners):
        positions[owner].append(position)
    return {f"contribution_{owner}": pa.array(values[:, own].sum(axis=1)) for owner, own in positions.items()}
