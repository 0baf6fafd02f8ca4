"""Applies a model's transforms, which turn the input's columns into those of its schema.

A transform gets each column in one type, whatever file or data frame it came from. Training settles those types.
"""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from framework.contracts import Transform
from framework.core.errors import ConfigError
from framework.core.secrets import mask
from framework.data import categories
from framework.data.columns import Kind, as_text, kind_of, require_all
from framework.data.header import spelled_as
from framework.data.times import Times, read_times
from framework.registry import TRANSFORMS

if TYPE_CHECKING:
    from framework.data.schema import Schema

Settings = Sequence[Mapping[str, Any]]
Built = Sequence[tuple[str, Transform]]
"""Transforms in their order, each with its registered name."""

_SAMPLE_ROWS = 1000


def build(settings: Settings) -> Built:
    """Build a model's transforms, from among those that are installed or registered by now."""
    try:
        return [(each["type"], TRANSFORMS.build(each, "data.transforms")) for each in settings]
    except ConfigError as error:
        raise ConfigError(
            f"The model needs the transforms that it was trained with. {error} Install their plugin, or name the "
            "module that registers them in custom_imports. In Python, import that module first."
        ) from error


def to_store(settings: Settings) -> list[dict[str, Any]]:
    """The settings of `data.transforms` as a model stores them."""
    stored: list[dict[str, Any]] = json.loads(json.dumps([TRANSFORMS.spelled_out(each) for each in settings]))
    for each in stored:
        if secret := next((name for name, shown in mask(each).items() if shown != each[name]), None):
            raise ConfigError(
                f"data.transforms: the setting '{secret}' of '{each['type']}' seems to be a secret, and a model stores "
                "its transforms' settings. Have the transform read it from the environment, or rename the setting."
            )
    return stored


def with_inputs(schema: Schema, rows: pa.Table, dropped: Collection[str]) -> Schema:
    """The schema of a new model with the inputs of its transforms, and with the columns that they make of those.

    `rows` has every column that may be an input. One that is `dropped` becomes one only if the transforms use it, so
    that prediction does not ask for it in vain.
    """
    kinds: dict[str, Kind] = {}
    styles = {}
    for name in rows.column_names:
        # A column may have been dropped because it cannot be read.
        with suppress(ConfigError) if name in dropped else nullcontext():
            kind = kind_of(rows, name)
            if kind == "date":
                styles[name] = read_times(rows, name, schema.conventions).style
            elif kind == "number" and name in dropped:
                schema.numbers(rows, name, set())
            kinds[name] = kind
    schema = replace(schema, inputs=kinds, input_dates=styles)
    transforms = build(schema.transforms)
    spread = np.linspace(0, len(rows) - 1, min(len(rows), _SAMPLE_ROWS)).astype(np.intp)
    sample = typed(schema, rows.take(spread), set())
    result = _call(transforms, sample)
    _check_row_by_row(transforms, sample, result)

    columns = result.column_names
    features = result.select([name for name in columns if name not in dropped])
    for name in [name for name in kinds if name in dropped]:
        fewer = sample.drop_columns(name)
        with suppress(ConfigError):  # they fail without it
            if _has_columns_of(_call(transforms, fewer), features):
                sample = fewer
    used = sample.column_names
    styles = {name: style for name, style in styles.items() if name in used}
    return replace(schema, columns=columns, inputs={name: kinds[name] for name in used}, input_dates=styles)


def applied(schema: Schema, rows: pa.Table, notes: set[str]) -> pa.Table:
    """What the schema's transforms make of rows whose missing values are null."""
    inputs = typed(schema, rows, notes)
    if not len(rows):  # spare each transform this case
        return pa.table({name: pa.nulls(0) for name in schema.columns})
    result = _call(build(schema.transforms), inputs)
    if absent := [name for name in schema.columns if name not in result.column_names]:
        raise ConfigError(
            f"For these rows the model's transforms give no column '{absent[0]}', as they did for the training rows. "
            "A transform must always give the same columns. If its code has changed, restore that."
        )
    return result


def typed(schema: Schema, rows: pa.Table, notes: set[str]) -> pa.Table:
    """The schema's inputs, in the types that `Transform` promises."""
    rows = spelled_as(rows, schema.inputs)
    require_all(rows, list(schema.inputs))
    dated = replace(schema, conventions=replace(schema.conventions, dates=schema.input_dates))
    columns = {}
    for name, kind in schema.inputs.items():
        if kind == "text":
            texts, indices = categories.with_whole_numbers_merged(*as_text(rows, name))
            columns[name] = pa.array(texts, pa.string()).take(pa.array(indices, mask=indices < 0))
        elif kind == "date":
            columns[name] = _timestamps(dated.times(rows, name, notes))
        else:
            columns[name] = pa.array(schema.numbers(rows, name, notes, np.float64), from_pandas=True)
    return pa.table(columns)


def _timestamps(times: Times) -> pa.Array:
    """Times in their column's zone or, if it has no single one, as their clocks show them."""
    zone = times.style.zone
    seconds = times.moments if zone else times.moments + times.offsets
    micros = pa.array(np.round(seconds * 1e6), from_pandas=True).cast(pa.int64(), safe=False)
    return micros.cast(pa.timestamp("us", zone))


def _call(transforms: Built, table: pa.Table) -> pa.Table:
    """Pass a table through the transforms, and check what each returns."""
    for name, transform in transforms:
        try:
            result = transform(table)
        except Exception as error:
            raise ConfigError(
                f"The transform '{name}' failed: {type(error).__name__}: {error}. "
                f"It was given the columns {', '.join(table.column_names[:20])}. Correct it, or its settings."
            ) from error
        if not isinstance(result, pa.Table):
            raise ConfigError(f"The transform '{name}' returned a {type(result).__name__}. Return a pyarrow.Table.")
        if len(result) != len(table):
            raise ConfigError(
                f"The transform '{name}' turned {len(table):,} rows into {len(result):,}. Return one row for each."
            )
        if len(set(result.column_names)) < result.num_columns:
            raise ConfigError(
                f"The transform '{name}' returned two columns with one name. Replace the first, or rename."
            )
        table = result
    return table


def _check_row_by_row(transforms: Built, sample: pa.Table, result: pa.Table) -> None:
    """Refuse transforms that would give a row other features in prediction, where it comes among other rows."""
    middle = len(sample) // 2
    for start, length in ((0, 1), (middle, 1), (len(sample) - 1, 1), (middle, len(sample))):
        if not _has_columns_of(_call(transforms, sample.slice(start, length)), result.slice(start, length)):
            raise ConfigError(
                "data.transforms: a row's result depends on the other rows, or on chance, so prediction would differ "
                "from training. Keep the rows' order, and give figures such as a column's mean as settings."
            )


def _has_columns_of(table: pa.Table, expected: pa.Table) -> bool:
    """Whether a table has each of the expected columns, with the same values apart from rounding."""
    for name in expected.column_names:
        if name not in table.column_names:
            return False
        if not table[name].equals(expected[name]) and not all(
            map(_is_same, _cells(table, name), _cells(expected, name))
        ):
            return False
    return True


def _cells(table: pa.Table, name: str) -> list[Any]:
    """A column's values, with None for NaN."""
    return [None if cell != cell else cell for cell in table[name].to_pylist()]


def _is_same(one: object, other: object) -> bool:
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-6, abs_tol=1e-12)
    return one == other
