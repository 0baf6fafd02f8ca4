"""An objective on the training rows, with its derivatives checked and weighted."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framework.contracts import Objective
from framework.core.errors import ConfigError
from framework.data.examples import Part
from framework.data.schema import Schema
from framework.models.chosen import Chosen, ComponentError
from framework.trainers.boosting import start

Array = NDArray[Any]


class Loss:
    """An objective with the training rows' labels and weights. The constructor raises what a first round would."""

    def __init__(self, objective: Chosen[Objective], schema: Schema, train: Part) -> None:
        if schema.problem == "ranking":
            raise ConfigError(
                f"{objective.title} sees no groups, so it cannot rank. Choose a loss with trainer.params.objective."
            )
        objective.check_suits(schema.problem)
        self._objective = objective
        self._labels = train.labels
        self._weights = train.weights

        labels = np.arange(len(schema.classes)) if schema.classes else np.unique(train.labels)
        weights = np.bincount(labels.searchsorted(train.labels), train.weights, len(labels))
        distinct = schema.problem, labels.astype(np.float64), weights
        margins = start.usual(*distinct)
        with suppress(ComponentError):  # the search may try margins that training never reaches
            margins = start.best(self._derivatives, *distinct)
        self.initial_margins: list[float] = margins.tolist()

        first, second = self.gradients(start.for_rows(margins, len(train)))
        if first.any() and not second.any():
            raise objective.fault("returned only 0 as second derivatives, so no tree can grow: return 1 instead")

    def gradients(self, margins: Array) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The weighted derivatives, as the libraries take them."""
        pair = self._derivatives(self._labels, margins)
        if self._weights is not None:
            pair = (pair[0].T * self._weights).T, (pair[1].T * self._weights).T
        with np.errstate(over="ignore"):
            first, second = (each.astype(np.float32, order="C") for each in pair)
        if np.isinf(first).any() or np.isinf(second).any():
            raise self._objective.fault("returned derivatives that are too large for a float32")
        return first, second

    def _derivatives(self, labels: Array, margins: Array) -> tuple[Array, Array]:
        objective = self._objective
        with objective.called():
            result: Any = objective.component(labels.astype(np.float64), margins.astype(np.float64))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise objective.fault(f"returned a {type(result).__name__}, where a pair of derivatives is needed")
        first = self._checked(result[0], "first", margins.shape)
        second = self._checked(result[1], "second", margins.shape)
        if second.min() < 0:
            raise objective.fault("returned negative second derivatives: clip them, as with np.maximum(second, 1e-6)")
        return first, second

    def _checked(self, given: Any, which: str, shape: tuple[int, ...]) -> Array:
        fault = self._objective.fault
        try:
            values = np.asarray(given, np.float64)
        except (TypeError, ValueError):
            raise fault(f"returned {which} derivatives that are no array of numbers") from None
        if values.shape != shape:
            raise fault(f"returned {which} derivatives of shape {values.shape}, where {shape} is needed")
        if not np.isfinite(values).all():
            raise fault(f"returned {which} derivatives that are NaN or infinite")
        return values
