"""JSON Lines and other rows of Python values, turned into the text that a CSV file of the same table would hold."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from framework.contracts.settings import Reading
from framework.data.conventions import conventions_of
from framework.data.errors import FileFormatError
from framework.data.formats.delimited import LONGEST_LINE, encoding_of, report_encoding
from framework.data.header import is_free_text

_BATCH_CELLS = 2**20
# Every key becomes a column, however few records have it.
ALWAYS_ALLOWED_CELLS = 20_000_000
MOST_CELLS_PER_FILLED = 100


def read_json(path: Path, reading: Reading) -> Iterator[pa.Table]:
    """An empty table with the file's columns, and then its rows in batches.

    A first pass finds the column names, since any record may leave some out.
    """
    encoding = encoding_of(path, reading)
    names = _names(_records(path, encoding))
    tables = tables_of(names, ([record.get(name) for name in names] for record in _records(path, encoding)), reading)
    yield next(tables)
    report_encoding(path, encoding, reading)
    yield from tables


def _names(records: Iterable[dict[str, Any]]) -> list[str]:
    """All the records' keys, in order of appearance. A table that would be nearly empty is refused."""
    counts: Counter[str] = Counter()
    rows = 0
    for record in records:
        counts.update(record.keys())
        rows += 1
    if not counts:
        raise ValueError("it is empty")
    if rows * len(counts) > max(ALWAYS_ALLOWED_CELLS, MOST_CELLS_PER_FILLED * counts.total()):
        raise FileFormatError(
            f"its {rows:,} records have {len(counts):,} different keys, which fill {counts.total():,} cells of that "
            f"table, and the limit is one in {MOST_CELLS_PER_FILLED}. Give the records the same keys, or use libsvm"
        )
    return list(counts)


def tables_of(names: Sequence[str], rows: Iterable[Sequence[Any]], reading: Reading) -> Iterator[pa.Table]:
    """An empty table with these names, and then the rows in batches."""
    yield pa.table([pa.array([], pa.string())] * len(names), list(names))
    remaining = iter(rows)
    conventions = conventions_of(reading)
    while batch := list(islice(remaining, max(1, _BATCH_CELLS // len(names)))):
        columns = []
        for name, cells in zip(names, zip(*batch, strict=True), strict=True):
            texts = pa.array([text_of(cell) for cell in cells], pa.string())
            if is_free_text(name, reading):
                columns.append(texts)
                continue
            # Only a number that was typed in as text can have a decimal comma.
            is_text = pa.array([isinstance(cell, str) for cell in cells])
            columns.append(pc.if_else(is_text, conventions.with_points(texts), texts))
        yield pa.table(columns, list(names))


def text_of(cell: object) -> str | None:
    """A Python value as a CSV file would spell it, or None for an empty cell."""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    text = json.dumps(cell) if isinstance(cell, bool | list | dict) else str(cell)
    return None if cell is None or not text else text


def _records(path: Path, encoding: str) -> Iterator[dict[str, Any]]:
    """The objects in a JSON Lines file, or in a file that is one JSON array."""
    with path.open(encoding="utf-8-sig" if encoding == "utf-8" else encoding) as file:
        is_array = file.read(2**10).lstrip().startswith("[")
        file.seek(0)
        lines = [file.read()] if is_array else iter(lambda: file.readline(LONGEST_LINE), "")
        for number, line in enumerate(lines, 1):
            try:
                found = json.loads(line) if line.strip() else []
            except json.JSONDecodeError as error:
                raise ValueError(f"line {number + error.lineno - 1} is not whole JSON: {error.msg}") from error
            for record in found if isinstance(found, list) else [found]:
                if not isinstance(record, dict):
                    raise ValueError(f"line {number} is not a JSON object")
                yield record
