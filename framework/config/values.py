"""Reads the value of a command-line override. Paths, URLs, names and tuples never need Hydra's quoting."""

import re
from typing import Any, NamedTuple

from hydra.core.override_parser.types import Override, ValueType
from hydra.errors import HydraException

from framework.config import grammar
from framework.config.kinds import Kind
from framework.config.limits import MOST_JOBS, check_text
from framework.core.errors import ConfigError

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_INTERPOLATED = re.compile(r"[^$]*\$\{[\w.]+[:.].*\}")
_SWEEP_FUNCTION = re.compile(r"(choice|range|sort|shuffle|tag|str|glob|interval)\(.*\)")
_HYDRA_ESCAPE = re.compile(r"\\([,=:()\[\]{} ])")
_EXTENSION = re.compile(r"\.(?:[A-Za-z]\w{0,7}|\*)$")


class Function(NamedTuple):
    """A call of one of Hydra's sweep functions, such as `range(3,9)`. The sweeper decides what to make of it."""

    text: str
    parsed: Override


def function(key: str, text: str, kind: Kind, sweeping: bool) -> Function | None:
    """The sweep function that the whole text calls, if it does."""
    may_be_text = kind in (Kind.TEXT, Kind.INPUT, Kind.NAMES, Kind.TEXT_OR_NAMES)
    if not (kind is Kind.FREE or (may_be_text and sweeping and _SWEEP_FUNCTION.fullmatch(text))):
        return None
    parsed = _parsed(key, text) if text.rstrip().endswith(")") else None
    if not parsed or parsed.value_type in (ValueType.ELEMENT, ValueType.SIMPLE_CHOICE_SWEEP):
        return None
    if not sweeping and parsed.value_type is ValueType.CHOICE_SWEEP:
        return None  # `parse` tells text from a list of numbers
    if not sweeping:
        raise ConfigError(f"{key} has several values. Add -m to sweep over them, or task=tune to search them.")
    return Function(text, parsed)


def parse(key: str, text: str, kind: Kind, sweeping: bool) -> list[Any]:
    """The values that the text stands for: one, unless commas make it a sweep."""
    if kind is Kind.SECRET:
        return [_secret(text)]
    if kind is Kind.PASSWORD:
        return _password(key, text)
    if "${" in text:
        check_text(text, key)
    if kind is Kind.DESTINATION:
        return [_text(text)]
    if kind is Kind.FREE:
        return [value for piece in (split(text) if sweeping else [text]) for value in _typed(key, piece, sweeping)]
    if sweeping and _SWEEP_FUNCTION.fullmatch(text):
        return _typed(key, text, sweeping)
    pieces = split(text) if sweeping and len(text) > 1 else [text]  # one character is a delimiter, and may be a comma
    if kind is Kind.INPUT:
        return [_path(piece) for piece in ([text] if _is_one_file(pieces) else pieces)]
    if kind is Kind.NAMES:
        return [_names(piece) for piece in pieces]
    takes_lists = kind is Kind.TEXT_OR_NAMES
    return [_names(piece) if takes_lists and _is_bracketed(piece) else _name(piece) for piece in pieces]


def split(text: str) -> list[str]:
    """Cut at the commas that are outside brackets and quotes, and follow no backslash."""
    pieces = [""]
    awaited: list[str] = []  # the brackets and quotes that have yet to be closed
    for character in text:
        if awaited and character == awaited[-1]:
            awaited.pop()
        elif awaited and awaited[-1] in "'\"":
            pass
        elif character in _CLOSERS:
            awaited.append(_CLOSERS[character])
        elif character in "'\"" and pieces[-1].rstrip()[-1:] in "[,:":
            awaited.append(character)
        elif character == "," and not awaited and not pieces[-1].endswith("\\"):
            pieces.append("")
            continue
        pieces[-1] += character
    return [piece.strip() for piece in pieces]


def _password(key: str, text: str) -> list[Any]:
    """The value of a key that is named like a password."""
    if text.lower() in ("true", "false") or (text.startswith("{") and text.endswith("}")):
        return _typed(key, text, sweeping=False)  # a switch, or credentials in several parts
    return [_secret(text)]


def _secret(text: str) -> str | None:
    """A secret as it was typed. A `${` in it is ordinary text, unless the value is an interpolation."""
    return _text(text if _INTERPOLATED.fullmatch(text) else text.replace("${", "\\${"))


def _is_one_file(pieces: list[str]) -> bool:
    """Whether the commas lie within one file's path, as in `sales, 2024.csv`: only its end is a whole name."""

    def is_whole(piece: str) -> bool:
        return bool(_EXTENSION.search(piece)) or piece.endswith(("/", "'", '"', "}")) or piece == "null"

    starts_anew = ":/" in pieces[-1] or pieces[-1].startswith(("/", "./", "../", "~"))
    return bool(_EXTENSION.search(pieces[-1])) and not starts_anew and not all(map(is_whole, pieces))


def _is_quoted(text: str) -> bool:
    return len(text) > 1 and text[0] == text[-1] and text[0] in "'\""


def _is_bracketed(text: str) -> bool:
    return text.startswith("[") and text.endswith("]")


def _text(text: str) -> str | None:
    """The text without its quotes, or None for `null`."""
    if _is_quoted(text):
        return text[1:-1].replace(f"\\{text[0]}", text[0])
    return None if text == "null" else text


def _path(text: str) -> str | None:
    """Like `_text`, where `\\,` is a comma."""
    return _text(text if _is_quoted(text) else text.replace("\\,", ","))  # other backslashes are Windows'


def _name(text: str) -> str | None:
    """Like `_text`, with Hydra's escapes undone, and with `\\t` for a tab."""
    name = _text(text if _is_quoted(text) else _HYDRA_ESCAPE.sub(r"\1", text))
    return "\t" if name == "\\t" else name


def _names(text: str) -> list[str | None] | None:
    """A list of names, with or without its brackets, or None for `null`."""
    if text == "null":
        return None
    return [_path(piece) for piece in split(text[1:-1] if _is_bracketed(text) else text) if piece]


def _typed(key: str, text: str, sweeping: bool) -> list[Any]:
    """The values as Hydra's grammar reads them. What that cannot parse is taken as text."""
    override = _parsed(key, text)
    if not override:
        if _is_bracketed(text):
            return [[_typed(key, piece, False)[0] for piece in split(text[1:-1])]]
        return [_text(text)]
    values = listed(key, override)
    if sweeping or not override.is_sweep_override():
        return values
    if not any(isinstance(value, str) for value in values):
        raise ConfigError(f"{key} has several values. Add -m to sweep over them, or write a list as [{text}].")
    return [text]


def listed(key: str, override: Override) -> list[Any]:
    """All values of an override. Raises ConfigError if they cannot be listed, or are too many."""
    if override.is_interval_sweep():
        raise ConfigError(f"{key}: a sweep takes a list, range() or choice(). To search an interval, use task=tune.")
    if override.value_type is ValueType.GLOB_CHOICE_SWEEP:
        raise ConfigError(f"{key}: glob() chooses among the options of a group. List the values instead.")
    sweep: Any = override.value()
    if override.is_range_sweep() and not (sweep.step and (sweep.stop - sweep.start) / sweep.step <= MOST_JOBS):
        raise ConfigError(f"{key}: the range is past the limit of {MOST_JOBS:,} jobs. Take a larger step.")
    return grammar.values_of(override)


def _parsed(key: str, text: str) -> Override | None:
    check_text(text, key)
    try:
        return grammar.parse(f"key={text}")
    except HydraException:
        return None
