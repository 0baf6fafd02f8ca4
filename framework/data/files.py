"""Finds the files that an input names."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from framework.contracts import Source
from framework.core.errors import nearest
from framework.core.scratch import temporary_folder
from framework.data.errors import InputError
from framework.storage import Store
from framework.storage.backends.base import Entry
from framework.storage.backends.local import MARKERS
from framework.storage.hashing import tag_of

log = logging.getLogger(__name__)

_OTHER_EXTENSIONS = (".md", ".crc", ".json", ".yaml", ".yml", ".pdf", *MARKERS)
_PROSE_EXTENSIONS = ("", ".txt", ".rst", ".html", ".htm", ".rtf", ".doc", ".docx", ".markdown", ".adoc", ".org")
_DOCUMENTS = ("readme", "license")


def find_files(source: Source) -> list[Store]:
    """The file itself, the files under the folder, or the glob's matches, in name order. A literal name wins."""
    store = source.place
    if store.size() is not None:
        return [store]
    folder, found, skipped = _listing(store)
    _log_skipped(skipped, folder.url)
    if found:
        return [folder / entry.name for entry in found]
    hint = "Check the path."
    if store.is_local and Path(store.path).is_dir():
        hint = "The folder holds no data files."
    elif store.is_local and Path(store.parent.path).is_dir():
        siblings = sorted(path.name for path in Path(store.parent.path).iterdir())
        if match := nearest(store.name, siblings):
            hint = f"Did you mean '{match}'?"
    raise InputError(f"no file found at {store.url}. {hint}", source.key, store.url)


def tagged_files(source: Source) -> list[tuple[str, Store, str]]:
    """What `find_files` finds, each file with its name inside the input and a tag that changes with its content.

    It is empty if there are no files, or if one has no tag.
    """
    store = source.place
    if store.protocol.startswith("http"):
        return []
    if (size := store.size()) is None:
        folder, found, _ = _listing(store)
    else:
        folder, found = store.parent, [Entry(store.name, size, tag_of(store))]
    if not all(entry.tag for entry in found):
        return []
    return [(entry.name, folder / entry.name, f"{entry.size} {entry.tag}") for entry in found]


def _listing(store: Store) -> tuple[Store, list[Entry], list[str]]:
    """For a folder or a glob: the folder that was listed, its data files in order, and the names that are skipped."""
    if store.protocol.startswith("http"):
        return store, [], []
    folder, entries = store, {entry.name: entry for entry in store.files()}
    names = _data_names({name: entry.size for name, entry in entries.items()})
    if not entries:
        folder, entries = _matches(store)
        names = in_order(filter(is_visible, entries))
    return folder, [entries[name] for name in names], list(entries.keys() - set(names))


@contextmanager
def local_copy(file: Store) -> Iterator[Path]:
    """A local path to the file's content. A remote file is downloaded, and deleted afterwards."""
    if file.is_local:
        yield Path(file.path)
        return
    with temporary_folder() as folder:
        copy = Path(folder, file.name)
        if not file.download("", copy):
            raise InputError(f"{file.url} vanished while it was being read. Run the command again.", url=file.url)
        yield copy


def is_visible(name: str) -> bool:
    """Whether a path is not hidden, as `_SUCCESS`, `.DS_Store`, Excel's lock files and their kind are."""
    return not any(part.startswith((".", "_", "~$")) for part in name.split("/"))


def is_data(name: str) -> bool:
    """Whether a file in a folder or archive is read.

    Its extension decides, and for prose such as `LICENSE.txt`, the first word of its name.
    """
    file = PurePosixPath(name.lower())
    first_word = file.stem.replace("-", " ").replace("_", " ").replace(".", " ").partition(" ")[0]
    is_prose = file.suffix in _PROSE_EXTENSIONS or file.suffix[1:].isdigit()  # as in LICENSE-2.0
    is_document = is_prose and (first_word in _DOCUMENTS or file.stem == "licenses")
    return is_visible(name) and not is_document and not name.lower().endswith(("/", *_OTHER_EXTENSIONS))


def data_among(sizes: Mapping[str, int], url: str) -> list[str]:
    """The names of the data files in a folder or archive, in order. The others are logged."""
    names = _data_names(sizes)
    _log_skipped(sizes.keys() - set(names), url)
    return names


def _data_names(sizes: Mapping[str, int]) -> list[str]:
    return in_order(name for name, size in sizes.items() if size and is_data(name))


def _log_skipped(names: Iterable[str], url: str) -> None:
    # Those that a user may have meant come first, since the list is cut.
    skipped = sorted((name for name in names if not name.endswith("/")), key=lambda name: (not is_visible(name), name))
    if skipped:
        more = f" and {len(skipped) - 20:,} more" if len(skipped) > 20 else ""
        log.info("Skipped in %s, as hidden, empty or not data: %s%s.", url, ", ".join(skipped[:20]), more)


def in_order(names: Iterable[str]) -> list[str]:
    """The names in natural order: numbers compare as numbers, so that `month=10` follows `month=9`."""
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name))


def partition_of(file: Store, source: Source) -> dict[str, str | None]:
    """The columns that Spark and Hive keep in the names of the folders below the input, such as `month=1`."""
    depth = len(_fixed_part(source.place).path.split("/"))
    pairs = (folder.split("=", 1) for folder in file.path.split("/")[depth:-1] if "=" in folder)
    return {unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for name, value in pairs}


def name_of(source: Source) -> str:
    """A short name for an input: its file's or folder's, without extensions."""
    return _fixed_part(source.place).name.lstrip(".").partition(".")[0]


def _fixed_part(store: Store) -> Store:
    """The part of a path before its first wildcard."""
    while "*" in store.url or "?" in store.url:
        store = store.parent
    return store


def _matches(pattern: Store) -> tuple[Store, dict[str, Entry]]:
    """The folder in which a glob starts, and the files under it that match, by name."""
    # Brackets are common in folder names, so they count as a pattern only from the first * or ? on.
    base = pattern.parent
    parts = [pattern.name]
    while "*" in base.path or "?" in base.path:
        parts.insert(0, base.name)
        base = base.parent
    if not any(sign in part for part in parts for sign in "*?["):
        return base, {}
    return base, {entry.name: entry for entry in base.files() if _fits(entry.name.split("/"), parts)}


def _fits(name: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether a path's parts match a glob's parts. `**` stands for any number of them."""
    if not name or not pattern:
        return not name and not pattern
    if pattern[0] == "**":
        return _fits(name, pattern[1:]) or _fits(name[1:], pattern) or len(pattern) == 1
    return fnmatchcase(name[0], pattern[0]) and _fits(name[1:], pattern[1:])
