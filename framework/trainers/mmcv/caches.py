"""Recognises the files that a data set writes itself, which fill up during training and so are no inputs.

Only the first attempt sees them appear. It notes their ending in an extended attribute of their folder, which lasts
as long as the cache does and adds no file that a data set could stumble over.
"""

import logging
import os
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

log = logging.getLogger(__name__)

_ATTRIBUTE = "user.framework.cache"
_DEEPEST = 3
"""How far below a named folder to look, since that may be the root of far more than this data set."""


class Caches:
    def __init__(self, since: float, own: Collection[Path]) -> None:
        """`since` is a time before the data sets gave their first samples. We write to the `own` paths."""
        self._since, self._until, self._own = since, time.time(), own
        self._endings: dict[Path, set[str]] = {}
        self._announced: set[tuple[Path, str]] = set()

    def look_in(self, folder: Path) -> None:
        """Note what has just been written below the folder."""
        changed = [place for place, _ in self._walk(folder, _DEEPEST) if self._is_new(place)]
        new = [file for place in changed for file in place.iterdir() if self._is_visible(file) and self._is_new(file)]
        for parent, ending in {(file.parent, file.suffix) for file in new if file.is_file()}:
            # The widest folder without older files of the kind, since a cache may be spread over subfolders.
            while parent != folder and not self._has_old(parent.parent, ending):
                parent = parent.parent
            self._note(parent, ending)

    def holds(self, file: Path) -> bool:
        folder = next((folder for folder in file.parents if file.suffix in self._noted(folder)), None)
        if folder and (folder, file.suffix) not in self._announced:
            self._announced.add((folder, file.suffix))
            log.warning(
                "A data set writes *%s files below %s, so they are taken for a cache and not compared between runs. "
                "If inputs are among them, give the cache a folder of its own.",
                *(file.suffix, folder),
            )
        return folder is not None

    def _noted(self, folder: Path) -> set[str]:
        if folder not in self._endings:
            self._endings[folder] = set()
            with suppress(OSError, AttributeError):
                self._endings[folder] = set(os.fsdecode(os.getxattr(folder, _ATTRIBUTE)).split("/"))
        return self._endings[folder]

    def _note(self, folder: Path, ending: str) -> None:
        self._noted(folder).add(ending)
        try:
            os.setxattr(folder, _ATTRIBUTE, os.fsencode("/".join(sorted(self._noted(folder)))))
        except (OSError, AttributeError):  # the file system or the platform has no extended attributes
            log.warning(
                "%s cannot be marked as holding a cache, so a later attempt takes the cache for new data. "
                "Delete it before resuming, or keep it in a subfolder whose name begins with a dot.",
                folder,
            )

    def _has_old(self, folder: Path, ending: str) -> bool:
        files = (place / name for place, names in self._walk(folder) for name in names if name.endswith(ending))
        return any(file.suffix == ending and self._is_visible(file) and not self._is_new(file) for file in files)

    def _walk(self, folder: Path, deepest: float = float("inf")) -> Iterator[tuple[Path, list[str]]]:
        for top, folders, names in os.walk(folder):
            is_last = len((place := Path(top)).parts) - len(folder.parts) >= deepest
            folders[:] = [] if is_last else [name for name in folders if self._is_visible(place / name)]
            yield place, names

    def _is_visible(self, path: Path) -> bool:
        return not (path.name.startswith(".") or path.name == "__pycache__" or path in self._own)

    def _is_new(self, path: Path) -> bool:
        try:
            return self._since < path.stat().st_mtime <= self._until
        except OSError:
            return False
