"""Turns the arguments of `framework.train` into a job's configuration, and the frames that go with it."""

import os
from collections.abc import Mapping
from typing import Any

from framework.config import Composer, hydra_section, ignored
from framework.config.command import Composed
from framework.config.grammar import Setting
from framework.config.host import globals_restored
from framework.config.resolving import resolved
from framework.core.errors import ConfigError

IN_MEMORY = "(a frame in memory)"
"""What a run's settings say in place of a frame's path. Null would mean the bundled sample, or no such rows."""

_INPUTS = ("train", "valid", "test")


def read_arguments(data: Any, settings: Mapping[str, Any]) -> tuple[Composed, dict[str, Any]]:
    """The resolved configuration, and the inputs that are in memory, by their keys under `data`."""
    given = _with_data_dotted(settings)
    if "data.train" in given:
        raise ConfigError("The first argument of framework.train is the training data. Remove data.train.")
    if data is None or (isinstance(data, str) and not data.strip()):
        raise ConfigError(f"framework.train got {data!r} as its data. Give a data frame, a path or a URL.")
    given["data.train"] = data
    frames = {name: given[f"data.{name}"] for name in _INPUTS if _is_in_memory(given.get(f"data.{name}"))}
    given |= {f"data.{name}": IN_MEMORY for name in frames}
    return _compose({key: _plain(value, key) for key, value in given.items()}), frames


def _with_data_dotted(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A copy in which `{"data": {"valid": rows}}` is `{"data.valid": rows}`, so that each input has one key."""
    if not isinstance(settings, Mapping) or not all(isinstance(key, str) for key in settings):
        raise ConfigError('The settings are a dict with the command line\'s keys, such as {"data.label": "late"}.')
    dotted: dict[str, Any] = {}
    for key, value in settings.items():
        if key == "data" and isinstance(value, Mapping):
            dotted |= {f"data.{name}": inner for name, inner in value.items()}
        else:
            dotted[key] = value
    return dotted


def _is_in_memory(value: object) -> bool:
    return not isinstance(value, str | os.PathLike | None)


def _plain(value: Any, key: str) -> Any:
    """A setting's value as YAML would give it. Programs also have paths, tuples and NumPy's numbers."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {_plain(name, key): _plain(inner, f"{key}.{name}") for name, inner in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item, key) for item in value]
    if not isinstance(value, str | int | float | None):
        raise ConfigError(f"{key}: a setting is text, a number, a list or a dict, and not a {type(value).__name__}.")
    return value


def _compose(settings: Mapping[str, Any]) -> Composed:
    """The configuration of one training. It warns of the settings that have no effect, as the command does."""
    with globals_restored():
        loader = Composer().loader
        with loader.composing():
            config = loader.compose([Setting(key, value) for key, value in settings.items()], is_whole=True)
            is_sweep = getattr(config.hydra.mode, "name", None) == "MULTIRUN"
            composed = Composed(resolved(config), frozenset(loader.own_sections))
    task = composed.config.get("task")
    if isinstance(task, Mapping) and task.get("type") != "train":
        raise ConfigError(f"framework.train only trains. For task={task.get('type')}, run python -m framework.")
    if is_sweep:
        raise ConfigError("framework.train trains one model, and these settings are a sweep. Call it in a loop.")
    ignored.by_task([key for key, value in settings.items() if value is not None], [composed.config])
    ignored.of_hydra([key for key in settings if hydra_section.is_hydras(key)], is_one_job=False)
    return composed
