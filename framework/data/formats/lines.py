"""Plain text, with a row for each line."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from framework.contracts.settings import Reading
from framework.data.formats.delimited import encoding_of, report_encoding

COLUMN = "text"

_BATCH_CHARACTERS = 2**23


def read(path: Path, reading: Reading) -> Iterator[pa.Table]:
    """An empty table with the one column, and then the lines in batches. A blank line is no row."""
    encoding = encoding_of(path, reading)
    yield pa.table({COLUMN: pa.array([], pa.string())})
    report_encoding(path, encoding, reading)
    with path.open(encoding=encoding) as file:
        while batch := file.readlines(_BATCH_CHARACTERS):
            texts = (line.removeprefix("\ufeff").removesuffix("\n") for line in batch)
            yield pa.table({COLUMN: pa.array([text for text in texts if text.strip()], pa.string())})
