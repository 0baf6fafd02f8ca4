"""Makes text safe for terminals and logs: a name from a user can neither move the cursor nor pass for our own line."""

import logging
import re
from collections.abc import Mapping
from copy import copy
from traceback import format_exception
from typing import Any

from framework.core.secrets import redact

# The C0 and C1 controls, Unicode's own line breaks, and the marks that reverse the direction of the text.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_OPEN_QUOTE = re.compile(r"(?:^|[\s(\[=])'[^']*\Z")
_INDENT = "  "


def escaped(text: str) -> str:
    """The text as one line, with control characters spelled as Python spells them."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def message(text: str) -> str:
    """Escape a finished message, which may have both several lines and users' names, and redact its secrets.

    A line break of ours stands outside quotes, after a sentence or beside an indented item. Any other is escaped. Each
    further line is indented, so that none can be taken for a message of its own.
    """
    first, *rest = redact(text).split("\n")
    lines = [first]
    for line in rest:
        last = lines[-1]
        is_ours = last.endswith(".") or last.startswith(_INDENT) or line.startswith(_INDENT)
        if is_ours and not _OPEN_QUOTE.search(last):
            lines.append(line)
        else:
            lines[-1] += f"\n{line}"
    return _hanging(lines)


class Formatter(logging.Formatter):
    """Formats a record without secrets or control characters. The format string and a traceback keep their lines."""

    def format(self, record: logging.LogRecord) -> str:
        safe = copy(record)  # other handlers get the record too
        safe.msg = _text_of(record)
        safe.args = None
        safe.exc_text = None
        return redact(super().format(safe))

    def formatException(self, ei: Any) -> str:
        parts = (redact(part).removesuffix("\n") for part in format_exception(*ei))
        # The parts that begin with a blank are Python's own: frames, and the sentences between chained errors.
        return "\n".join(_lines(part) if part.startswith((" ", "\n")) else _hanging(part.split("\n")) for part in parts)


class _Escaped:
    """A wrapper that escapes a log record's argument, under both `%s` and `%r`."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __str__(self) -> str:
        text = str(self._value)
        return message(text) if isinstance(self._value, BaseException) else escaped(redact(text))

    def __repr__(self) -> str:
        return escaped(repr(self._value))


def _text_of(record: logging.LogRecord) -> str:
    """A record's message with its arguments filled in and escaped."""
    if not record.args or (record.msg == "%s" and record.levelno >= logging.ERROR):
        return message(record.getMessage())
    if isinstance(record.args, Mapping):
        return _lines(str(record.msg) % {name: _argument(value) for name, value in record.args.items()})
    return _lines(str(record.msg) % tuple(map(_argument, record.args)))


def _argument(value: object) -> object:
    return _Escaped(value) if _CONTROL.search(str(value)) else value


def _lines(text: str) -> str:
    """Escape the text, but keep its line breaks."""
    return "\n".join(map(escaped, text.split("\n")))


def _hanging(lines: list[str]) -> str:
    """Escape and join lines, with all but the first indented."""
    first, *rest = map(escaped, lines)
    return "\n".join([first, *(line if line.startswith(_INDENT) else _INDENT + line for line in rest)])
