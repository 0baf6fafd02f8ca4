"""Warnings for the settings and files that a command was given and does not use."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from framework.config import files
from framework.config.arguments import is_under
from framework.config.hydra_section import SPACE

log = logging.getLogger(__name__)

_SPLIT = ("data.valid_fraction", "data.split", "data.split_by", "data.time", "data.seed", "data.folds", "data.fold")
_TRAINING = ("data.train", "data.valid", "data.test", "data.transforms", *_SPLIT, "trainer.", "retention")
_PUBLISHING = ("publishing", "gate", "model.name")
_TRAINING_TASKS = ("train", "tune")
_UNUSED_BY = {
    "train": ("miner",),
    "cv": ("data.valid_fraction", *_PUBLISHING, "miner"),
    "tune": ("miner",),
    "predict": (*_TRAINING, *_PUBLISHING),
    "serve": (*_TRAINING, *_PUBLISHING),
    "export": (*_TRAINING, *_PUBLISHING, "miner"),
    "evaluate": (*_TRAINING, *_PUBLISHING, "miner"),
    "incremental": ("data.train", "miner"),
    "publish": ("data.train", "data.test", "data.transforms", "model.threshold", "trainer.", "miner"),
    "delete": (*_TRAINING, "publishing", "gate", "miner"),
    "promote": ("gate",),
    "rollback": ("gate",),
}
"""For each task, the settings that seem to bear on its result, and do not."""
_FOR_SWEEPS = ("hydra.sweep", "hydra/sweeper", "hydra.launcher", "hydra/launcher")


def repeated(overrides: Iterable[tuple[str, str | None]]) -> None:
    """Warn of keys that are given twice with different values. Those are not shown, since they may be secrets."""
    texts: dict[str, set[str | None]] = {}
    for key, text in overrides:
        texts.setdefault(key, set()).add(text)
    if keys := [key for key, given in texts.items() if len(given) > 1]:
        log.warning("Given more than once, so only the last value counts: %s.", ", ".join(keys))


def by_task(keys: Sequence[str], configs: Sequence[Mapping[str, Any]]) -> None:
    """Warn of keys that seem to bear on the task, and that no job uses.

    It is only for the command line, since one file may well serve several tasks.
    """
    unused = [key for key in keys if not any(_is_used(key, config) for config in configs)]
    if unused:
        task = _task(configs[0])
        hint = (
            " without publishing=<option>" if task in _TRAINING_TASKS and any(map(_is_for_publishing, unused)) else ""
        )
        log.warning("task=%s does not use these settings%s: %s.", task, hint, ", ".join(unused))


def hydra_keys_in(paths: Iterable[Path]) -> list[str]:
    """The keys under these files' `hydra` sections, and the groups in their defaults lists."""
    return [key for path in sorted(paths) for key in _hydra_keys(files.read(path))]


def of_hydra(keys: Sequence[str], is_one_job: bool) -> None:
    """Warn of these `hydra.*` keys, which have no effect."""
    if keys:
        for_sweeps = [key for key in keys if key.startswith(_FOR_SWEEPS)] if is_one_job else []
        hint = f" {for_sweeps[0]} needs -m." if for_sweeps else ""
        log.warning("These settings of Hydra's have no effect: %s.%s", ", ".join(dict.fromkeys(keys)), hint)


def in_folders(folders: Iterable[Path], loaded: set[Path]) -> None:
    """Warn of a `--config-dir` of which no file was loaded, if it has a file at its top.

    A folder of options may well go unused, but such a file is likely meant as the settings.
    """
    for folder in folders:
        names = sorted(path.name for extension in files.EXTENSIONS for path in folder.glob(f"*{extension}"))
        if names and not any(path.is_relative_to(folder) for path in loaded):
            log.warning("No file in %s is used. To start from %s, add --config-name %s.", folder, names[0], names[0])


def _task(config: Mapping[str, Any]) -> str:
    task = config.get("task")
    return str(task.get("type")) if isinstance(task, Mapping) else ""


def _is_used(key: str, config: Mapping[str, Any]) -> bool:
    if not config.get(key.partition(".")[0]):  # such as `miner=none`
        return True
    if _task(config) in _TRAINING_TASKS and not config.get("publishing") and _is_for_publishing(key):
        return False
    return not is_under(key, *_UNUSED_BY.get(_task(config), ()))


def _is_for_publishing(key: str) -> bool:
    return is_under(key, *_PUBLISHING)


def _hydra_keys(content: Any) -> Iterator[str]:
    if isinstance(content, dict):
        yield from _leaves(content.get("hydra", {}), "hydra")
        entries = content.get("defaults")
        for entry in entries if isinstance(entries, list) else ():
            yield from (str(group).rpartition(" ")[2].strip("/") for group in entry or () if isinstance(entry, dict))


def _leaves(value: Any, key: str) -> Iterator[str]:
    """The dotted keys of the single values in a section."""
    if isinstance(value, dict) and key != SPACE:
        for name, item in value.items():
            yield from _leaves(item, f"{key}.{name}")
    else:
        yield key
