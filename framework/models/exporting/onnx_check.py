"""Runs an ONNX file against its model, so that what the conversion gets wrong is refused and never exported."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime
import pyarrow as pa
from numpy.typing import NDArray

from framework.data.model import TableModel
from framework.data.portable import CannotExportError, Forest, Split
from framework.data.schema import Schema
from framework.models.exporting import rules
from framework.models.exporting.onnx_features import UNNAMED
from framework.models.scoring import prediction_columns

_TOLERANCE = 1e-5
_MOST_ROWS = 2000
_MOST_CELLS = 4_000_000
_MISSING_SHARE = 0.1


def check(content: bytes, model: TableModel, forest: Forest) -> None:
    """Raise CannotExportError unless both give the same scores, on rows that are made up to lie around the splits."""
    schema = model.schema
    inputs = _made_up(schema, forest)
    if schema.width:
        matrix = inputs[UNNAMED]
        features = np.where(np.isin(matrix, np.array(rules.missing_numbers(schema), np.float32)), np.nan, matrix)
    else:
        rows = pa.table({name: _column(schema, name, values[:, 0]) for name, values in inputs.items()})
        features = schema.encode(rows, Counter())
    expected = prediction_columns(model, model.score_features(features))

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    outputs = dict(zip((each.name for each in session.get_outputs()), session.run(None, inputs), strict=True))
    if model.classes:
        del expected["prediction"]  # at a tie, the last digit decides it
    for name, column in expected.items():
        wanted = column.to_numpy()
        usual_size = max(1, np.median(np.abs(wanted)))  # a score near 0 may be the sum of large terms
        is_close = np.isclose(outputs[name], wanted, rtol=_TOLERANCE, atol=_TOLERANCE * usual_size, equal_nan=True)
        if not is_close.all():
            row = int(is_close.argmin())
            raise CannotExportError(
                f"ONNX does not reproduce this model: in a trial, its {name} was {outputs[name][row]:.8g} where the "
                f"model gives {wanted[row]:.8g}. Use task.to=mlflow, which runs the model's own library."
            )


def _made_up(schema: Schema, forest: Forest) -> dict[str, NDArray[Any]]:
    """Inputs for the graph. The same model always gets the same ones."""
    random = np.random.default_rng(0)
    count = max(1, min(_MOST_ROWS, _MOST_CELLS // (schema.width or len(schema.features))))
    tested: dict[int, set[float]] = defaultdict(set)
    for tree in forest.trees:
        for node in tree:
            if isinstance(node, Split):
                tested[node.feature].update(node.test if isinstance(node.test, Sequence) else [node.test])
    declared = rules.missing_numbers(schema)

    def numbers(feature: int) -> NDArray[np.float32]:
        """Values at the feature's splits and just below them, and some missing ones."""
        at = np.array([0, *declared, *sorted(tested[feature])], np.float32)
        candidates = np.concatenate([at, np.nextafter(at, np.float32(-np.inf))])
        values: NDArray[np.float32] = random.choice(candidates[np.isfinite(candidates)], count)
        values[random.random(count) < _MISSING_SHARE] = np.nan
        return values

    if schema.width:
        matrix = np.full((count, schema.width), np.nan, np.float32)
        for feature in list(tested):
            matrix[:, feature] = numbers(feature)
        return {UNNAMED: matrix}

    first_feature = {column: position for position, (_, column) in reversed(list(enumerate(schema.features)))}
    inputs: dict[str, NDArray[Any]] = {}
    for name, feature in first_feature.items():
        match schema.kind_of(name):
            case "text":
                texts = [*schema.categories[name], *schema.conventions.missing, "", "an unseen category"]
                inputs[name] = random.choice(np.array(texts, object), count)
            case "date":
                moments = np.floor(numbers(feature).astype(np.float64).clip(-1e10, 1e10))
                inputs[name] = moments + random.integers(0, 86400, count) * random.choice([0, 1, 365], count)
                inputs[name][np.isin(inputs[name], np.concatenate(rules.missing_dates(schema, name)))] = np.nan
            case "number":
                inputs[name] = numbers(feature)
    return {name: values[:, None] for name, values in inputs.items()}


def _column(schema: Schema, name: str, values: NDArray[Any]) -> pa.Array:
    """One of the graph's inputs as a column that the schema reads."""
    column = pa.array(values, from_pandas=True)
    if schema.kind_of(name) != "date":
        return column
    return column.cast(pa.int64()).cast(pa.timestamp("s", "UTC"))
