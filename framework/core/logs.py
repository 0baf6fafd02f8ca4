"""Logs go to standard error, with secrets removed and control characters escaped."""

import logging
import re
import sys
import warnings
from typing import Any

from framework.core import printable

_XGBOOST_PREFIX = re.compile(r"^\[[\d:]+\] WARNING: \S+:\d+: ")


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = "" if record.levelno < logging.WARNING else f"{record.levelname.capitalize()}: "
        try:
            # Looked up each time, since the progress bar swaps the stream to print above itself.
            print(level + self.format(record), file=sys.stderr, flush=True)
        except OSError:  # a closed terminal must not cost the run
            self.handleError(record)


def set_up_logging() -> None:
    console = _Console()
    console.setFormatter(printable.Formatter())
    logging.basicConfig(handlers=[console], force=True)
    logging.getLogger("framework").setLevel(logging.INFO)
    seen: set[str] = set()

    def show_once(message: Warning | str, *_: Any, **__: Any) -> None:
        if (text := _XGBOOST_PREFIX.sub("", str(message)).strip()) not in seen:
            seen.add(text)
            logging.getLogger("framework").warning(text)  # without arguments, it may keep its lines

    warnings.showwarning = show_once
