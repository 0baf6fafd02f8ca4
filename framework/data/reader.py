"""The one reader of tables, for training, prediction and the inbox alike.

Text files are read as text. The schema decides what is a number, so a cell never changes meaning with its neighbours.
"""

import csv
import logging
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from framework.contracts import Source
from framework.contracts.settings import Reading
from framework.core.errors import ConfigError
from framework.core.scratch import is_disk_full
from framework.data import marks, slices
from framework.data.conventions import Inheriting, conventions_of
from framework.data.errors import FileFormatError, InputError
from framework.data.files import find_files, local_copy, partition_of
from framework.data.formats import archives, delimited, jsonl, libsvm, lines, workbooks
from framework.data.header import checked_names, is_free_text, key_of, spelled_as
from framework.data.views import without_views
from framework.storage import Store

log = logging.getLogger(__name__)

_BATCH_ROWS = 2**17
UNREADABLE = (
    pa.ArrowException,
    OSError,
    ValueError,
    EOFError,
    RecursionError,
    zipfile.BadZipFile,
    zlib.error,
    csv.Error,
)
"""What the parsers raise for a file that they cannot read."""


def read_batches(source: Source, files: Iterable[Store] | None = None) -> Iterator[pa.Table]:
    """The rows in order, in batches of bounded size that all have the same columns. There is at least one batch.

    Cells such as `NA` are still text. `missing.nulled` is the next step.
    """
    first: tuple[str, list[str]] | None = None
    empty = None
    has_rows = False
    for file in find_files(source) if files is None else files:
        with local_copy(file) as packed, _explained(source, file):
            for path in archives.unpacked(packed):
                for batch in _read_as_trained(path, source, partition_of(file, source)):
                    first = first or (file.url, batch.column_names)
                    if len(batch):
                        has_rows = True
                        yield _aligned(batch, *first)
                    else:
                        empty = batch
    if first is None:
        raise InputError(f"{source.place.url} holds no table. Check the file.", source.key, source.place.url)
    if not has_rows:
        yield empty


def joined(batches: Iterable[pa.Table], key: str) -> pa.Table:
    """The batches as one table. A column that is text in one file and typed in another becomes text."""
    tables = list(batches)
    if any(table.schema.types != tables[0].schema.types for table in tables):
        tables = _with_mixed_columns_as_text(tables)
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"the files disagree on a column's type ({error}). Save them alike.", key) from error


def _with_mixed_columns_as_text(tables: list[pa.Table]) -> list[pa.Table]:
    mixed = {}
    for index, fields in enumerate(zip(*(table.schema for table in tables), strict=True)):
        texts = [field for field in fields if marks.has(field, marks.UNTYPED)]
        if texts and any(field.type != texts[0].type for field in fields):
            mixed[index] = texts[0]
    return [
        table.cast(pa.schema(mixed.get(index, field) for index, field in enumerate(table.schema))) for table in tables
    ]


def is_unnamed_index(column: str) -> bool:
    """Whether a Parquet file's column is what pandas makes of an index without a name."""
    return column.startswith("__index_level_")


@contextmanager
def naming(source: Source) -> Iterator[None]:
    """Add the input's key and URL to the errors about its columns and cells, unless they name it already."""
    url = source.place.url
    try:
        yield
    except ConfigError as error:
        if isinstance(error, InputError) and error.url and error.url.startswith(url):
            raise
        raise InputError(f"{error} ({source.key} is {url})", url=url) from error


@contextmanager
def _explained(source: Source, file: Store) -> Iterator[None]:
    """Turn a parser's failure into an `InputError` that names the file. A full disk is not the input's fault."""
    try:
        yield
    except UNREADABLE as error:
        if is_disk_full(error):
            raise
        reason = str(error)[:400].rstrip(".")
        problem = f"cannot read {file.url}: {reason}."
        if not isinstance(error, FileFormatError):
            problem += " Correct the file, or say how to read it with data.format or data.encoding."
        raise InputError(problem, source.key, file.url) from error


def _read_as_trained(path: Path, source: Source, partition: Mapping[str, str | None]) -> Iterator[pa.Table]:
    """Read a file as it presents itself or, if it then lacks the model's columns, with the training files' layout."""
    reading = source.reading
    if not (isinstance(reading, Inheriting) and reading.inherited.layout and reading.expected_columns):
        return _read_file(path, source, partition)
    with suppress(*UNREADABLE):
        batches = _read_file(path, source, partition)
        start = next(batches)
        if _has_expected_columns(start, reading):
            return chain([start], batches)
    return _read_file(path, replace(source, reading=replace(reading, **conventions_of(reading).layout)), partition)


def _has_expected_columns(rows: pa.Table, reading: Inheriting) -> bool:
    names = rows.column_names
    # The names of a table without a header are numbers, which a first row of data may well hold too.
    if reading.inherited.layout.get("header") is False and not set(names) <= set(map(str, range(len(names) + 1))):
        return False
    return set(map(key_of, reading.expected_columns)) <= set(map(key_of, names))


def _read_file(path: Path, source: Source, partition: Mapping[str, str | None]) -> Iterator[pa.Table]:
    """One plain file's rows in batches, with checked names, the partition's columns and the reader's marks."""
    reading = source.reading
    kind = reading.format or _format_of(path)
    if kind == "libsvm":
        yield from libsvm.read(path, getattr(reading, "weight", None) == libsvm.WEIGHT)
        return
    readers = {"parquet": _read_parquet, "jsonl": jsonl.read_json, "xlsx": workbooks.read, "lines": lines.read}
    if kind in readers:
        batches = readers[kind](path, reading)
    else:
        batches = slices.read(path, source) if slices.is_slice(source) else delimited.read(path, reading)
    has_warned = False
    for batch in batches:
        names = checked_names(batch.column_names, reading)
        pairs = list(zip(names, batch.columns, strict=True))
        columns = {name: column for name, column in pairs if name}
        if not has_warned and any(column.null_count < len(column) for name, column in pairs if not name):
            log.warning("%s has a column without a name, which is left out.", path.name)
            has_warned = True
        added = {
            name: pa.repeat(pa.scalar(value, pa.string()), len(batch))
            for name, value in partition.items()
            if name not in columns
        }
        shown = marks.value_of(batch.field(0), marks.DECIMAL) if batch.num_columns else None
        yield _marked(columns, added, kind != "parquet", replace(reading, decimal=reading.decimal or shown))


def _format_of(path: Path) -> str:
    """A file's format, from its first bytes or its extension."""
    with path.open("rb") as file:
        start = file.readline(2**16)
    # The signs looked for are ASCII, so this will do for any encoding: drop UTF-16's zeros and a byte-order mark.
    text = start.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t")
    if start.startswith(b"PAR1") or path.suffix.lower() in (".parquet", ".pq"):
        return "parquet"
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return "xlsx"
    if text.startswith(b'{"') or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return "jsonl"
    return "libsvm" if libsvm.is_libsvm(text) or path.suffix.lower() in (".libsvm", ".svm", ".svmlight") else "csv"


def _read_parquet(path: Path, reading: Reading) -> Iterator[pa.Table]:
    """An empty table with the file's columns, and then its rows in batches. The index of pandas is left out."""
    with parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
        kept = [n for n, name in enumerate(file.schema_arrow.names) if not is_unnamed_index(name)]
        names = [str(n) if reading.header is False else file.schema_arrow.names[n] for n in kept]
        yield without_views(file.schema_arrow.empty_table().select(kept).rename_columns(names))
        for batch in file.iter_batches(_BATCH_ROWS):
            yield without_views(pa.Table.from_batches([batch]).select(kept).rename_columns(names))


def _marked(
    columns: dict[str, pa.ChunkedArray], from_folders: dict[str, pa.Array], is_text: bool, reading: Reading
) -> pa.Table:
    """A table whose columns carry the settings that converting them will need."""
    texts = set(map(key_of, reading.text_columns))
    literal = set(map(key_of, reading.literal_columns))
    fields = []
    for name, column in (columns | from_folders).items():
        values = {
            marks.UNTYPED: is_text or name in from_folders or None,
            marks.AS_TEXT: (bool(texts) and key_of(name) in texts) or None,
            marks.DECIMAL: reading.decimal,
            marks.DAY_FIRST: reading.day_first,
            marks.TIMEZONE: reading.timezone,
            # An empty list is a setting too: it turns off what a model has stored.
            marks.MISSING: None if reading.missing == () else reading.missing,
            marks.LITERAL: name in from_folders or (None if reading.literal_columns == () else key_of(name) in literal),
        }
        if is_free_text(name, reading):
            values |= {marks.MISSING: [], marks.LITERAL: True}
        fields.append(marks.marked(pa.field(name, column.type), values))
    return pa.Table.from_arrays([*columns.values(), *from_folders.values()], schema=pa.schema(fields))


def _aligned(batch: pa.Table, first_file: str, names: list[str]) -> pa.Table:
    """The batch with the first file's column names and order."""
    if batch.column_names == names:
        return batch
    batch = spelled_as(batch, names)
    if different := sorted(set(names) ^ set(batch.column_names)):
        raise FileFormatError(
            f"only one of it and {first_file} has the column '{different[0]}'. Give both the same columns"
        )
    return batch.select(names)
