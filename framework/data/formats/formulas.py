"""Keeps a spreadsheet from running a CSV cell. A leading apostrophe makes it text, and the reader takes that off."""

import pyarrow as pa
import pyarrow.compute as pc

from framework.data import numbers

# Signs alone, such as the classes + and -, are no formula. Earlier apostrophes count, so that they come back too.
_FORMULA = r"(?s)^'*[=+\-@\t\r].*[\pL\pN\"]"


def escaped(texts: pa.Array) -> pa.Array:
    """The cells, with an apostrophe before each one that would run."""
    is_formula = _is_formula(texts)
    if not pc.any(is_formula).as_py():
        return texts
    return pc.if_else(is_formula, pc.utf8_replace_slice(texts, 0, 0, "'"), texts)


def unescaped(texts: pa.Array) -> pa.Array:
    """The reverse of `escaped`."""
    has_apostrophe = pc.starts_with(texts, "'")
    if not pc.any(has_apostrophe).as_py():
        return texts
    rest = pc.utf8_slice_codeunits(texts, 1)
    return pc.if_else(pc.and_(has_apostrophe, _is_formula(rest)), rest, texts)


def _is_formula(texts: pa.Array) -> pa.Array:
    """For each cell, whether a spreadsheet would run it. A signed number is no formula."""
    return pc.and_not(pc.match_substring_regex(texts, _FORMULA), numbers.is_written(texts))
