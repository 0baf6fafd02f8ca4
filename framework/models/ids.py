"""The column of row keys that predictions carry."""

from collections.abc import Collection

import pyarrow as pa

from framework.contracts import Model
from framework.core.errors import ConfigError
from framework.data.header import spelled_as


def id_column(model: Model, rows: pa.Table, predicted: Collection[str]) -> dict[str, pa.ChunkedArray]:
    """The rows' ids by the column's name, or nothing if the model or the rows have none.

    `predicted` names the columns that stand beside it in the output.
    """
    rows = spelled_as(rows, [model.id])
    if not model.id or model.id not in rows.column_names:
        return {}
    if model.id in predicted:
        raise ConfigError(f"data.id: the output has a column '{model.id}' of its own. Rename the id column.")
    return {model.id: rows[model.id]}
