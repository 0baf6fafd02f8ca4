"""Excel workbooks, turned into the text that a CSV file of the same table would hold."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO
from xml.etree import ElementTree

import pyarrow as pa

from framework.contracts.settings import Reading
from framework.data.errors import FileFormatError
from framework.data.formats.jsonl import MOST_CELLS_PER_FILLED, tables_of, text_of
from framework.data.header import find_header

# A sheet is loaded as the whole rectangle from A1 to its last cell, however few cells are filled.
ALWAYS_ALLOWED_CELLS = 1_000_000

_FILLED_CELL = re.compile(rb"<(?:\w+:)?c\s(?:[^>]*\s)?r=[\"']([A-Z]+)(\d+)[\"'][^>]*(?<!/)>(?!</)")


def read(path: Path, reading: Reading) -> Iterator[pa.Table]:
    """An empty table with the sheet's columns, and then its rows in batches. Several sheets need `data.sheet`."""
    from python_calamine import CalamineError, CalamineWorkbook

    if zipfile.is_zipfile(path):
        _check_extent(path, reading.sheet)
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            chosen = [reading.sheet] if reading.sheet else book.sheet_names
            filled = {name: sheet for name in chosen if (sheet := book.get_sheet_by_name(name)).width}
    except CalamineError as error:
        raise ValueError(f"{type(error).__name__}: {error}") from error
    # Beside a wider sheet, one with a single column holds notes.
    sheets = {name: sheet for name, sheet in filled.items() if sheet.width > 1} or filled
    if len(sheets) > 1:
        raise FileFormatError(f"it has the sheets {', '.join(sheets)}. Choose one with data.sheet")
    rows = [row for sheet in sheets.values() for row in sheet.to_python(skip_empty_area=False)]
    start = [(line, [text_of(cell) or "" for cell in row]) for line, row in enumerate(rows[:1000], 1)]
    header = find_header(start, reading)
    tables = tables_of(
        header.names, (row for row in rows[header.first_row :] if any(cell != "" for cell in row)), reading
    )
    yield next(tables)
    header.report(path.name)
    yield from tables


def _check_extent(path: Path, chosen: str | None) -> None:
    """Refuse a sheet in which a stray cell lies far from the table, before it is loaded."""
    with zipfile.ZipFile(path) as archive:
        for name, member in _sheets(archive).items():
            if chosen in (None, name):
                with archive.open(member) as sheet:
                    column, row, filled = _extent(sheet)
                width = sum(
                    (ord(letter) - ord("A") + 1) * 26**position for position, letter in enumerate(reversed(column))
                )
                if width * row > max(ALWAYS_ALLOWED_CELLS, MOST_CELLS_PER_FILLED * filled):
                    raise FileFormatError(
                        f"the sheet '{name}' reaches to {column}{row}, but only {filled:,} cells are filled, and the "
                        f"limit is one in {MOST_CELLS_PER_FILLED}. Delete the stray cells, or choose another data.sheet"
                    )


def _sheets(archive: zipfile.ZipFile) -> dict[str, str]:
    """Each sheet's file in the archive, by the sheet's name."""
    try:
        book, links = (
            ElementTree.fromstring(archive.read(f"xl/{n}")) for n in ("workbook.xml", "_rels/workbook.xml.rels")
        )
    except (KeyError, ElementTree.ParseError):
        return {}  # loading it says what is wrong
    targets = {link.get("Id"): "xl/" + link.get("Target", "").removeprefix("/xl/") for link in links}
    ids = {
        sheet.get("name", ""): value
        for sheet in book.iterfind("{*}sheets/{*}sheet")
        for key, value in sheet.items()
        if key.endswith("}id")
    }
    members = set(archive.namelist())
    return {name: targets[link] for name, link in ids.items() if targets.get(link) in members}


def _extent(sheet: IO[bytes]) -> tuple[str, int, int]:
    """The last column and the last row that hold a value, and the number of cells that do."""
    columns = {b"A"}
    row = filled = 0
    rest = b""
    while chunk := sheet.read(2**22):
        text, _, rest = (rest + chunk).rpartition(b"row>")  # so that no cell is cut in two
        if cells := _FILLED_CELL.findall(text):
            letters, numbers = zip(*cells, strict=True)
            columns.update(letters)
            row = max(row, *map(int, set(numbers)))
            filled += len(cells)
    return max(columns, key=lambda letters: (len(letters), letters)).decode(), row, filled
