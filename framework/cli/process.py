"""The command as a process of its own: what `main` must not do to a program that calls it."""

import gc
import logging
import os
import sys
from typing import Any, NoReturn

from framework.cli import streams
from framework.cli.main import main
from framework.core.errors import Interrupted, StorageError
from framework.core.interruptible import is_work_left_running

log = logging.getLogger(__name__)


def run() -> NoReturn:
    """Run the command, and exit with its code."""
    output = streams.protect()
    sys.unraisablehook = _report_unraisable
    code = main()
    sys.stdout.flush()
    if output.failure:
        log.error("Could not write to standard output: %s. Send it elsewhere.", output.failure.strerror)
        code = code or StorageError.exit_code
    # A second Ctrl-C must not wait for the threads that are still trying a dead store, nor any signal for dropped work.
    if code == 130 or is_work_left_running():
        os._exit(code)
    gc.freeze()
    sys.exit(code)


def _report_unraisable(unraisable: Any) -> None:
    """Python's own report, except for a signal that lands in a finalizer, which is sent again."""
    if not isinstance(unraisable.exc_value, Interrupted):
        sys.__unraisablehook__(unraisable)
