"""A table's encoding is found from all of its bytes, without holding them in memory."""

import tracemalloc

import pyarrow as pa
import pytest

from framework import Source
from framework.core.text import detect_encoding
from framework.data.reader import read_batches
from framework.storage import Storage


def cities(path):
    return pa.concat_tables(read_batches(Source(Storage().open(path), "data.train")))["city"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_a_short_table_with_one_accent(tmp_path, caplog, encoding):
    for word in ("Århus", "5€", "Crème", "Tromsø", "20°C"):
        (tmp_path / "t.csv").write_text(f"city,y\n{word},0\nRome,1\n", encoding=encoding)
        assert cities(tmp_path / "t.csv").to_pylist() == [word, "Rome"]
    assert ("data.encoding" in caplog.text) == (encoding == "cp1252")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_is_the_last_character_of_a_large_table(tmp_path, encoding):
    (tmp_path / "t.csv").write_text("y,city\n" + "1,Paris\n" * 400_000 + "0,Café", encoding=encoding)
    assert cities(tmp_path / "t.csv")[-1].as_py() == "Café"


def test_detection_streams_and_a_character_may_span_two_blocks(tmp_path):
    (tmp_path / "t.csv").write_bytes("€".encode() * 10_000_000)
    tracemalloc.start()
    try:
        with (tmp_path / "t.csv").open("rb") as file:
            assert detect_encoding(file) == "utf-8"
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()
