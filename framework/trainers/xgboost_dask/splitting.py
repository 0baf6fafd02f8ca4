"""The decisions about a cluster's rows that no worker can make from its own share."""

import numpy as np

from framework.contracts.settings import DataSettings
from framework.data import identifiers, sides
from framework.data.schema import Schema
from framework.trainers.xgboost_dask.cluster import Cluster
from framework.trainers.xgboost_dask.share import ColumnSummary


def without_identifiers(cluster: Cluster, data: DataSettings, schema: Schema, rows: int) -> Schema:
    """Leave out the text columns that are identifiers over all shares, and return the schema without them."""
    shares = cluster.on_all("texts")
    distinct = {name: len({text for share in shares for text in share[name]}) for name in schema.categories}
    schema = identifiers.left_out(schema, data, distinct, rows)
    cluster.on_all("keep_columns", schema.columns)
    return schema


def divide(cluster: Cluster, data: DataSettings) -> tuple[list[ColumnSummary], float | None]:
    """Split the rows as one machine would. Returns each share's report, and the time of the last training row.

    Folds and a split by time depend on all rows, so for those the driver gathers each row's keys.
    """
    if sides.is_row_by_row(data):
        return cluster.on_all("divide", None), None
    shares = cluster.on_all("keys")
    keys = sides.Keys.joined(shares)
    chosen = sides.sides_of(data, keys)
    ends = np.cumsum([len(share.rows) for share in shares])[:-1]
    own = zip(np.split(chosen.train, ends), np.split(chosen.valid, ends), strict=True)
    reports = cluster.on_each("divide", [(sides.Sides(train, valid),) for train, valid in own])
    return reports, sides.trained_until(keys, chosen)
