"""The schema as far as the settings and the label decide it."""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Literal

import pyarrow as pa

from framework.contracts import Problem
from framework.contracts.settings import DataSettings
from framework.core.errors import ConfigError, suggest
from framework.data import labels, transforms
from framework.data.columns import require
from framework.data.conventions import Conventions, conventions_of
from framework.data.examples import Examples
from framework.data.formats import libsvm
from framework.data.header import count_unnamed, key_of, layout_hint, spelled_as
from framework.data.schema import Schema

log = logging.getLogger(__name__)

MOST_CLASSES = 10_000


@dataclass(frozen=True)
class Roles:
    """Which columns are the label, weight, group and features, and what the label holds."""

    label: str
    label_values: Sequence[Any]
    weight: str | None
    group: str | None
    features: Sequence[str]
    """The feature columns' names. Empty for libsvm data."""
    wanted: Literal["classification", "regression"] | None
    """The value of `data.problem`."""
    decimal: str | None
    """A comma, if some file showed decimal commas that the model must remember. Otherwise None."""
    unnamed_columns: int | None
    transformed: Schema | None = None
    """For a new model with transforms, a schema that holds them and their inputs. `features` is what they give."""


def assign_roles(examples: Examples, data: DataSettings, base: Schema | None) -> Roles:
    """Give each column its role, and take the dropped columns and the rows without a label out of the examples."""
    if data.text:
        raise ConfigError(
            "data.text is for a trainer that learns from text, and this one takes a table. "
            "Add trainer=transformers, or remove data.text."
        )
    is_sparse = libsvm.is_sparse(examples.table)
    label = data.label or (base and base.label) or (libsvm.LABEL if is_sparse else None)
    if not label:
        raise ConfigError(f"data.label is not set. Add data.label=<column>. {suggest('', examples.table.column_names)}")
    lists = {f"data.{key}": getattr(data, key) for key in ("drop", "text_columns", "literal_columns")}
    named = [label, data.weight, data.group, data.id, data.split_by, *chain(*lists.values())]
    examples.table = spelled_as(examples.table, named)
    examples.keep_labelled(label)
    table = examples.table
    # Two settings may spell one column in two ways, and the table has only one of them.
    data = replace(
        data, id=_as_in(table, data.id), split_by=_as_in(table, data.split_by), time=_as_in(table, data.time)
    )
    group = data.group or (libsvm.GROUP if is_sparse and table[libsvm.GROUP].null_count == 0 else None)
    if is_sparse and not group and table[libsvm.GROUP].null_count < len(table):
        log.warning("Only some lines have a qid, so all of them are ignored. For ranking, give every line one.")
    not_features = {"weight": data.weight, "group": group, "id": data.id, "split_by": data.split_by}
    for key, column in (not_features | {"time": data.time}).items():
        if column == label:
            raise ConfigError(f"data.{key} names the label '{label}'. Choose another column.")
    examples.read_keys(data)

    others = {label, *filter(None, not_features.values())}
    columns = [] if is_sparse else [name for name in table.column_names if name not in others]
    transformed = None
    if data.transforms and not base:
        transformed = _transformed(table.select(columns), data, others, _conventions(data, examples.decimal))
        columns = list(transformed.columns)
    if not (base and base.transforms):  # those may make columns that are not known yet
        for key, names in lists.items():
            for name in names:
                if name not in columns:
                    require(table, name, key)
    model = transformed or base
    inputs = model.inputs if model else {}
    dropped = set(data.drop).difference(others, inputs)
    examples.table = table.select([name for name in table.column_names if name not in dropped])
    features = [name for name in columns if name not in data.drop]
    if not features and not is_sparse:
        hint = layout_hint(table.column_names) or "Check data.drop and data.delimiter."
        raise ConfigError(f"No column is left to learn from. {hint}")
    unnamed = count_unnamed(table.column_names) if data.header is False else None
    values = labels.distinct(table, label)
    return Roles(label, values, data.weight, group, features, data.problem, examples.decimal, unnamed, transformed)


def _as_in(table: pa.Table, name: str | None) -> str | None:
    """A column's name as the table spells it, or as it is given if the table has no such column."""
    respelled = spelled_as(table, [name]).column_names
    return str(table.column_names[respelled.index(name)]) if name in respelled else name


def _transformed(rows: pa.Table, data: DataSettings, reserved: Collection[str], conventions: Conventions) -> Schema:
    """A schema with the transforms of a new model, their inputs among `rows`, and all the columns that they give."""
    if not rows.num_columns:
        raise ConfigError("data.transforms needs named columns beside the label, as in CSV or Parquet. Remove it.")
    schema = Schema("regression", conventions=conventions, transforms=transforms.to_store(data.transforms))
    schema = transforms.with_inputs(schema, rows, data.drop)
    if taken := [name for name in schema.columns if name in reserved]:
        raise ConfigError(f"data.transforms gives a column '{taken[0]}', which has another role. Give it another name.")
    return schema


def _conventions(data: DataSettings, decimal: str | None) -> Conventions:
    return conventions_of(data).with_found_decimal(decimal)


def outline(
    roles: Roles, data: DataSettings, problem: Problem | None, base: Schema | None, class_count: int | None
) -> Schema:
    """A new schema, whose columns have no kinds yet, or else the base model's with these roles."""
    values = roles.label_values
    if base and problem not in (None, base.problem):
        raise ConfigError(f"The base model is for {base.problem}, and the objective is for {problem}. Remove it.")
    problem = base.problem if base else problem or _problem(roles)
    if problem == "ranking" and not roles.group:
        fix = "Add data.group=<column>." if roles.features else "Put qid:<number> after the label on every line."
        raise ConfigError(f"Ranking needs to know which rows compete. {fix}")
    if base and data.transforms and transforms.to_store(data.transforms) != list(base.transforms):
        raise ConfigError(
            "data.transforms differs from the base model's, whose trees depend on its own. "
            "Remove it to keep those, or train without trainer.base_model."
        )
    schema = base or replace(
        roles.transformed or Schema(problem),
        problem=problem,
        classes=_classes(roles.label, values, problem, class_count),
        columns=roles.features,
    )
    # A model from elsewhere knows how many classes it has, but not what they are called.
    if base and base.label is None and len(values) == len(base.classes):
        schema = replace(schema, classes=values)
    for note in _overruled(roles, data, schema, base):
        log.warning("%s", note)
    conventions = _conventions(data, roles.decimal)
    conventions = replace(conventions, unnamed_columns=conventions.unnamed_columns or roles.unnamed_columns)
    schema = replace(schema, conventions=conventions, id=data.id or schema.id)
    return replace(schema, label=roles.label, weight=roles.weight, group=roles.group)


def _overruled(roles: Roles, data: DataSettings, schema: Schema, base: Schema | None) -> Iterator[str]:
    """Warnings for the settings and columns that something else leaves without effect."""
    if data.problem and data.problem != ("classification" if schema.classes else schema.problem):
        cause = "base model" if base else "objective"
        yield f"data.problem={data.problem} has no effect, since the {cause} is for {schema.problem}."
    if data.valid:
        for key in ("valid_fraction", "split", "seed"):
            if getattr(data, key) not in (getattr(DataSettings, key), 0):
                yield f"data.{key} has no effect, since data.valid is set."
    elif data.seed and data.split == "time":
        yield "data.seed has no effect, since data.split=time leaves nothing to chance."
    if data.time and data.split != "time":
        yield f"data.time has no effect under data.split={data.split}. Add data.split=time to hold out by it."
    if not base or not base.columns:
        return
    kinds = {key_of(name): base.kind_of(name) for name in base.columns}
    kinds |= {key_of(name): kind for name, kind in base.inputs.items()}
    for key, name in (("data.id", data.id), ("data.split_by", data.split_by)):
        if name and key_of(name) in kinds:
            yield f"{key}: '{name}' stays a feature, since the base model has it as one."
    if extra := [name for name in roles.features if key_of(name) not in kinds and name != base.id]:
        yield f"The base model lacks the columns {', '.join(extra[:10])}, so they are left out. data.drop confirms it."
    if fixed := [name for name in data.text_columns if kinds.get(key_of(name), "text") != "text"]:
        yield f"data.text_columns has no effect on {', '.join(fixed[:10])}, since the base model fixes their kind."


def _problem(roles: Roles) -> Problem:
    """The problem that `data.problem`, the groups or the label's values call for."""
    if roles.wanted == "classification":
        return "binary" if len(roles.label_values) <= 2 else "multiclass"
    if roles.wanted:
        return roles.wanted
    return "ranking" if roles.group else labels.guess_problem(roles.label_values)


def _classes(label: str, values: Sequence[Any], problem: Problem, count: int | None) -> Sequence[Any]:
    """The classes of a new model, checked against `count`, the number that the trainer's settings expect."""
    if problem not in ("binary", "multiclass"):
        return ()
    if count and set(values) <= set(range(count)):
        return list(range(count))
    expected = 2 if problem == "binary" else count
    if len(values) < 2:
        raise ConfigError(f"The label '{label}' is '{values[0]}' in every row, so there is nothing to learn.")
    if len(values) > MOST_CLASSES:
        raise ConfigError(f"The label '{label}' has over {MOST_CLASSES:,} classes, the limit. Check data.label.")
    if expected not in (None, len(values)):
        raise ConfigError(
            f"The label '{label}' has {len(values)} distinct values, and the trainer's settings expect {expected}. "
            "Remove the objective and num_class, and they will follow from the label."
        )
    return values
