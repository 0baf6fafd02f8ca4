"""The schema as far as the settings and the label decide it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from framework.contracts import Problem
from framework.data import labels, libsvm
from framework.data.columns import require
from framework.data.examples import Examples
from framework.data.header import spelled_as
from framework.data.schema import Schema
from framework.errors import ConfigError, suggest
from framework.settings import DataSettings

MOST_CLASSES = 10_000


@dataclass(frozen=True)
class Roles:
    label: str
    label_values: Sequence[Any]
    weight: str | None
    group: str | None
    features: Sequence[str]
    """Empty for libsvm data."""
    wanted: Literal["classification", "regression"] | None


def assign_roles(examples: Examples, data: DataSettings, base: Schema | None) -> Roles:
    """Also takes the dropped columns and the rows without a label out of the examples."""
    is_sparse = libsvm.is_sparse(examples.table)
    label = data.label or (base and base.label) or (libsvm.LABEL if is_sparse else None)
    if not label:
        raise ConfigError(f"data.label is not set. Add data.label=<column>. {suggest('', examples.table.column_names)}")
    examples.table = spelled_as(examples.table, [label, data.weight, data.group, *data.drop, *data.text_columns])
    examples.keep_labelled(label)
    table = examples.table
    for key, names in (("data.drop", data.drop), ("data.text_columns", data.text_columns)):
        for name in names:
            require(table, name, key)
    group = data.group or (libsvm.GROUP if is_sparse and table[libsvm.GROUP].null_count == 0 else None)
    for key, column in (("data.weight", data.weight), ("data.group", group)):
        if column == label:
            raise ConfigError(f"{key} names the label '{label}'. Choose another column.")
    others = (label, data.weight, group)
    examples.table = table.drop_columns([name for name in set(data.drop) if name not in others])
    features = [] if is_sparse else [name for name in examples.table.column_names if name not in others]
    if not features and not is_sparse:
        raise ConfigError("No column is left to learn from. Check data.drop and data.delimiter.")
    return Roles(label, labels.distinct(table, label), data.weight, group, features, data.problem)


def outline(roles: Roles, problem: Problem | None, base: Schema | None, class_count: int | None) -> Schema:
    values, columns = roles.label_values, {"label": roles.label, "weight": roles.weight, "group": roles.group}
    if base and problem not in (None, base.problem):
        raise ConfigError(f"The base model is for {base.problem}, and the objective is for {problem}. Remove it.")
    problem = base.problem if base else problem or _problem(roles)
    if problem == "ranking" and not roles.group:
        raise ConfigError("Ranking needs to know which rows compete. Add data.group=<column>.")
    schema = base or Schema(
        problem, classes=_classes(roles.label, values, problem, class_count), columns=roles.features
    )
    # A model from elsewhere knows how many classes it has, but not what they are called.
    if base and base.label is None and len(values) == len(base.classes):
        schema = replace(schema, classes=values)
    return replace(schema, **columns)  # type: ignore[arg-type]


def _problem(roles: Roles) -> Problem:
    if roles.wanted == "classification":
        return "binary" if len(roles.label_values) <= 2 else "multiclass"
    return roles.wanted or ("ranking" if roles.group else labels.guess_problem(roles.label_values))


def _classes(label: str, values: Sequence[Any], problem: Problem, count: int | None) -> Sequence[Any]:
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
