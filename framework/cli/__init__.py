"""Arguments, logging, error display and exit codes."""

from framework.cli.main import main

__all__ = ["main"]
