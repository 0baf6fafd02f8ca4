"""Reads `data.valid` and `data.test`, by the schema that the training rows have settled."""

from collections.abc import Iterable
from dataclasses import replace

import pyarrow as pa

from framework.contracts import Setup, Source
from framework.data import keys, suspects
from framework.data.conventions import inheriting
from framework.data.examples import Examples
from framework.data.header import spelled_as
from framework.data.reader import naming, read_batches
from framework.data.schema import Schema
from framework.data.spool import Spool


def read_other(setup: Setup, url: str, key: str, spool: Spool, schema: Schema, main: Examples | None) -> Examples:
    """Read `data.valid` or `data.test` into a spool, and note what it shares with `main`, the rows of `data.train`."""
    source = replace(setup.source(url, key), reading=inheriting(setup.data, schema.conventions))
    other = read_valid(source, spool.keeping(read_batches(source)), schema, setup.data.split_by)
    if main:
        other.notes.update(suspects.seen_in_training(main.hashes, other.hashes, key))
    if main and main.entity_hashes is not None and other.entity_hashes is not None:
        column = str(setup.data.split_by)
        other.notes.update(suspects.known_entities(main.entity_hashes, other.entity_hashes, column, key))
    return other


def read_valid(source: Source, batches: Iterable[pa.Table], schema: Schema, entity: str | None = None) -> Examples:
    """The labelled rows of `data.valid` or `data.test`, converted by the training schema.

    They need not have the `entity` column, but if they do, it is read.
    """
    with naming(source):
        examples = Examples(source, batches)
        examples.table = spelled_as(examples.table, [schema.label, schema.weight, schema.group, entity])
        examples.keep_labelled(str(schema.label))
        if entity in examples.table.column_names:
            examples.entity_hashes = keys.hashes_of(examples.table, str(entity), "data.split_by")
        examples.convert(schema, infer_types=False)
    return examples
