"""Replaces Arrow's string views, in which Polars hands over text and categories. Arrow cannot filter or decode them."""

import pyarrow as pa


def without_views(table: pa.Table) -> pa.Table:
    """The table with ordinary strings in place of string views. Its other columns are not copied."""
    return table.cast(pa.schema((field.with_type(_plain(field.type)) for field in table.schema), table.schema.metadata))


def _plain(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _plain(kind.value_type), kind.ordered)
    return pa.large_string() if pa.types.is_string_view(kind) else kind
