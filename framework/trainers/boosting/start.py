"""Finds the constant prediction from which a model with a custom objective starts.

It is the one that the objective likes best. From any other, the first rounds would go into shifting all rows alike,
which can worsen the monitored metric for long enough to stop the run early.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framework.contracts import Problem

Array = NDArray[Any]
Derivatives = Callable[[Array, Array], tuple[Array, Array]]

_RAREST = 1e-6  # the share that a class without rows is given
_TOLERANCE = 1e-6


def usual(problem: Problem, labels: Array, weights: Array) -> Array:
    """The best margins under the log loss or the squared error. `labels` are distinct, and include every class."""
    if problem == "regression":
        return np.array([np.average(labels, weights=weights)])
    logs = np.log(np.maximum(weights / weights.sum(), _RAREST))
    return np.asarray(logs[1:] - logs[0] if problem == "binary" else logs - logs.mean())


def for_rows(margins: Array, count: int) -> Array:
    """Constant margins in the shape that an objective takes."""
    return np.tile(margins, (count, 1)) if len(margins) > 1 else np.full(count, margins[0])


def best(derivatives: Derivatives, problem: Problem, labels: Array, weights: Array) -> Array:
    """The margins at which the first derivatives add up to 0, or the `usual` ones if none are found."""

    def sums(margins: Array) -> tuple[Array, Array, bool]:
        first, second = ((each.T * weights).T for each in derivatives(labels, for_rows(margins, len(labels))))
        slope = first.sum(axis=0)
        return slope, second.sum(axis=0), bool((np.abs(slope) <= _TOLERANCE * np.abs(first).sum(axis=0)).all())

    margins = start = usual(problem, labels, weights)
    if problem == "regression":  # by halving, since a loss such as the pinball loss has no useful second derivative
        low, high = labels[0], labels[-1]
        for _ in range(40):
            slope, _, is_flat = sums(margins)
            if is_flat:
                break
            low, high = (low, margins[0]) if slope > 0 else (margins[0], high)
            margins = np.array([(low + high) / 2])
        return margins
    for _ in range(200 if weights.all() else 0):  # a class without rows has no best margin
        slope, bend, is_flat = sums(margins)
        if is_flat:
            return margins
        margins = margins - np.clip(slope / np.maximum(2 * bend, 1e-30), -0.1, 0.1)
    return start
