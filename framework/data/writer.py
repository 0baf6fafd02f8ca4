"""Writes a table, in the format that its name asks for."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
from pyarrow import csv, parquet

from framework.errors import ConfigError
from framework.storage import Store

_DELIMITERS = {".csv": ",", ".tsv": "\t"}


def write_table(batches: Iterator[pa.Table], target: Store, key: str) -> int:
    """Returns the number of rows. The file appears whole, or not at all."""
    ending = Path(target.name).suffix.lower()
    if ending not in (*_DELIMITERS, ".parquet"):
        raise ConfigError(f"{key} is '{target.name}'. End it in .csv, .tsv or .parquet.")
    first, count = next(batches), 0
    with TemporaryDirectory(prefix="framework-") as folder:
        path = Path(folder, f"table{ending}")
        try:
            with _writer(path, first.schema) as writer:
                for batch in chain([first], batches):
                    writer.write_table(batch.cast(first.schema))
                    count += len(batch)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
            raise ConfigError(f"{key}: cannot write these columns as {ending}: {error}.") from error
        target.put("", path)
    return count


def _writer(path: Path, schema: pa.Schema) -> Any:
    if path.suffix in _DELIMITERS:
        return csv.CSVWriter(path, schema, write_options=csv.WriteOptions(delimiter=_DELIMITERS[path.suffix]))
    return parquet.ParquetWriter(path, schema)
