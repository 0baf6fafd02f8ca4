"""Turns the `data` settings into training and validation rows, a schema and an identity."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from framework.contracts import Problem, Setup, Source
from framework.data import labels, libsvm, split
from framework.data.columns import require
from framework.data.examples import Examples, Part
from framework.data.reader import read_batches
from framework.data.schema import Schema, unseen_note
from framework.errors import ConfigError, suggest
from framework.settings import DataSettings

log = logging.getLogger(__name__)

SAMPLE = Path(__file__).with_name("flights_sample.parquet")


@dataclass(frozen=True)
class Dataset:
    name: str
    schema: Schema
    train: Part
    valid: Part | None
    identity: dict[str, Any]
    held_out: Callable[[], Iterator[pa.Table]] | None

    @property
    def facts(self) -> dict[str, Any]:
        schema = self.schema
        return {
            "data": self.name,
            "problem": schema.problem,
            "training_rows": len(self.train),
            "validation_rows": len(self.valid or ()),
            "label": schema.label,
            "classes": list(schema.classes),
            "numeric_columns": [name for name in schema.columns if name not in schema.categories],
            "category_columns": list(schema.categories),
        }


def load_dataset(
    setup: Setup, problem: Problem | None = None, base: Schema | None = None, class_count: int | None = None
) -> Dataset:
    """`problem` and `class_count` follow from the label unless given. A `base` model's schema is kept as it is."""
    data = setup.data
    if not data.train:
        log.info("data.train is not set, so this run uses the bundled sample of New York flights.")
        data = replace(data, train=str(SAMPLE), label=data.label or "late")
    assert data.train is not None
    main = Examples(setup.source(data.train, "data.train"))
    schema = _outline(main, data, problem, base, class_count)
    main.convert(schema, infer_types=base is None)

    identity: dict[str, Any] = {
        "data.train": main.digest(),
        "data.columns": list(schema.columns),
        "data.label": schema.label,
        "data.classes": list(schema.classes),
        "data.weight": schema.weight,
        "data.group": schema.group,
    }
    is_split = not data.valid and data.valid_fraction > 0
    held = _held_rows(main, data) if is_split else np.zeros(len(main.hashes), bool)
    if base is None:
        schema = replace(schema, categories=main.categories(~held), width=main.width)
    unseen: Counter[str] = Counter()
    train, rest = main.parts(schema, unseen, ~held, held)

    valid, held_out = None, None
    if data.valid:
        other = _read_valid(setup.source(data.valid, "data.valid"), schema)
        [valid] = other.parts(schema, unseen, np.ones(len(other.hashes), bool))
        identity["data.valid"] = other.digest()
        held_out = partial(_read_rows, other.source, other.labelled)
    elif is_split:
        valid, selection = rest, main.labelled.copy()
        selection[main.labelled] = held
        identity |= {"data.valid_fraction": data.valid_fraction, "data.split": data.split, "data.seed": data.seed}
        held_out = partial(_read_rows, main.source, selection)

    dataset = Dataset(_name(main.source), schema, train, valid, identity, held_out)
    _describe(dataset, unseen)
    return dataset


def _outline(
    main: Examples, data: DataSettings, problem: Problem | None, base: Schema | None, class_count: int | None
) -> Schema:
    """The schema as far as the settings and the label decide it."""
    is_sparse, names = libsvm.is_sparse(main.table), main.table.column_names
    label = data.label or (base and base.label) or (libsvm.LABEL if is_sparse else None)
    if not label:
        raise ConfigError(f"data.label is not set. Add data.label=<column>. {suggest('', names)}")
    main.keep_labelled(label)
    for name in data.drop:
        require(main.table, name, "data.drop")
    group = data.group or (libsvm.GROUP if is_sparse and main.table[libsvm.GROUP].null_count == 0 else None)
    for key, column in (("data.weight", data.weight), ("data.group", group)):
        if column == label:
            raise ConfigError(f"{key} names the label '{label}'. Choose another column.")
    main.table = main.table.drop_columns([name for name in set(data.drop) if name not in (label, data.weight, group)])

    values = labels.distinct(main.table, label)
    if base and problem not in (None, base.problem):
        raise ConfigError(f"The base model is for {base.problem}, and the objective is for {problem}. Remove it.")
    problem = base.problem if base else problem or ("ranking" if group else labels.guess_problem(values))
    if problem == "ranking" and not group:
        raise ConfigError("Ranking needs to know which rows compete. Add data.group=<column>.")
    if base:
        # A model from elsewhere knows how many classes it has, but not what they are called.
        is_renamed = base.label is None and len(values) == len(base.classes)
        return replace(
            base, label=label, classes=values if is_renamed else base.classes, weight=data.weight, group=group
        )
    columns = [] if is_sparse else [n for n in main.table.column_names if n not in (label, data.weight, group)]
    if not columns and not is_sparse:
        raise ConfigError("No column is left to learn from. Check data.drop and the file's separator.")
    return Schema(
        problem, label, _classes(label, values, problem, class_count), columns, weight=data.weight, group=group
    )


def _classes(label: str, values: Sequence[Any], problem: Problem, count: int | None) -> Sequence[Any]:
    if problem not in ("binary", "multiclass"):
        return ()
    if count and set(values) <= set(range(count)):
        return list(range(count))
    expected = 2 if problem == "binary" else count
    if len(values) < 2:
        raise ConfigError(f"The label '{label}' is '{values[0]}' in every row, so there is nothing to learn.")
    if expected not in (None, len(values)):
        raise ConfigError(
            f"The label '{label}' has {len(values)} distinct values, and the trainer's settings expect {expected}. "
            "Remove the objective and num_class, and they will follow from the label."
        )
    return values


def _held_rows(main: Examples, data: DataSettings) -> NDArray[np.bool_]:
    held = split.validation_rows(data, main.hashes, main.group_hashes)
    if held.all() or not held.any():
        raise ConfigError(
            f"data.valid_fraction={data.valid_fraction} leaves no {'training' if held.all() else 'validation'} rows "
            f"out of {len(held)}. Change it (0 turns validation off), or set data.valid."
        )
    return held


def _read_valid(source: Source, schema: Schema) -> Examples:
    examples = Examples(source)
    try:
        examples.keep_labelled(str(schema.label))
        examples.convert(schema, infer_types=False)
    except ConfigError as error:
        raise ConfigError(f"In {source.key} ({source.place.url}): {error}") from error
    return examples


def _read_rows(source: Source, selection: NDArray[np.bool_]) -> Iterator[pa.Table]:
    start = 0
    for batch in read_batches(source):
        yield batch.filter(selection[start : start + len(batch)])
        start += len(batch)


def _name(source: Source) -> str:
    place = source.place
    while "*" in place.name or "?" in place.name:
        place = place.parent
    return place.name.lstrip(".").partition(".")[0]


def _describe(dataset: Dataset, unseen: Counter[str]) -> None:
    schema, facts = dataset.schema, dataset.facts
    log.info("Read %s training and %s validation rows.", *(f"{len(p or ()):,}" for p in (dataset.train, dataset.valid)))
    if schema.width:
        log.info("Features: %d, by position.", schema.width)
    for kind in ("numeric", "category"):
        if names := facts[f"{kind}_columns"]:
            log.info("%d %s columns: %s", len(names), kind, _some(names))
    log.info("Label: %s (%s%s).", schema.label, schema.problem, f": {_some(schema.classes)}" if schema.classes else "")
    for note in unseen_note(unseen):
        log.warning("%s", note)


def _some(names: Sequence[Any]) -> str:
    return ", ".join(map(str, names[:8])) + (", ..." if len(names) > 8 else "")
