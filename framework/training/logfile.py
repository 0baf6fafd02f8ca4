"""An attempt's log as a file, from its first line on, with secrets removed and control characters escaped."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import StringIO
from pathlib import Path
from typing import TextIO

from framework.core import printable
from framework.core.errors import FrameworkError, Interrupted


class LogFile(logging.Handler):
    """A log handler that writes to a file. Lines wait in memory until the attempt has a number to name it by."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(printable.Formatter("%(asctime)s %(levelname)s %(message)s"))
        self._early = StringIO()
        self._file: TextIO = self._early

    def open(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("w", encoding="utf-8", errors="backslashreplace", buffering=1)
        self._file.write(self._early.getvalue())

    def record(self, error: BaseException) -> None:
        """Log an error to this file alone. The console shows it only after the file's last upload."""
        is_expected = isinstance(error, FrameworkError | Interrupted)
        details = None if is_expected else (type(error), error, error.__traceback__)
        self.handle(logging.LogRecord("framework", logging.ERROR, "", 0, "%s", (error,), details))

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError, ValueError):  # the console has the line, and the next checkpoint reports a full disk
            self._file.write(self.format(record) + "\n")

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()
        super().close()


@contextmanager
def captured() -> Iterator[LogFile]:
    """Copy the framework's log to a new `LogFile` until the block ends."""
    logger = logging.getLogger("framework")
    file = LogFile()
    level = logger.level
    logger.setLevel(level or logging.INFO)
    logger.addHandler(file)
    try:
        yield file
    finally:
        logger.removeHandler(file)
        logger.setLevel(level)
        file.close()
