"""The files and folders that a Runner's settings name, counted by their content."""

import logging
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from hashlib import file_digest
from pathlib import Path
from typing import Any

import xxhash

from framework.core.errors import ConfigError
from framework.trainers.mmcv import mentions
from framework.trainers.mmcv.caches import Caches
from framework.trainers.torch.values import digest

log = logging.getLogger(__name__)

_DATA = ("train_dataloader", "val_dataloader")
_WRITERS = ("custom_hooks", "default_hooks", "val_evaluator")
_FILES_AT_ONCE = 8
_MANY_FILES = 10_000
_MAX_PATTERNS = 32
_MAX_SHOWN = 5


@dataclass(frozen=True)
class FileAccess:
    """What is known of the files that a Runner reads and writes."""

    reads: set[Path] | None
    """None if the Runner was built unobserved."""
    own: Collection[Path]
    """The paths that we write to."""
    since: float
    """A time before the data sets gave their first samples."""


class Inputs:
    """Decides which settings name inputs. That a path exists is not enough.

    A word such as `train` may equal a folder by chance, and a hook's output exists from the second attempt on. So a
    path counts if it was read, or if it is written as a path where only inputs belong: in a data set or a model.
    """

    def __init__(self, settings: Mapping[str, Any], datasets: Mapping[str, Any], access: FileAccess) -> None:
        """`settings` maps dotted keys to values, and `datasets` maps each loader's key to its data set."""
        self._own = [_absolute(path) for path in access.own]
        reads = access.reads
        self._samples = {key: list(_sample_files(dataset)) for key, dataset in datasets.items()}
        self._listed = {file for files in self._samples.values() for file in files}
        self._digests: dict[Path, str] = {}
        # The folders at which relative paths may start: the section that each serves, its own key, and its path.
        self._roots = [(key.rpartition(".")[0], key, Path(text)) for key, text in settings.items() if _is_folder(text)]
        for key, dataset in datasets.items():
            root = getattr(dataset, "data_root", None)
            if _is_folder(root):
                self._roots.append((key, "", Path(str(root))))

        # Every existing path that a setting could mean.
        self._settings = settings
        texts = [(key, text, item is not text) for key, item in settings.items() for text in _texts(key, item)]
        candidates = {
            (key, text): self._existing_paths(key, text)
            for key, text, in_list in texts
            if _is_path(text) or not in_list
        }

        # What training has read or listed, apart from the caches that data sets fill.
        self._caches = Caches(access.since, self._own)
        for folder in {path for (key, _), paths in candidates.items() for path in paths if _is_data(key)}:
            if folder.is_dir() and folder not in self._own and not _holds_current_folder(folder):
                self._caches.look_in(folder)
        self._reads = None if reads is None else {path for path in reads if not self._caches.holds(path)}
        self._used = {each for path in self._listed | (self._reads or set()) for each in (path, *path.parents)}

        # One path for each setting, preferring one that was used. Then those among them that are inputs.
        self._existing = {
            setting: next((path for path in paths if path in self._used), paths[0])
            for setting, paths in candidates.items()
            if paths
        }
        for (key, _), path in self._existing.items():
            if path.is_file() and _is_data(key) and reads is None:
                self._used |= {path, *path.parents}  # an annotation file vouches for the folder that holds it
        self._inputs = {setting: path for setting, path in self._existing.items() if self._is_input(*setting, path)}
        self._named_files = {path for path in self._inputs.values() if path.is_file()}
        self._named_contents = set(self._hashed(list(self._named_files)))

    def by_content(self) -> dict[str, Any]:
        """The settings that name inputs, with a digest in place of each path."""
        contents = {(key, text): self._content(key, path) for (key, text), path in self._inputs.items()}
        contents |= self._of_patterns()
        contents |= dict.fromkeys(self._outputs(contents), "no input")
        found = {key: _replaced(key, self._settings[key], contents) for key in {key for key, _ in contents}}
        for key, files in (self._samples | self._listed_in_files()).items():
            if files:
                found[f"{key}.samples"] = self._of_files(files)
        for (key, text), path in self._existing.items():
            if key not in found and path not in self._used and not _inside(path, self._inputs.values()):
                log.warning(
                    "%s is '%s', which exists but was not seen to be read, so the run's identity covers its name and "
                    "not its content. If training reads it, choose another run.name when it changes.",
                    key,
                    text,
                )
        self._warn_of_unnamed_reads()
        return dict(sorted(found.items()))

    def _of_files(self, files: Sequence[Path]) -> str:
        return f"{len(files)} files, {digest(self._hashed(files))}"

    def _of_patterns(self) -> dict[tuple[str, str], str]:
        """Digests for the texts that are no file's name, but a pattern or a name without its extension."""
        found = {}
        for key, item in self._settings.items():
            texts = list(_texts(key, item))
            for text in texts if len(texts) <= _MAX_PATTERNS else ():
                if (key, text) in self._existing or not _is_path(text):
                    continue
                files = [file for file in mentions.matching(text, self._roots_of(key)) if file not in self._own]
                if (_is_data(key) and "/" in text and files) or self._used.intersection(files):
                    found[key, text] = self._of_files(files)
        return found

    def _outputs(self, inputs: Collection[tuple[str, str]]) -> Iterator[tuple[str, str]]:
        """The absolute paths that hooks and metrics have not read. Another machine would have others."""
        for key, item in self._settings.items():
            for text in _texts(key, item) if key.removeprefix("runner.").startswith(_WRITERS) else ():
                if not Path(text).is_absolute() or (key, text) in inputs:
                    continue
                if _absolute(Path(text)) not in self._own:
                    log.warning(
                        "%s is '%s', which was not seen to be read, so it is taken for an output and not compared "
                        "between runs. If training reads it, choose another run.name when it changes.",
                        key,
                        text,
                    )
                yield key, text

    def _listed_in_files(self) -> dict[str, list[Path]]:
        """The samples that annotation files name, for data sets that do not list their own."""
        found: dict[str, list[Path]] = {}
        for (key, _), path in self._inputs.items():
            name = key.removeprefix("runner.")
            if _is_data(key) and path.is_file() and not self._samples.get(name.partition(".")[0]):
                found.setdefault(key, []).extend(mentions.listed_in(path, [*self._roots_of(key), path.parent]))
        return found

    def _warn_of_unnamed_reads(self) -> None:
        """Warn of files that were read though no setting leads to them.

        They cannot count, since an attempt that finds a cache reads other files than one that fills it.
        """
        unnamed = [path for path in self._reads or () if path not in self._digests and _is_file(path)]
        names = sorted(os.path.relpath(path) for path in unnamed if not _inside(path, self._own))
        # Libraries keep their settings and downloads in hidden folders.
        if names := [name for name in names if not any(map(_is_hidden, Path(name).parts))]:
            log.warning(
                "Building the Runner reads %s, which no setting names, so it is not compared between runs. "
                "Name it or its folder in the config, or choose another run.name when it changes.",
                ", ".join(names[:_MAX_SHOWN]) + (", ..." if len(names) > _MAX_SHOWN else ""),
            )

    def _roots_of(self, key: str) -> list[Path]:
        """The folders at which a relative path may start: those that nearby settings name, then the current one."""
        return [*(root for scope, source, root in self._roots if source != key and key.startswith(f"{scope}.")), Path()]

    def _existing_paths(self, key: str, text: str) -> list[Path]:
        """The existing files and folders that a text may mean."""
        candidates = [_absolute(root / Path(os.path.expanduser(text))) for root in self._roots_of(key)]  # noqa: PTH111
        existing = [path for path in candidates if _is_folder(str(path)) or _is_file(path)]
        if not existing and _is_starting_weights(key) and not key.endswith("pretrained"):
            raise ConfigError(f"{key}: there is no file {text}. Check the path.")
        return existing

    def _is_input(self, key: str, text: str, path: Path) -> bool:
        section = key.removeprefix("runner.").partition(".")[0]
        if path in self._own:
            return False
        if not _is_path(text) and path.is_dir() and path != _absolute(Path(text)):
            return False  # a word such as a split's name, whose files count with the folder above them
        if path in self._used or (_is_starting_weights(key) and (_is_path(text) or not key.endswith("pretrained"))):
            return True
        return _is_path(text) and (section in _DATA or (section in ("model", "data_preprocessor") and path.is_file()))

    def _content(self, key: str, path: Path) -> str:
        """The digest of a file, or of the files in a folder."""
        if path.is_file():
            return self._digests[path]
        files = sorted(self._files_in(key, path))
        # Files that a setting of their own names count there, under any name.
        named = self._named_contents
        pairs = zip(files, self._hashed(files), strict=True)
        entries = [(file.relative_to(path).as_posix(), content) for file, content in pairs if content not in named]
        return f"{len(entries)} files, {digest(entries)}"

    def _files_in(self, key: str, folder: Path) -> Collection[Path]:
        """The files of a folder that count: all, unless the data set lists its own or the folder is the project's."""
        listed = {file for file in self._listed if file.is_relative_to(folder)}
        own = [path for path in self._own if path.is_relative_to(folder)]
        read = {path for path in self._reads or () if path.is_relative_to(folder) and _is_file(path)}
        read = {path for path in read if not _inside(path, own)}
        if listed and self._reads is not None and read <= listed | self._named_files:
            return listed
        if not _holds_current_folder(folder):
            skipped = {path.resolve() for path in self._own}
            return [file for file in _walk(folder, skipped) if not self._caches.holds(file)]
        if not listed:
            log.warning(
                "%s names a folder that holds the current one, so only the files that were seen to be read count "
                "towards the run's identity. To have all of the data count, give it a folder of its own.",
                key,
            )
        return listed | read

    def _hashed(self, files: Sequence[Path]) -> list[str]:
        """The digests of some files. Each file is read once, however many settings lead to it."""
        new = [file for file in dict.fromkeys(files) if file not in self._digests]
        if len(new) >= _MANY_FILES:
            log.info("Hashing %d input files.", len(new))
        with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
            self._digests.update(zip(new, pool.map(_hash, new), strict=True))
        return [self._digests[file] for file in files]


def _texts(key: str, value: Any) -> Iterator[str]:
    """The texts in a setting that could be local paths."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _texts(name, item)
    elif isinstance(value, list):
        for item in value:
            yield from _texts(key, item)
    elif isinstance(value, str) and value.strip("/") and "://" not in value and key.rpartition(".")[2] != "type":
        yield value


def _replaced(key: str, value: Any, contents: Mapping[tuple[str, str], str]) -> Any:
    """A setting's value with the digests in place of its paths."""
    if isinstance(value, Mapping):
        return {name: _replaced(key, item, contents) for name, item in value.items()}
    if isinstance(value, list):
        return [_replaced(key, item, contents) for item in value]
    return contents.get((key, value), value)


def _is_path(text: str) -> bool:
    """Whether a text is written as a path, with a slash or an extension, and so is more than a word."""
    return "/" in text or bool(Path(text).suffix)


def _is_data(key: str) -> bool:
    return key.removeprefix("runner.").startswith(_DATA)


def _holds_current_folder(folder: Path) -> bool:
    return Path.cwd().is_relative_to(folder.resolve())


def _is_hidden(name: str) -> bool:
    return name.startswith(".") and name != ".."


def _is_starting_weights(key: str) -> bool:
    """Whether a setting names pretrained weights.

    MMEngine reads these only once training starts, too late to observe.
    """
    *parents, name = key.removeprefix("runner.").split(".")
    if not parents:
        return name == "load_from"
    return parents[0] == "model" and (name == "pretrained" or (name == "checkpoint" and "init_cfg" in parents))


def _sample_files(dataset: Any) -> Iterator[Path]:
    """The files that an MMEngine data set lists for its samples, in order."""
    if not hasattr(dataset, "get_data_info"):
        return
    for index in range(len(dataset)):
        for value in dataset.get_data_info(index).values():
            for item in value if isinstance(value, list | tuple) else [value]:
                if isinstance(item, str | os.PathLike) and "/" in str(item) and _is_file(Path(item)):
                    yield _absolute(Path(item))


def _walk(folder: Path, skipped: Collection[Path]) -> Iterator[Path]:
    """The files below a folder, without hidden files and caches, which come and go.

    Links are followed, but never in a circle.
    """
    real = folder.resolve()
    skipped = {*skipped, real}
    for path in folder.iterdir():
        if _is_hidden(path.name) or path.name == "__pycache__":
            continue
        if (path.resolve() if path.is_symlink() else real / path.name) in skipped:
            continue
        if path.is_dir():
            with suppress(PermissionError):  # training cannot read it either
                yield from _walk(path, skipped)
        elif path.is_file() and os.access(path, os.R_OK):
            yield path


def _hash(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return file_digest(file, xxhash.xxh3_128).hexdigest()
    except OSError as error:
        raise ConfigError(f"Cannot read the input {path}: {error.strerror}. Restore it, or allow reading.") from error


def _absolute(path: Path) -> Path:
    """An absolute path that does not follow links, so that a folder of links to images holds those images."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _inside(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


# Unlike pathlib's, these take any text, however long.
def _is_folder(value: object) -> bool:
    return isinstance(value, str | os.PathLike) and os.path.isdir(value)  # noqa: PTH112


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113
