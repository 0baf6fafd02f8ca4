"""The console's log. It goes to standard error, with secrets removed and control characters escaped."""

import logging
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from framework.core import printable
from framework.core.errors import FrameworkError, Interrupted

log = logging.getLogger(__name__)

_XGBOOST_PREFIX = re.compile(r"^\[[\d:]+\] WARNING: \S+:\d+: ")


_labels: list[str] = []
"""What begins each line, where several jobs share the console."""


class _Console(logging.Handler):
    """Prints each record to standard error, with its level from a warning up."""

    def emit(self, record: logging.LogRecord) -> None:
        level = "" if record.levelno < logging.WARNING else f"{record.levelname.capitalize()}: "
        try:
            # Looked up each time, since the progress bar swaps the stream to print above itself.
            print(f"{''.join(_labels)}{level}{self.format(record)}\n", end="", file=sys.stderr, flush=True)
        except OSError:  # a closed terminal must not cost the run
            self.handleError(record)


def set_up_logging() -> None:
    """Take over the logs and warnings of a process that is ours. A second call changes nothing."""
    if any(isinstance(handler, _Console) for handler in logging.root.handlers):
        return
    console = _Console()
    console.setFormatter(printable.Formatter())
    logging.basicConfig(handlers=[console], force=True)
    logging.getLogger("framework").setLevel(logging.INFO)
    seen: set[str] = set()

    def show_once(message: Warning | str, *_: Any, **__: Any) -> None:
        text = _XGBOOST_PREFIX.sub("", str(message)).strip()
        if text not in seen:
            seen.add(text)
            logging.getLogger("framework").warning(text)  # without arguments, it may keep its lines

    warnings.showwarning = show_once


@contextmanager
def labelled(label: str) -> Iterator[None]:
    """Within this block, each line on the console begins with this label."""
    _labels.append(label)
    try:
        yield
    finally:
        _labels.remove(label)


@contextmanager
def without_repeats(package: str) -> Iterator[None]:
    """Within this block, the console shows each line from this package only once. A run's log file still gets all."""
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        if not record.name.startswith(package):
            return True
        was_seen = record.getMessage() in seen
        seen.add(record.getMessage())
        return not was_seen

    consoles = [handler for handler in logging.root.handlers if isinstance(handler, _Console)]
    for console in consoles:
        console.addFilter(is_new)
    try:
        yield
    finally:
        for console in consoles:
            console.removeFilter(is_new)


def is_console_shared() -> bool:
    """Whether other jobs write to the same console, so that nothing may redraw its lines."""
    return bool(_labels)


@contextmanager
def warnings_shown() -> Iterator[None]:
    """In a user's program that has set up no logging, print our warnings until the block ends.

    Python does so by itself only where there is no handler at all, and the run's log file counts as one.
    """
    logger = logging.getLogger("framework")
    console = logging.StreamHandler()
    console.setLevel(logging.WARNING)
    console.setFormatter(printable.Formatter("%(levelname)s: %(message)s"))
    if not logger.hasHandlers():
        logger.addHandler(console)
    try:
        yield
    finally:
        logger.removeHandler(console)


def report(error: BaseException) -> None:
    """Log why a job ended. Only an error that we did not foresee gets its traceback."""
    if isinstance(error, Interrupted):
        log.info("%s", error)
    elif isinstance(error, FrameworkError):
        log.error("%s", error)
    else:
        log.error("%s: %s", type(error).__name__, error, exc_info=error)


@contextmanager
def silenced() -> Iterator[None]:
    """Within this block, only errors are logged."""
    disabled_before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(disabled_before)
