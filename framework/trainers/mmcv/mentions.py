"""Finds the files that a setting means without naming them: by a pattern, without their extension, or in a list."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

_FILE_NAME = re.compile(r"(?<![^\s,;|\"'\[\]{}])[^\s,;|\"'\[\]{}]+\.[A-Za-z]\w*(?![^\s,;|\"'\[\]{}])")
_BEGINNING = 1 << 16


def matching(text: str, roots: Iterable[Path]) -> list[Path]:
    """The files for a text such as `notes/*.json` or `notes/train`, below the first root that has any."""
    text = os.path.expanduser(text)  # noqa: PTH111
    pattern = text if glob.has_magic(text) else f"{text}.*"
    for root in roots:
        names = sorted(glob.glob(pattern, root_dir=root, recursive=True))  # noqa: PTH207
        if files := _existing(names, root):
            return files
    return []


def listed_in(listing: Path, roots: Iterable[Path]) -> list[Path]:
    """The files that a text file names. Most of its first names must exist, so that prose is taken for no list."""
    with listing.open(errors="surrogateescape") as file:
        beginning = file.read(_BEGINNING)
        names = [] if "\0" in beginning else _FILE_NAME.findall(beginning)
        for root in roots:
            if 2 * len(_existing(names, root)) > len(names):
                file.seek(0)
                return _existing((name for line in file for name in _FILE_NAME.findall(line)), root)
    return []


def _existing(names: Iterable[str], root: Path) -> list[Path]:
    paths = (os.path.abspath(root / name) for name in names)  # noqa: PTH100
    return [Path(path) for path in paths if os.path.isfile(path)]  # noqa: PTH113
