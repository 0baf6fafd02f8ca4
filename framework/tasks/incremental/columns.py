"""Settles which columns the loop takes in, where no champion's schema does so as it stands."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace

import pyarrow as pa

from framework.contracts.settings import DataSettings
from framework.data import identifiers, marks, transforms
from framework.data.columns import as_text, kind_of
from framework.data.examples import Examples
from framework.data.header import key_of, spelled_as
from framework.data.outline import assign_roles
from framework.data.schema import Schema
from framework.tasks.incremental.rules import Rules
from framework.tasks.incremental.uniform import kinds_in, styles_in, with_kinds

log = logging.getLogger(__name__)


def revised(schema: Schema, data: DataSettings) -> Schema:
    """The champion's schema as a refit uses it, which may drop columns, or take them as text from now on."""
    keys = {key_of(name) for name in (data.id, data.split_by) if name}
    dropped = keys.union(map(key_of, data.drop))
    texts = set(map(key_of, data.text_columns))
    columns = [name for name in schema.columns if key_of(name) not in dropped]
    categories = [name for name in columns if name in schema.categories or key_of(name) in texts]
    dates = [name for name in columns if name in schema.dates and name not in categories]
    inputs = {n: "text" if key_of(n) in texts else kind for n, kind in schema.inputs.items() if key_of(n) not in keys}
    return replace(schema, columns=columns, categories=dict.fromkeys(categories, ()), dates=dates, inputs=inputs)


def transformed(examples: Examples, data: DataSettings, former: Schema | None) -> Schema:
    """A schema with new transforms, from a first batch. `former` is that of a champion that has others, or none.

    The champion's inputs stay, since the gate must score it. Further columns join only if the transforms use them.
    """
    kinds = {}
    if former:
        kinds = dict(former.inputs) or {name: former.kind_of(name) for name in former.columns}
        table = spelled_as(examples.table, kinds)
        fields = (marks.marked(f, {marks.AS_TEXT: True}) if kinds.get(f.name) == "text" else f for f in table.schema)
        examples.table = pa.Table.from_arrays(table.columns, schema=pa.schema(fields))
        data = replace(data, drop=[*data.drop, *(name for name in table.column_names if name not in former.columns)])
        data = replace(data, weight=data.weight or former.weight, group=data.group or former.group)
    roles = assign_roles(examples, data, None)
    schema = roles.transformed
    assert schema
    dates = {**(former.input_dates or former.conventions.dates if former else {}), **schema.input_dates}
    schema = replace(schema, columns=roles.features, inputs={**schema.inputs, **kinds}, input_dates=dates)
    return replace(schema, weight=roles.weight, group=roles.group)


def of_stored(rows: pa.Table, rules: Rules, data: DataSettings, others: Collection[str | None]) -> Schema:
    """The schema by which a cycle's rows were taken in. `others` are the label, weight and group."""
    kinds = {name: kind for name, kind in kinds_in(rows).items() if name not in (*others, *rules.keys)}
    schema = Schema("regression", weight=data.weight, group=data.group)
    if not rules.transforms:
        return with_kinds(schema, kinds)
    dates = styles_in(rows)
    return replace(schema, columns=rules.features, transforms=rules.transforms, inputs=kinds, input_dates=dates)


def without_identifiers(schema: Schema, data: DataSettings, rows: pa.Table) -> Schema:
    """The schema without the columns that are identifiers in these uniform rows."""
    return identifiers.left_out(schema, data, _distinct_texts(schema, rows), len(rows))


def warn_of_identifiers(schema: Schema, data: DataSettings, rows: pa.Table) -> None:
    """Warn of the identifiers among columns that are settled. Dropping one would change every row's hash."""
    declared = set(map(key_of, data.text_columns))
    counts = _distinct_texts(schema, rows)
    found = [n for n in counts if identifiers.looks_like_one(counts[n], len(rows)) and key_of(n) not in declared]
    if found:
        log.warning(
            "data.identifiers=drop acts on the first cycle only, so these columns stay: %s. "
            "To be rid of one, add it to data.drop under task.warm_start=refit.",
            ", ".join(f"'{name}'" for name in found),
        )


def unwanted(schema: Schema, rows: pa.Table) -> Sequence[str]:
    """The inputs and results of the schema's transforms that the model does not take."""
    given = transforms.applied(schema, rows[:1], set()).column_names
    return sorted({*schema.inputs, *given}.difference(schema.columns))


def _distinct_texts(schema: Schema, rows: pa.Table) -> dict[str, int]:
    """The number of distinct values in each of the model's text columns."""
    texts = list(schema.categories)
    if schema.transforms:
        rows = transforms.applied(schema, rows, set())
        texts = [name for name in schema.columns if kind_of(rows, name) == "text"]
    return {name: len(as_text(rows, name)[0]) for name in texts}
