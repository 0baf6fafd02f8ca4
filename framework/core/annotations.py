"""Annotations with which a constructor declares that a setting holds a URL or a path.

To Python and to validation, each is a plain `str` or `Path`. They tell the command line to keep backslashes, and
whether a comma can separate the values of a sweep.
"""

from enum import Enum, auto
from pathlib import Path
from typing import Annotated


class Direction(Enum):
    """Whether a job reads from a URL or path, or writes to it."""

    INPUT = auto()
    OUTPUT = auto()


InputUrl = Annotated[str, Direction.INPUT]
"""A URL, local path or model reference to read. With `-m`, commas separate values, except within one file's name."""

OutputUrl = Annotated[str, Direction.OUTPUT]
"""A URL or local path to write to. No sweep varies it, so a comma is an ordinary character."""

OutputPath = Annotated[Path, Direction.OUTPUT]
"""Like `OutputUrl`, but on this machine only. A local input needs no marker: a plain `Path` is one."""
