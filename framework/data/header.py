"""Finds a table's header, and matches column names as people vary them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import pyarrow as pa

from framework.settings import Reading

MOST_COLUMNS = 100_000


def find_header(rows: Sequence[tuple[int, Sequence[str]]], reading: Reading) -> tuple[list[str], int]:
    """From a table's first rows and their line numbers: the names, and the index of the first row of data."""
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in rows]
    if not any(filled):
        raise ValueError("it is empty")
    if reading.header is False:
        index = next(number for number, count in enumerate(filled) if count)
        return [str(number) for number in range(len(rows[index][1]))], 0
    if reading.header is not True:
        index = next((number for number, (line, _) in enumerate(rows) if line >= reading.header), len(rows) - 1)
    else:
        # A title fills a cell or two, where a header fills most of its row.
        usual = sorted(filter(None, filled))[(sum(map(bool, filled)) * 3) // 4]
        index = next(n for n, count in enumerate(filled) if 2 * count > usual and not rows[n][1][0].startswith("# "))
    return list(rows[index][1]), index + 1


def checked_names(names: Sequence[str], reading: Reading) -> list[str]:
    if len(names) > MOST_COLUMNS:
        raise ValueError(f"it has {len(names):,} columns, and the limit is {MOST_COLUMNS:,}. Use libsvm for wide data")
    seen: Counter[str] = Counter()
    checked = []
    for name in (unicodedata.normalize("NFC", name.strip().lstrip("\ufeff")) for name in names):
        seen[name] += 1
        if name and seen[name] > 1 and reading.repeated_names != "number":
            raise ValueError(f"two columns are named '{name}'. Rename one, or set data.repeated_names=number")
        checked.append(f"{name}_{seen[name]}" if name and seen[name] > 1 else name)
    return checked


def key_of(name: str) -> str:
    """The same for `Bill Length`, `bill_length` and `BillLength`."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFC", name).casefold())


def spelled_as(rows: pa.Table, wanted: Iterable[str | None]) -> pa.Table:
    """The table, with the wanted names in place of their variants."""
    names, exact = rows.column_names, set(filter(None, wanted))
    if not (absent := {key_of(name): name for name in exact.difference(names)}):
        return rows
    keys = [None if name in exact else key_of(name) for name in names]
    counts = Counter(keys)
    fields = (
        field.with_name(absent[key]) if key in absent and counts[key] == 1 else field
        for field, key in zip(rows.schema, keys, strict=True)
    )
    return pa.Table.from_arrays(rows.columns, schema=pa.schema(fields))
