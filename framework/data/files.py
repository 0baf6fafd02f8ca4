"""Finds the files that an input names."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory

from framework.contracts import Source
from framework.errors import ConfigError, suggest
from framework.storage import Store

_NOT_DATA = (".md", ".crc", ".json", ".yaml", ".yml")


def find_files(source: Source) -> list[Store]:
    """The file itself, the files under the folder, or the glob's matches, in name order. A literal name wins."""
    place = source.place
    if place.size() is not None:
        return [place]
    if not place.protocol.startswith("http"):
        names = [entry.name for entry in place.files() if _is_visible(entry.name)]
        if found := [place / name for name in names if not name.lower().endswith(_NOT_DATA)] or _matches(place):
            return found
    hint = "Check the path."
    if place.is_local and Path(place.path).is_dir():
        hint = "The folder holds no data files."
    elif place.is_local and Path(place.parent.path).is_dir():
        nearest = suggest(place.name, sorted(path.name for path in Path(place.parent.path).iterdir()))
        hint = nearest if nearest.startswith("Did") else hint
    raise ConfigError(f"{source.key}: no file found at {place.url}. {hint}")


@contextmanager
def local_copy(file: Store) -> Iterator[Path]:
    if file.is_local:
        yield Path(file.path)
        return
    with TemporaryDirectory(prefix="framework-") as folder:
        copy = Path(folder, file.name)
        if not file.download("", copy):
            raise ConfigError(f"{file.url} vanished while it was being read. Run the command again.")
        yield copy


def _is_visible(name: str) -> bool:
    """Leaves out `_SUCCESS`, `.DS_Store` and their kind."""
    return not any(part.startswith((".", "_")) for part in name.split("/"))


def _matches(pattern: Store) -> list[Store]:
    # Brackets are common in folder names, so they count as a pattern only from the first * or ? on.
    base, parts = pattern.parent, [pattern.name]
    while "*" in base.path or "?" in base.path:
        base, parts = base.parent, [base.name, *parts]
    if not any(sign in part for part in parts for sign in "*?["):
        return []
    return [base / e.name for e in base.files() if _is_visible(e.name) and _fits(e.name.split("/"), parts)]


def _fits(name: Sequence[str], pattern: Sequence[str]) -> bool:
    if not name or not pattern:
        return not name and not pattern
    if pattern[0] == "**":
        return _fits(name, pattern[1:]) or _fits(name[1:], pattern) or len(pattern) == 1
    return fnmatchcase(name[0], pattern[0]) and _fits(name[1:], pattern[1:])
