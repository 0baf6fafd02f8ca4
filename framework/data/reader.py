"""The one reader of tables, for training, prediction and the inbox alike.

Text files are read as text. The schema decides what is a number, so a cell never changes meaning with its neighbours.
"""

import csv
import json
import logging
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from framework.contracts import Source
from framework.data import archives, delimited, libsvm, records
from framework.data.columns import AS_TEXT, DAY_FIRST, UNTYPED
from framework.data.files import find_files, local_copy, partition_of
from framework.data.header import checked_names, key_of, spelled_as
from framework.errors import ConfigError
from framework.scratch import is_disk_full
from framework.settings import Reading
from framework.storage import Store

log = logging.getLogger(__name__)

_BATCH_ROWS = 2**17
_UNREADABLE = (
    pa.ArrowException,
    OSError,
    ValueError,
    EOFError,
    RecursionError,
    zipfile.BadZipFile,
    zlib.error,
    csv.Error,
)


def read_batches(source: Source, files: Iterable[Store] | None = None) -> Iterator[pa.Table]:
    """The rows in order, in batches of bounded size that all have the same columns. There is at least one batch."""
    first: tuple[str, list[str]] | None = None
    empty, has_rows = None, False
    for file in find_files(source) if files is None else files:
        with local_copy(file) as packed, _explained(source, file):
            for path in archives.unpacked(packed):
                for batch in _read_file(path, source.reading, partition_of(file, source)):
                    first = first or (file.url, batch.column_names)
                    empty, has_rows = batch[:0], has_rows or len(batch) > 0
                    if len(batch):
                        yield _aligned(batch, *first)
    if empty is None:
        raise ConfigError(f"{source.key}: {source.place.url} holds no table. Check the file.")
    if not has_rows:
        yield empty


def joined(batches: Iterable[pa.Table], key: str) -> pa.Table:
    """One table. A column that is text in one file and typed in another becomes text."""
    tables = list(batches)
    for index, field in enumerate(tables[0].schema):
        fields = [table.schema.field(index) for table in tables]
        texts = [each for each in fields if UNTYPED in (each.metadata or {})]
        if texts and any(each.type != field.type for each in fields):
            tables = [table.set_column(index, texts[0], table[index].cast(pa.string())) for table in tables]
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise ConfigError(f"{key}: the files disagree on a column's type ({error}). Save them alike.") from error


@contextmanager
def naming(source: Source) -> Iterator[None]:
    """Add the input to the errors about its columns and cells."""
    try:
        yield
    except ConfigError as error:
        if source.place.url in str(error):
            raise
        raise ConfigError(f"{error} ({source.key} is {source.place.url})") from error


@contextmanager
def _explained(source: Source, file: Store) -> Iterator[None]:
    try:
        yield
    except _UNREADABLE as error:
        if is_disk_full(error):
            raise
        reason = str(error)[:400].rstrip(".")
        fix = "" if ". " in reason else " Correct the file, or say how to read it with data.format or data.encoding."
        raise ConfigError(f"{source.key}: cannot read {file.url}: {reason}.{fix}") from error


def _read_file(path: Path, reading: Reading, partition: Mapping[str, str | None]) -> Iterator[pa.Table]:
    kind = reading.format or _format_of(path)
    if kind == "libsvm":
        yield from libsvm.read(path, getattr(reading, "weight", None) == libsvm.WEIGHT)
        return
    read = {"parquet": _read_parquet, "jsonl": records.read_json, "xlsx": records.read_workbook}.get(
        kind, delimited.read
    )
    has_warned = False
    for batch in read(path, reading):
        names = checked_names(batch.column_names, reading)
        columns = {name: column for name, column in zip(names, batch.columns, strict=True) if name}
        if not has_warned and any(c.null_count < len(c) for n, c in zip(names, batch.columns, strict=True) if not n):
            log.warning("%s has a column without a name, which is left out.", path.name)
            has_warned = True
        added = {n: pa.repeat(pa.scalar(v, pa.string()), len(batch)) for n, v in partition.items() if n not in columns}
        table = _marked(columns | added, set(added if kind == "parquet" else columns | added), reading)
        yield table if kind == "parquet" else _without_blank_rows(table)


def _format_of(path: Path) -> str:
    with path.open("rb") as file:
        start = file.readline(2**16)
    text = start.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t")
    if start.startswith(b"PAR1") or path.suffix.lower() in (".parquet", ".pq"):
        return "parquet"
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return "xlsx"
    if text.startswith(b'{"') or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return "jsonl"
    return "libsvm" if libsvm.is_libsvm(text) or path.suffix.lower() in (".libsvm", ".svm", ".svmlight") else "csv"


def _read_parquet(path: Path, reading: Reading) -> Iterator[pa.Table]:
    with parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
        kept = [n for n, name in enumerate(file.schema_arrow.names) if not name.startswith("__index_level_")]
        names = [str(n) if reading.header is False else file.schema_arrow.names[n] for n in kept]
        yield file.schema_arrow.empty_table().select(kept).rename_columns(names)
        for batch in file.iter_batches(_BATCH_ROWS):
            yield pa.Table.from_batches([batch]).select(kept).rename_columns(names)


def _marked(columns: dict[str, pa.ChunkedArray], untyped: set[str], reading: Reading) -> pa.Table:
    """Each column carries the settings that `columns` will need to read it."""
    texts, fields = set(map(key_of, reading.text_columns)), []
    for name, column in columns.items():
        marks = {UNTYPED: b""} if name in untyped else {}
        marks |= {AS_TEXT: b""} if texts and key_of(name) in texts else {}
        marks |= {} if reading.day_first is None else {DAY_FIRST: json.dumps(reading.day_first).encode()}
        fields.append(pa.field(name, column.type, metadata=marks))
        if reading.missing and not pa.types.is_nested(column.type):
            is_gap = pc.is_in(pc.utf8_trim_whitespace(column.cast(pa.string())), pa.array(reading.missing))
            columns[name] = pc.if_else(is_gap, pa.scalar(None, column.type), column)
    return pa.Table.from_arrays(list(columns.values()), schema=pa.schema(fields))


def _without_blank_rows(table: pa.Table) -> pa.Table:
    if table.num_columns < 2 or not all(column.null_count for column in table.columns):
        return table
    return table.filter(reduce(pc.or_, (column.is_valid() for column in table.columns)))


def _aligned(batch: pa.Table, first_file: str, names: list[str]) -> pa.Table:
    if batch.column_names == names:
        return batch
    batch = spelled_as(batch, names)
    if different := sorted(set(names) ^ set(batch.column_names)):
        raise ValueError(f"only one of it and {first_file} has the column '{different[0]}'. Give both the same columns")
    return batch.select(names)
