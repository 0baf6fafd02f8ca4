"""Finds the text columns that name a row and do not describe it. A model can only learn them by heart."""

import logging
from collections.abc import Mapping
from dataclasses import replace

from framework.contracts.settings import DataSettings
from framework.data.header import key_of
from framework.data.schema import Schema

log = logging.getLogger(__name__)

_FEWEST_ROWS = 50
_DISTINCT_SHARE = 0.5


def looks_like_one(distinct: int, rows: int) -> bool:
    """Whether a text column with so many distinct values in so many rows looks like an identifier."""
    return rows >= _FEWEST_ROWS and distinct > _DISTINCT_SHARE * rows


def left_out(schema: Schema, data: DataSettings, distinct: Mapping[str, int], rows: int) -> Schema:
    """The schema without its identifiers, which a warning names. `distinct` counts each text column's values.

    A column that `data.text_columns` declares stays, and so do all if no other column would be left.
    """
    declared = set(map(key_of, data.text_columns))
    found = [name for name, count in distinct.items() if looks_like_one(count, rows) and key_of(name) not in declared]
    if not found or len(found) == len(schema.columns):
        return schema
    log.warning(
        "Left out as identifiers, since most of their values are distinct: %s. "
        "To keep one, add it to data.text_columns.",
        ", ".join(f"'{name}'" for name in found),
    )
    columns = [name for name in schema.columns if name not in found]
    categories = {name: values for name, values in schema.categories.items() if name not in found}
    return replace(schema, columns=columns, categories=categories)
