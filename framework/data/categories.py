"""Matches the categories that are numbers by their value, since files disagree on how to spell one."""

import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

# A leading zero or plus sign makes a code, which only its own spelling matches.
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]\d{1,3})?", re.ASCII)
_WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))\.0+", re.ASCII)


def with_whole_numbers_merged(texts: list[str], indices: NDArray[np.int32]) -> tuple[list[str], NDArray[np.int32]]:
    """A column's distinct values and their indices, with `3.0` as `3`: pandas adds the `.0` once a cell is empty.

    Fractions keep their spelling, since the versions 1.1 and 1.10 are two categories.
    """
    plain = list(map(_without_zero_fraction, texts))
    if plain == texts:
        return texts, indices
    positions = {text: position for position, text in enumerate(dict.fromkeys(plain))}
    return list(positions), np.array([*(positions[text] for text in plain), -1], np.int32)[indices]


def codes_of(texts: Sequence[str], known: Sequence[str], by_value: bool) -> list[float]:
    """Each text's position among the known categories, or NaN. The same spelling wins over the same value."""
    exact = {text: code for code, text in enumerate(known)}
    has_unknown_numbers = by_value and any(text not in exact and _NUMBER.fullmatch(text) for text in texts)
    by_number = _codes_by_number(known) if has_unknown_numbers else {}
    return [exact[text] if text in exact else by_number.get(_number(text), np.nan) for text in texts]


def has_numbers(known: Sequence[str]) -> bool:
    """Whether any of the categories is a number."""
    return any(map(_NUMBER.fullmatch, known))


def _codes_by_number(known: Sequence[str]) -> dict[Decimal | None, int]:
    """The codes of the categories that are numbers, by their value. The first of equal values wins."""
    pairs = [(number, code) for code, text in enumerate(known) if (number := _number(text)) is not None]
    codes: dict[Decimal | None, int] = dict(reversed(pairs))
    if len(codes) == len(pairs):
        return codes
    # Two categories share a value, so in this column the spelling of a fraction has a meaning.
    return {number: code for number, code in reversed(pairs) if number == number.to_integral_value()}


def _without_zero_fraction(text: str) -> str:
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else text


def _number(text: str) -> Decimal | None:
    return Decimal(text) if _NUMBER.fullmatch(text) else None
