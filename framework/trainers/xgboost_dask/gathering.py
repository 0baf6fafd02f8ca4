"""Brings the workers' labels and predictions to the driver, where objectives and metrics see all rows as one table.

So a metric is exact, and the workers need no plugin.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from framework.data.examples import Part
from framework.trainers.xgboost.boosting import Gradients
from framework.trainers.xgboost_dask.cluster import Cluster


def labelled_rows(cluster: Cluster, side: str) -> Part:
    """The rows of `train` or `valid` without their features, share after share."""
    parts: list[Part] = [part for part in cluster.on_all("labelled_rows", side) if len(part)]
    weights = [np.ones_like(part.labels) if part.weights is None else part.weights for part in parts]
    groups: list[NDArray[Any]] = []
    for part in parts:
        if part.groups is not None:  # each share numbers its own groups, and no group spans two
            groups.append(part.groups + (groups[-1][-1] + 1 if groups else 0))
    labels = np.concatenate([part.labels for part in parts])
    return Part(None, labels, np.concatenate(weights), np.concatenate(groups) if groups else None)


class SpreadLearner:
    """The workers' boosters as one, with its rows in the order of `labelled_rows`."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._ends: dict[str, NDArray[Any]] = {}

    def predictions(self, name: str, as_margins: bool) -> NDArray[np.float32]:
        shares = self._cluster.on_all("predictions", name, as_margins)
        self._ends[name] = np.cumsum([len(share) for share in shares])
        return np.concatenate([share for share in shares if len(share)])

    def run_round(self, number: int, rate: float | None = None, gradients: Gradients | None = None) -> dict[str, float]:
        shares: list[Any] = [None] * len(self._cluster)
        if gradients is not None:
            shares = list(zip(*(np.split(each, self._ends["train"][:-1]) for each in gradients), strict=True))
        return dict(self._cluster.on_each("run_round", [(number, rate, own) for own in shares])[0])
