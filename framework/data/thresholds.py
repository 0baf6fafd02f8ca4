"""Puts `model.threshold` into a new model's schema."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framework.contracts.settings import Threshold
from framework.core.errors import ConfigError
from framework.data.schema import Schema


def with_threshold(schema: Schema, wanted: Threshold | None, valid_counts: NDArray[np.intp]) -> Schema:
    """The schema with the wanted threshold, or else with its base model's rule.

    `valid_counts` has the number of validation rows of each class.
    """
    wanted = wanted or schema.threshold_from or schema.threshold
    if wanted is None:
        return schema
    if schema.problem != "binary":
        raise ConfigError(f"model.threshold decides between two classes, and this is {schema.problem}. Remove it.")
    if wanted != "f1":
        return replace(schema, threshold=wanted, threshold_from=None)
    if not valid_counts.all():
        raise ConfigError(
            "model.threshold=f1 is chosen on the validation rows, which need rows of both classes. "
            "Hold out more rows, with data.valid_fraction, data.valid or fewer folds, or give a number such as 0.2."
        )
    return replace(schema, threshold=None, threshold_from="f1")


def identity(schema: Schema) -> dict[str, Any]:
    """What the threshold adds to the run's identity."""
    rule = schema.threshold_from or schema.threshold
    return {"model.threshold": rule} if rule else {}
