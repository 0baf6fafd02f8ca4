"""Tells whether a trainer's code has changed. A version number does not, under an editable install."""

import sys
from functools import cache
from hashlib import sha256
from pathlib import Path

from framework.contracts import Trainer
from framework.core.digests import sha256_of_file


@cache
def source_hash(trainer: type[Trainer]) -> str | None:
    """A hash of the packages that define a trainer and its base classes, or None if one has no source on disk."""
    packages = {each.__module__.partition(".")[0] for each in trainer.__mro__ if issubclass(each, Trainer)}
    digest = sha256()
    for package in sorted(packages):
        files = _source_files(package)
        if not files:
            return None
        for file in files:
            digest.update(sha256_of_file(file).encode())
    return digest.hexdigest()


def _source_files(package: str) -> list[Path]:
    module = sys.modules.get(package)
    if folders := getattr(module, "__path__", None):
        paths = [path for folder in folders for path in sorted(Path(folder).rglob("*.py"))]
    else:
        paths = [Path(getattr(module, "__file__", None) or "")]
    return [path for path in paths if path.is_file()]
