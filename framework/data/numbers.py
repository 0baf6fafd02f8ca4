"""Reads numbers as people write them: with decimal commas, thousands separators, currency signs or percentages."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from framework.data.errors import FileFormatError

MISSING_WORDS = ("", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "null", "NULL", "Null", "NaN", "nan", "\\N")
TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}

_FEW = 100
_SPACES = " \u00a0\u202f'\u2019"
_SIGNS = "[-+\u2212$€£¥ \u00a0(]*"
_UNITS = "[$€£¥%) \u00a0]*"
_PLAIN = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_EITHER = rf"^{_SIGNS}[1-9]\d{{0,2}}[.,]\d{{3}}{_UNITS}$"


def _written_with(mark: str) -> str:
    """A pattern for a number with this decimal mark."""
    groups = f"[{'.' if mark == ',' else ','}{_SPACES}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({groups}\d{{2,3}})*{groups}\d{{3}})"
    return rf"^{_SIGNS}({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?{_UNITS}$"


_PATTERNS = {mark: re.compile(_written_with(mark)) for mark in ".,"}


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that most of the unambiguous cells use, or None if all are like `1,234`."""
    texts = pa.array({cell for cell in cells if "." in cell or "," in cell}, pa.string())
    point, comma = (pc.match_substring_regex(texts, _written_with(mark)) for mark in ".,")
    votes = {".": pc.and_not(point, comma).true_count, ",": pc.and_not(comma, point).true_count}
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def respelled(texts: pa.Array, mark: str | None) -> pa.Array:
    """The cells, with a point in each number that has a decimal comma.

    `mark` is None for a file that shows no decimal mark. An ambiguous number is then refused.
    """
    if mark is None and len(unclear := texts.filter(pc.match_substring_regex(texts, _EITHER))):
        raise FileFormatError(f"'{unclear[0]}' may hold decimals or thousands. Set data.decimal=. or data.decimal=,")
    if mark != ",":
        return texts
    swapped = pc.replace_substring(pc.replace_substring(texts, ".", ""), ",", ".")
    return pc.if_else(pc.match_substring_regex(texts, _written_with(",")), swapped, texts)


def doubtful(cells: Iterable[str]) -> list[str]:
    """The cells whose value depends on the decimal mark, and which do not tell it."""
    return list(filter(re.compile(_EITHER).match, cells))


def has_doubtful_commas(texts: pa.ChunkedArray) -> bool:
    """Whether there are cells such as `1,234`, and no other that shows what their comma means."""
    if not pc.any(pc.match_substring(texts, ",")).as_py():
        return False
    cells = pc.utf8_trim_whitespace(texts.unique().drop_null()).to_pylist()
    return decimal_mark(cells) is None and any("," in cell for cell in doubtful(cells))


def is_number(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    return any(pattern.match(cell.strip()) for pattern in _PATTERNS.values())


def is_written(texts: pa.Array) -> pa.Array:
    """For each text, whether it is a number with a decimal point."""
    return pc.match_substring_regex(texts, _written_with("."))


def cast(texts: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Plainly written numbers as floats, read the quick way. None if any text is something else."""
    with suppress(pa.ArrowInvalid):
        texts[:64].cast(pa.float64())  # Arrow goes through a whole chunk before it reports a failure
        return texts.cast(pa.float64())
    return None


def parse(texts: pa.Array) -> pa.Array:
    """The texts as numbers, with null where a text is no number.

    A column of nothing but yes and no, or true and false, is 1 and 0.
    """
    texts = pc.utf8_lower(texts)
    if pc.all(pc.is_in(texts, pa.array(list(TRUTHS)))).as_py():
        return pa.array([TRUTHS[text] for text in texts.to_pylist()], pa.float64())
    return parse_digits(texts)


def parse_digits(texts: pa.Array) -> pa.Array:
    """The texts as numbers, as in `parse`, except that yes and no are not numbers."""
    texts = pc.utf8_lower(texts)
    # Arrow compiles each pattern anew, which for a wide table of words would take longer than all the rest.
    if len(texts) <= _FEW and not any(re.search(r"\d|inf", text) for text in texts.to_pylist()):
        return pa.nulls(len(texts), pa.float64())
    bare = pc.replace_substring_regex(texts, f"[,$€£¥%){_SPACES}]", "")
    bare = pc.replace_substring_regex(bare, "[\u2212(]", "-")
    bare = pc.if_else(is_written(texts), bare, texts)
    values = pc.if_else(pc.match_substring_regex(bare, _PLAIN), bare, None).cast(pa.float64())
    return pc.if_else(pc.ends_with(texts, "%"), pc.divide(values, 100), values)


def values_of(texts: Sequence[str]) -> list[float]:
    """The distinct numbers that some of these texts stand for, sorted. One with a leading zero is a code."""
    candidates = [text for text in texts if not re.match(r"0\d", text)]
    # A file's decimal commas are points by the time its cells are compared with these.
    pointed = [text if _PATTERNS["."].match(text) else text.replace(",", ".") for text in candidates]
    values = parse_digits(pa.array(pointed, pa.string())).drop_null() if pointed else pa.array([])
    return sorted({value + 0.0 for value in values.to_pylist()})
