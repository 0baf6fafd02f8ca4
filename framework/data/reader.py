"""The one reader of tables, for training and prediction alike.

Text files are read as text. The schema decides what is a number, so a cell never changes meaning with its neighbours.
"""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from pyarrow import csv, parquet

from framework.contracts import Source
from framework.data import libsvm
from framework.data.columns import UNTYPED
from framework.data.files import find_files, local_copy
from framework.errors import ConfigError

_BATCH_ROWS = 2**17
_BLOCK_BYTES = 2**23
_ENDINGS = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".libsvm": "libsvm",
    ".svm": "libsvm",
    ".svmlight": "libsvm",
}


def read_batches(source: Source) -> Iterator[pa.Table]:
    """The rows in order, in batches of bounded size that all have the same columns. There is at least one batch."""
    first: tuple[str, list[str]] | None = None
    for file in find_files(source):
        with local_copy(file) as path:
            try:
                for batch in _read_file(path, source.reading.get("format") or _format_of(path)):
                    first = first or (file.url, batch.column_names)
                    yield _aligned(batch, *first)
            except (pa.ArrowException, OSError, ValueError) as error:
                raise ConfigError(
                    f"{source.key}: cannot read {file.url}: {str(error)[:300].rstrip('.')}. "
                    "Correct the file, or name its format with data.format."
                ) from error


def read_table(source: Source) -> pa.Table:
    batches = list(read_batches(source))
    try:
        return pa.concat_tables(batches, promote_options="permissive")
    except pa.ArrowException as error:
        raise ConfigError(f"{source.key}: the files disagree on a column's type ({error}). Save them alike.") from error


def _format_of(path: Path) -> str:
    if known := _ENDINGS.get(path.suffix.lower()):
        return known
    with path.open("rb") as file:
        start = file.readline(2**16)
    if start.startswith(b"PAR1"):
        return "parquet"
    return "libsvm" if libsvm.is_libsvm(start) else "tsv" if b"\t" in start else "csv"


def _read_file(path: Path, kind: str) -> Iterator[pa.Table]:
    if kind == "libsvm":
        return libsvm.read(path)
    return _read_parquet(path) if kind == "parquet" else _read_text(path, "\t" if kind == "tsv" else ",")


def _read_parquet(path: Path) -> Iterator[pa.Table]:
    with parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        if not file.metadata.num_rows:
            yield file.schema_arrow.empty_table().select(names)
        for batch in file.iter_batches(_BATCH_ROWS):
            yield pa.Table.from_batches([batch]).select(names)


def _read_text(path: Path, delimiter: str) -> Iterator[pa.Table]:
    parsing = csv.ParseOptions(delimiter=delimiter, newlines_in_values=True)
    with csv.open_csv(path, parse_options=parsing) as reader:
        names = reader.schema.names
    as_text = csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), strings_can_be_null=True)
    schema = pa.schema([pa.field(name, pa.string(), metadata=UNTYPED) for name in names])
    is_empty = True
    with csv.open_csv(path, csv.ReadOptions(block_size=_BLOCK_BYTES), parsing, as_text) as reader:
        for batch in reader:
            is_empty = False
            yield pa.Table.from_arrays(batch.columns, schema=schema)
    if is_empty:
        yield schema.empty_table()


def _aligned(batch: pa.Table, first_file: str, names: list[str]) -> pa.Table:
    if repeated := [name for name, count in Counter(batch.column_names).items() if count > 1]:
        raise ValueError(f"it has two columns named '{repeated[0]}'")
    if different := sorted(set(names) ^ set(batch.column_names)):
        raise ValueError(f"only one of it and {first_file} has the column '{different[0]}'")
    return batch.select(names)
