"""Turns the `data` settings into training and validation rows, a schema and an identity."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from framework.contracts import Problem, Setup, Source
from framework.data import split, suspects
from framework.data.examples import Examples, Part
from framework.data.files import name_of
from framework.data.header import key_of, spelled_as
from framework.data.outline import assign_roles, outline
from framework.data.reader import naming, read_batches
from framework.data.schema import Schema, unseen_note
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
    sizes: tuple[int, int]
    """The training and validation rows. On a cluster, `train` and `valid` are only samples of them."""

    def _split(self) -> dict[str, Any] | None:
        """All that decides a row's side."""
        if "data.split" not in self.identity:
            return None
        settings = {name: self.identity[f"data.{name}"] for name in ("split", "valid_fraction", "seed", "group")}
        kinds = sorted((key_of(name), self.schema.kind_of(name)) for name in self.schema.columns)
        return settings | {"columns": sha256(repr(kinds).encode()).hexdigest()[:16]}

    @property
    def facts(self) -> dict[str, Any]:
        schema = self.schema
        return {
            "data": self.name,
            "problem": schema.problem,
            "training_rows": self.sizes[0],
            "validation_rows": self.sizes[1],
            "label": schema.label,
            "split": self._split(),
            "classes": list(schema.classes),
            "numeric_columns": [n for n in schema.columns if n not in schema.categories and n not in schema.dates],
            "category_columns": list(schema.categories),
            "date_columns": list(schema.dates),
        }


def load_dataset(
    setup: Setup, problem: Problem | None = None, base: Schema | None = None, class_count: int | None = None
) -> Dataset:
    """`problem` and `class_count` follow from the label unless given. A `base` model's schema is kept as it is."""
    data = with_sample(setup.data)
    source = setup.source(str(data.train), "data.train")
    with naming(source):
        main = Examples(source, read_batches(source))
        schema = outline(assign_roles(main, data, base), problem, base, class_count)
        main.convert(schema, infer_types=base is None)
    identity = {"data.train": main.digest()} | identity_of(schema, data)
    held = split.held_rows(data, main.hashes, main.group_hashes)
    if base is None:
        schema = replace(schema, categories=main.categories(~held), dates=main.dates, width=main.width)
    unseen: Counter[str] = Counter()
    train, rest = main.parts(schema, unseen, ~held, held)

    valid, held_source, selection = rest or None, source, main.among_all_rows(held)
    if data.valid:
        held_source = setup.source(data.valid, "data.valid")
        other = read_valid(held_source, read_batches(held_source), schema)
        [valid], selection = other.parts(schema, unseen, np.ones(len(other.hashes), bool)), other.labelled
        identity["data.valid"] = other.digest()
    held_out = (lambda: selected(read_batches(held_source), selection)) if valid else None
    dataset = Dataset(name_of(source), schema, train, valid, identity, held_out, (len(train), len(valid or ())))
    describe(dataset, unseen)
    return dataset


def with_sample(data: DataSettings) -> DataSettings:
    if data.train:
        return data
    log.info("data.train is not set, so this run uses the bundled sample of New York flights.")
    return replace(data, train=str(SAMPLE), label=data.label or "late")


def identity_of(schema: Schema, data: DataSettings) -> dict[str, Any]:
    roles = {"data.label": schema.label, "data.weight": schema.weight, "data.group": schema.group}
    return {"data.columns": list(schema.columns), "data.classes": list(schema.classes), **roles, **split.identity(data)}


def read_valid(source: Source, batches: Iterable[pa.Table], schema: Schema) -> Examples:
    with naming(source):
        examples = Examples(source, batches)
        examples.table = spelled_as(examples.table, [schema.label, schema.weight, schema.group])
        examples.keep_labelled(str(schema.label))
        examples.convert(schema, infer_types=False)
    return examples


def selected(batches: Iterable[pa.Table], selection: NDArray[np.bool_]) -> Iterator[pa.Table]:
    start = 0
    for batch in batches:
        yield batch.filter(selection[start : start + len(batch)])
        start += len(batch)


def describe(dataset: Dataset, unseen: Counter[str]) -> None:
    schema, facts = dataset.schema, dataset.facts
    log.info("Read %s training and %s validation rows.", *(f"{size:,}" for size in dataset.sizes))
    if schema.width:
        log.info("Features: %d, by position.", schema.width)
    for kind in ("numeric", "category", "date"):
        if names := facts[f"{kind}_columns"]:
            log.info("%d %s column%s: %s", len(names), kind, "s" * (len(names) > 1), _some(names))
    log.info("Label: %s (%s%s).", schema.label, schema.problem, f": {_some(schema.classes)}" if schema.classes else "")
    for note in (*unseen_note(unseen), *suspects.warnings_for(schema, dataset.train, dataset.sizes[0])):
        log.warning("%s", note)


def _some(names: Sequence[Any]) -> str:
    return ", ".join(map(str, names[:8])) + (", ..." if len(names) > 8 else "")
