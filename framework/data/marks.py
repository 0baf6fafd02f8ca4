"""Notes that the reader leaves on a column, in its field's metadata, for whatever converts the column later."""

import json
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

UNTYPED = b"untyped"
"""The column comes from a text file, so its text may stand for numbers."""
AS_TEXT = b"as text"
"""The column holds categories, whatever they look like."""
DAY_FIRST = b"day first"
"""The order of day and month, where it is known."""
TIMEZONE = b"timezone"
"""The zone of the times that name none."""
DECIMAL = b"decimal"
"""The decimal mark, where it is set or a text file showed it. In an untyped column it is a point by now."""
MISSING = b"missing"
"""The values that stand for a missing one, where `data.missing` is set."""
LITERAL = b"literal"
"""Whether `NA` and its like are values, where `data.literal_columns` is set."""


def has(field: pa.Field, mark: bytes) -> bool:
    return mark in (field.metadata or {})


def value_of(field: pa.Field, mark: bytes, default: Any = None) -> Any:
    """The value of a field's mark, or `default` if it has none."""
    stored = (field.metadata or {}).get(mark)
    return json.loads(stored) if stored else default


def marked(field: pa.Field, values: Mapping[bytes, Any]) -> pa.Field:
    """The field with these marks set. None removes a mark."""
    kept = {mark: value for mark, value in (field.metadata or {}).items() if mark not in values}
    added = {mark: json.dumps(value).encode() for mark, value in values.items() if value is not None}
    return field.with_metadata(kept | added)
