"""Reads the value of a command-line override. Paths, URLs, names and tuples never need Hydra's quoting."""

import re
from functools import cache
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException

from framework.config.kinds import Kind
from framework.config.limits import MOST_JOBS, check_text
from framework.core.errors import ConfigError

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_INTERPOLATED = re.compile(r"[^$]*\$\{[\w.]+[:.].*\}")
_SWEEP_FUNCTION = re.compile(r"(choice|range|sort|shuffle|tag|str)\(.*\)")
_HYDRA_ESCAPE = re.compile(r"\\([,=:()\[\]{} ])")
_EXTENSION = re.compile(r"\.(?:[A-Za-z]\w{0,7}|\*)$")


def parse(key: str, text: str, kind: Kind, sweeping: bool) -> list[Any]:
    """The values that the text stands for: one, unless it is a sweep."""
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
    check_text(text, key)
    try:
        override = _parser().parse_override(f"key={text}")
    except HydraException:
        if _is_bracketed(text):
            return [[_typed(key, piece, False)[0] for piece in split(text[1:-1])]]
        return [_text(text)]
    if not override.is_sweep_override():
        return [override.value()]
    values = _swept(key, override)
    if sweeping:
        return values
    if not any(isinstance(value, str) for value in values):
        raise ConfigError(f"{key} has several values. Add -m to sweep over them, or write a list as [{text}].")
    return [text]


def _swept(key: str, override: Override) -> list[Any]:
    """The values of a list, `range()` or `choice()` sweep."""
    if not (override.is_choice_sweep() or override.is_range_sweep()):
        raise ConfigError(f"{key}: a sweep takes a list, range() or choice().")
    sweep: Any = override.value()
    if override.is_range_sweep() and not (sweep.step and (sweep.stop - sweep.start) / sweep.step <= MOST_JOBS):
        raise ConfigError(f"{key}: the range is past the limit of {MOST_JOBS:,} jobs. Take a larger step.")
    return [Override._convert_value(value) for value in override.sweep_iterator()]


@cache
def _parser() -> OverridesParser:
    return OverridesParser.create()
