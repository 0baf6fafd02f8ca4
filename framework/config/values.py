"""Reads the value of a command-line override. Paths, URLs, names and tuples never need Hydra's quoting."""

import glob
import re
from functools import cache
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException

from framework.errors import ConfigError
from framework.secrets import MASK, mask

_PLACE = re.compile(r"storage\.url|task\.output|.*[._](url|dir|folder|path|file|destination)")
_INPUT = re.compile(r"data\.(train|valid)|task\.(model|input|images|source|inbox)|trainer\.(base_model|config)")
_NAME = re.compile(
    r"data\.(label|weight|group|sheet)|(run|model)\.name|monitor\.metric|task\.window|publishing\.(?!private|use|every_).*"
)
_LIST = re.compile(r"data\.(drop|missing|\w+_columns)|task\.(keep|models|until)|.*_patterns")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


def parse(key: str, text: str, sweeping: bool) -> list[Any]:
    """The values that the text stands for: one, unless it is a sweep."""
    if key in ("data.decimal", "data.delimiter"):
        return [_text(text.replace("\\t", "\t"))]
    if _is_secret(key, text) and not re.fullmatch(r"[^$]*\$\{[\w.]+[:.].*\}", text):
        return [_text(text.replace("${", "\\${"))]  # a password may hold anything
    if _PLACE.fullmatch(key) or _is_secret(key, text):
        return [_text(text)]
    pieces = split(text) if sweeping else [text]
    if _INPUT.fullmatch(key):
        # A comma is part of the path, unless each side of it is an input of its own.
        return [_text(piece) for piece in (pieces if len(pieces) > 1 and all(map(_is_input, pieces)) else [text])]
    if _NAME.fullmatch(key):
        return [_text(piece) for piece in pieces]
    if _LIST.fullmatch(key):
        return [_names(piece) for piece in pieces]
    return [value for piece in pieces for value in _typed(key, piece, sweeping)]


def split(text: str) -> list[str]:
    """Cut at the commas that are outside brackets and quotes."""
    pieces, awaited = [""], list[str]()
    for character in text:
        if awaited and character == awaited[-1]:
            awaited.pop()
        elif awaited and awaited[-1] in "'\"":
            pass
        elif character in _CLOSERS:
            awaited.append(_CLOSERS[character])
        elif character in "'\"" and pieces[-1].rstrip()[-1:] in "[,:":
            awaited.append(character)
        elif character == "," and not awaited:
            pieces.append("")
            continue
        pieces[-1] += character
    return [piece.strip() for piece in pieces]


def _is_secret(key: str, text: str) -> bool:
    name = key.rpartition(".")[2]
    return text.lower() not in ("true", "false") and not text.startswith("{") and mask({name: ""})[name] == MASK


def _is_input(text: str) -> bool:
    path = Path(_text(text) or "").expanduser()
    return ":/" in text or path.exists() or bool(glob.glob(str(path)))  # noqa: PTH207


def _text(text: str) -> str | None:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text[1:-1].replace(f"\\{text[0]}", text[0])
    return None if text == "null" else text


def _names(text: str) -> list[str | None] | None:
    if text == "null":
        return None
    if text and Path(text[:255]).exists():
        return [text]
    is_bracketed = text.startswith("[") and text.endswith("]")
    return [_text(piece) for piece in split(text[1:-1] if is_bracketed else text) if piece]


def _typed(key: str, text: str, sweeping: bool) -> list[Any]:
    try:
        override = _parser().parse_override(f"key={text}")
    except HydraException:
        if text.startswith("[") and text.endswith("]"):
            return [[_typed(key, piece, False)[0] for piece in split(text[1:-1])]]
        return [_text(text)]
    if not override.is_sweep_override():
        return [override.value()]
    if not override.is_discrete_sweep():
        raise ConfigError(f"{key}: a sweep takes a list, range() or choice().")
    values = [Override._convert_value(value) for value in override.sweep_iterator()]
    if sweeping:
        return values
    if not any(isinstance(value, str) for value in values):
        raise ConfigError(f"{key} has several values. Add -m to sweep over them, or write a list as [{text}].")
    return [text]


@cache
def _parser() -> OverridesParser:
    return OverridesParser.create()
