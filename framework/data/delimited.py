"""CSV and its relatives. The first rows settle the layout, and Arrow reads the rest."""

import codecs
import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pyarrow as pa
from pyarrow import csv as arrow_csv

from framework.data import numbers
from framework.data.header import find_header
from framework.settings import Reading

log = logging.getLogger(__name__)

LONGEST_LINE = 2**23
_SAMPLE_ROWS = 1000
_DELIMITERS = "\t;|,"  # on a tie the rarer sign wins, since commas also occur inside numbers


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    names: list[str]
    lines_before: int
    """The lines above the first row of data."""
    decimal: str | None


def encoding_of(path: Path, reading: Reading) -> str:
    if reading.encoding:
        return reading.encoding
    with path.open("rb") as file:
        start = file.read(2**12)
        if start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            return "utf-16"
        if start.count(0) > len(start) / 4:
            return "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
        file.seek(0)
        decoder = codecs.getincrementaldecoder("utf-8")()
        try:
            while chunk := file.read(2**20):  # the first accent may come on the last line
                decoder.decode(chunk)
            decoder.decode(b"", final=True)
        except UnicodeDecodeError:
            return "cp1252"
    return "utf-8"


def read(path: Path, reading: Reading) -> Iterator[pa.Table]:
    """Every column comes as text, with numbers spelled with a decimal point."""
    encoding = encoding_of(path, reading)
    with path.open(encoding=encoding, newline="") as file:
        sample = file.read(2**20)
        sample += file.readline(LONGEST_LINE)
        if not sample.endswith(("\n", "\r")) and file.read(1):
            raise ValueError(f"it has a line of over {LONGEST_LINE >> 20} MiB")
    layout = _layout(sample.lstrip("\ufeff"), reading, "\t" if path.suffix.lower() in (".tsv", ".tab") else None)
    ragged: list[arrow_csv.InvalidRow] = []

    def judge(row: arrow_csv.InvalidRow) -> str:
        if not row.text.strip(f" \t\x1a{layout.delimiter}"):
            return "skip"
        ragged.append(row)
        return "skip" if reading.ragged_rows == "skip" else "error"

    places = [str(number) for number in range(len(layout.names))]
    yield pa.table([pa.array([], pa.string())] * len(places), layout.names)
    if not "".join(re.split(r"\r\n?|\n", sample, maxsplit=layout.lines_before + 1)[layout.lines_before :]).strip():
        return
    try:
        with arrow_csv.open_csv(
            path,
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=LONGEST_LINE,
                skip_rows=layout.lines_before,
                column_names=places,
                encoding=encoding,
            ),
            arrow_csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=True, invalid_row_handler=judge),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(places, pa.string()), null_values=numbers.GAPS, strings_can_be_null=True
            ),
        ) as reader:
            for batch in reader:
                yield pa.table([numbers.respelled(column, layout.decimal) for column in batch.columns], layout.names)
    except pa.ArrowInvalid as error:
        if "straddl" in str(error):
            raise ValueError(f"it has a line of over {LONGEST_LINE >> 20} MiB, or a quote that never closes") from error
        if not ragged or reading.ragged_rows == "skip":
            raise
        raise ValueError(
            f"row {ragged[0].number} has {ragged[0].actual_columns} fields, and the header has {len(places)}. "
            "Correct that row, or leave such rows out with data.ragged_rows=skip"
        ) from error
    if ragged:
        log.warning("%s: %d rows have too few or too many fields and are left out.", path.name, len(ragged))


def _layout(sample: str, reading: Reading, likely: str | None) -> _Layout:
    if "\0" in sample:
        raise ValueError("it is not text. If it is, name its encoding with data.encoding")
    hint = re.match(r'"?sep=(.)"?[\r\n]', sample)  # Excel's own
    given = reading.delimiter or (hint and hint[1]) or ("\t" if reading.format == "tsv" else None)
    parsed = {sign: _rows(sample, sign) for sign in given or f"{likely or ''}{_DELIMITERS}"}
    delimiter = max(parsed, key=lambda sign: _regularity([cells for _, cells in parsed[sign]]))
    if not given and not _regularity([cells for _, cells in parsed[delimiter]])[0]:
        delimiter = likely or ","
    rows = parsed[delimiter][bool(hint) :]
    names, first = find_header(rows, reading)
    decimal = reading.decimal or numbers.decimal_mark(cell for _, cells in rows[first:] for cell in cells)
    return _Layout(delimiter, names, rows[first - 1][0] if first else 0, decimal or ("." if delimiter == "," else None))


def _rows(sample: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """The first rows, each with the number of its last line."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_LINE))
    reader = csv.reader(io.StringIO(sample, newline=""), delimiter=delimiter)
    return [(reader.line_num, cells) for cells in islice(reader, _SAMPLE_ROWS)]


def _regularity(rows: list[list[str]]) -> tuple[int, int]:
    """How many rows share one width above 1, and that width."""
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    width, count = max(widths.items(), key=lambda item: item[::-1], default=(0, 0))
    return (count, width) if 2 * count >= sum(map(bool, rows)) - 4 else (0, 0)
