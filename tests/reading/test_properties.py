"""Seeded property tests of the reader and of the parsers of stored files."""

import csv
import io
import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from framework import ConfigError, FrameworkError, Source
from framework.core import records
from framework.core.errors import DamageError
from framework.data.columns import as_numbers, as_text, kind_of
from framework.data.conventions import Conventions
from framework.data.reader import joined, read_batches
from framework.data.schema import Schema
from framework.data.times import read_times
from framework.publishing import card_edits
from framework.runs.checkpoints import manifest
from framework.storage import Storage

FIXTURE = Path(__file__).parents[1] / "data/format-1"
WORDS = st.text("abcé \"',;|\t\n", max_size=6).map(lambda text: f"x{text}z")
NUMBERS = st.none() | st.integers(-(10**6), 10**6).map(lambda cents: cents / 100)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("properties") / "rows"

    def read(content):
        path.write_bytes(content)
        return joined(read_batches(Source(Storage().open(path), "data.train")), "data.train")

    return read


@settings(max_examples=200)
@given(
    st.lists(st.tuples(WORDS, NUMBERS, st.integers(0, 9)), min_size=3, max_size=12),
    st.sampled_from(",;\t|"),
    st.sampled_from(".,"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_a_table_survives_any_dialect(read, rows, delimiter, decimal, ending, encoding):
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator=ending, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(["word", "number", "label"])
    writer.writerows([word, "" if n is None else f"{n:.2f}".replace(".", decimal), label] for word, n, label in rows)
    table = read(text.getvalue().encode(encoding))
    texts, indices = as_text(table, "word")
    assert [texts[index] for index in indices] == [row[0] for row in rows]
    assert np.array_equal(
        as_numbers(table, "number", np.float64), np.array([row[1] for row in rows], float), equal_nan=True
    )


def as_times(table, name):
    return read_times(table, name, Conventions()).moments


def mutations(content):
    edit = st.tuples(st.integers(0, len(content)), st.integers(0, 8), st.binary(max_size=4))
    return edit.map(lambda e: content[: e[0]] + e[2] + content[e[0] + e[1] :]) | st.integers(0, len(content)).map(
        lambda n: content[:n]
    )


SAMPLES = [
    b'when;size;name\n01.02.2020;1.234,5;"a;b"\n13.02.2020;NA;c\n',
    b'{"a": 1, "b": "x"}\n{"a": 2.5, "b": null}\n',
    b"1 qid:3 1:0.5 7:2\n0 qid:3 2:1e3\n",
    b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x02\x03K\xd4I\xe22\xd41\xe2\x02\x00{\x07\x97\n\x08\x00\x00\x00",
    b"PAR1" + bytes(12) + b"PAR1",
    b"PK\x03\x04" + bytes(30),
]


@settings(max_examples=600)
@given(st.one_of(st.binary(max_size=40), *map(mutations, SAMPLES)))
def test_any_bytes_are_read_or_refused_in_words(read, content):
    try:
        table = read(content)
        for name in table.column_names:
            values = {"number": as_numbers, "date": as_times, "text": lambda *each: as_text(*each)[1]}[
                kind_of(table, name)
            ]
            assert len(values(table, name)) == len(table)
    except ConfigError as error:
        assert len(str(error)) < 900


@given(st.data())
def test_a_changed_manifest_is_damage(data):
    path = max((FIXTURE / "runs/stopped/checkpoints").glob("*.ckpt"))
    changed = data.draw(mutations(path.read_bytes()).filter(lambda content: content != path.read_bytes()))
    with pytest.raises(DamageError):
        manifest.decode(manifest.Name.parse(path.name), changed)


@settings(max_examples=300)
@given(st.data())
def test_a_changed_registry_record_is_the_same_or_refused(data):
    content = (FIXTURE / "runs/models/birds/versions/1.json").read_bytes()
    with suppress(FrameworkError):
        assert records.decode_sealed(data.draw(mutations(content)), "x") == records.decode_sealed(content, "x")


@settings(max_examples=300)
@given(st.data())
def test_a_changed_schema_is_valid_or_refused(tmp_path_factory, data):
    folder = tmp_path_factory.getbasetemp()
    changed = data.draw(mutations((FIXTURE / "runs/finished/model/schema.json").read_bytes()))
    (folder / "schema.json").write_bytes(changed)
    with suppress(FrameworkError):
        assert list(Schema.load(folder).columns) == json.loads(changed).get("columns", [])


LINES = st.lists(st.text("ab #|-", max_size=5), max_size=6).map(lambda lines: "\n".join(["Text", *lines]))


@given(LINES, LINES)
def test_merging_a_card_twice_changes_nothing(existing, generated):
    once = card_edits.merge(existing, {"tags": ["a"]}, generated)
    assert card_edits.merge(once, {"tags": ["a"]}, generated) == once
    assert existing.strip() in once
