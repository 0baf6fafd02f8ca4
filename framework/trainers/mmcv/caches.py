"""Recognises the files that a data set writes itself, which fill up during training and so are no inputs.

Only the first attempt sees them appear. It notes their file extension in an extended attribute of their folder, which
lasts as long as the cache does and adds no file that a data set could stumble over.
"""

import logging
import os
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

log = logging.getLogger(__name__)

_ATTRIBUTE = "user.framework.cache"
_MAX_DEPTH = 3
"""How far below a named folder to look, since that may be the root of far more than this data set."""


class Caches:
    """The known caches, each a folder and a file extension.

    `since` is a time before the data sets gave their first samples. We write to the `own` paths.
    """

    def __init__(self, since: float, own: Collection[Path]) -> None:
        self._since = since
        self._until = time.time()
        self._own = own
        self._extensions: dict[Path, set[str]] = {}
        self._announced: set[tuple[Path, str]] = set()

    def look_in(self, folder: Path) -> None:
        """Note what has just been written below the folder."""
        changed = [current for current, _ in self._walk(folder, _MAX_DEPTH) if self._is_new(current)]
        new = [
            file for current in changed for file in current.iterdir() if self._is_visible(file) and self._is_new(file)
        ]
        for parent, extension in {(file.parent, file.suffix) for file in new if file.is_file()}:
            # The widest folder without older files of the kind, since a cache may be spread over subfolders.
            while parent != folder and not self._has_old(parent.parent, extension):
                parent = parent.parent
            self._note(parent, extension)

    def holds(self, file: Path) -> bool:
        """Whether a file belongs to a cache. The first file of each cache causes a warning."""
        folder = next((folder for folder in file.parents if file.suffix in self._noted(folder)), None)
        if folder and (folder, file.suffix) not in self._announced:
            self._announced.add((folder, file.suffix))
            log.warning(
                "A data set writes *%s files below %s, so they are taken for a cache and not compared between runs. "
                "If inputs are among them, give the cache a folder of its own.",
                file.suffix,
                folder,
            )
        return folder is not None

    def _noted(self, folder: Path) -> set[str]:
        """The extensions of the cache files below a folder, as this or an earlier attempt noted them."""
        if folder not in self._extensions:
            self._extensions[folder] = set()
            with suppress(OSError, AttributeError):
                self._extensions[folder] = set(os.fsdecode(os.getxattr(folder, _ATTRIBUTE)).split("/"))
        return self._extensions[folder]

    def _note(self, folder: Path, extension: str) -> None:
        self._noted(folder).add(extension)
        try:
            os.setxattr(folder, _ATTRIBUTE, os.fsencode("/".join(sorted(self._noted(folder)))))
        except (OSError, AttributeError):  # the file system or the platform has no extended attributes
            log.warning(
                "%s cannot be marked as holding a cache, so a later attempt takes the cache for new data. "
                "Delete it before resuming, or keep it in a subfolder whose name begins with a dot.",
                folder,
            )

    def _has_old(self, folder: Path, extension: str) -> bool:
        """Whether files with this extension were below the folder before the data sets ran."""
        files = (current / name for current, names in self._walk(folder) for name in names if name.endswith(extension))
        return any(file.suffix == extension and self._is_visible(file) and not self._is_new(file) for file in files)

    def _walk(self, folder: Path, max_depth: float = float("inf")) -> Iterator[tuple[Path, list[str]]]:
        for top, folders, names in os.walk(folder):
            current = Path(top)
            is_last = len(current.parts) - len(folder.parts) >= max_depth
            folders[:] = [] if is_last else [name for name in folders if self._is_visible(current / name)]
            yield current, names

    def _is_visible(self, path: Path) -> bool:
        return not (path.name.startswith(".") or path.name == "__pycache__" or path in self._own)

    def _is_new(self, path: Path) -> bool:
        try:
            return self._since < path.stat().st_mtime <= self._until
        except OSError:
            return False
