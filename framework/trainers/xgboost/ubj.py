"""Just enough UBJSON to cut and join XGBoost's models.

Arrays of numbers pass through as bytes. The libraries that read UBJSON convert each number, and lose the types.
"""

import re
import struct
from dataclasses import dataclass
from typing import Any

_SIZES = {"i": 1, "U": 1, "I": 2, "l": 4, "L": 8, "d": 4, "D": 8, "C": 1, "Z": 0, "T": 0, "F": 0}
_LENGTH = struct.Struct(">q")


@dataclass(frozen=True, slots=True)
class Raw:
    """A value in its encoded form."""

    encoded: bytes | memoryview


def key(name: str) -> bytes:
    """An object's key as XGBoost writes it. The zero bytes in it cannot occur in a user's text."""
    encoded = name.encode()
    return b"L" + _LENGTH.pack(len(encoded)) + encoded


def decode(data: bytes, at: int = 0) -> tuple[Any, int]:
    """The value that starts at an offset, and the offset after it."""
    marker = chr(data[at])
    start = at
    at = at + 1
    if marker == "{":
        members = {}
        while data[at] != ord("}"):
            name, at = _text(data, at)
            members[name], at = decode(data, at)
        return members, at + 1
    if marker == "[" and data[at] == ord("$"):
        count, first = decode(data, at + 3)
        end = first + count * _SIZES[chr(data[at + 1])]
        return Raw(memoryview(data)[start:end]), end
    if marker == "[":
        count, at = decode(data, at + 1)
        items = []
        for _ in range(count):
            item, at = decode(data, at)
            items.append(item)
        return items, at
    if marker == "S":
        return _text(data, at)
    end = at + _SIZES[marker]
    if marker in "iUIlL":  # an integer
        return int.from_bytes(data[at:end], signed=marker != "U"), end
    return Raw(data[start:end]), end


def encode(value: Any) -> bytes:
    """The UBJSON for a value that `decode` gave."""
    pieces: list[bytes | memoryview] = []
    _add(value, pieces)
    return b"".join(pieces)  # once, since joining at each level would copy a large model as many times


def _add(value: Any, pieces: list[bytes | memoryview]) -> None:
    if isinstance(value, Raw):
        pieces.append(value.encoded)
    elif isinstance(value, dict):
        pieces.append(b"{")
        for name, item in value.items():
            pieces.append(key(name))
            _add(item, pieces)
        pieces.append(b"}")
    elif isinstance(value, list):
        pieces.append(b"[#L" + _LENGTH.pack(len(value)))
        for item in value:
            _add(item, pieces)
    else:
        pieces.append(b"S" + key(value) if isinstance(value, str) else b"L" + _LENGTH.pack(value))


def find(data: bytes, name: str) -> int | None:
    """Where the first object or array under this key starts, at any depth. A user's text is never taken for it."""
    found = re.search(re.escape(key(name)) + rb"(?=[{\[])", data)
    return found.end() if found else None


def member(data: bytes, name: str) -> Any:
    """The value that `find` finds. Nothing else is decoded."""
    return decode(data, _start_of(data, name))[0]


def span(data: bytes, name: str) -> slice:
    """The bytes that this value takes up."""
    start = _start_of(data, name)
    return slice(start, decode(data, start)[1])


def _start_of(data: bytes, name: str) -> int:
    if (start := find(data, name)) is None:
        raise LookupError(f"The model has no {name}.")
    return start


def _text(data: bytes, at: int) -> tuple[str, int]:
    if data[at] == ord("L"):  # as XGBoost writes every length
        size, at = _LENGTH.unpack_from(data, at + 1)[0], at + 1 + _LENGTH.size
    else:
        size, at = decode(data, at)
    return data[at : at + size].decode(), at + size
