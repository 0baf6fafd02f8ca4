"""Finds the classes that an unfinished configuration chooses, before its other values have been read."""

import sys
from contextlib import redirect_stdout, suppress
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from framework.config import limits, targets
from framework.config.job import import_custom_modules
from framework.config.kinds import Kinds
from framework.core.errors import ConfigError
from framework.registry import TASKS


def kinds_in(config: DictConfig) -> Kinds:
    """What the keys take, in a configuration whose components are chosen."""
    with limits.bounded_interpolation():
        outline = _outline(config, depth=3)
        # What cannot be resolved or imported yet is reported when the job is built.
        with suppress(OmegaConfBaseException, ConfigError):
            if "custom_imports" in config:
                imports = OmegaConf.to_container(OmegaConf.create([config.custom_imports]), resolve=True)
                import_custom_modules(cast(list[Any], imports)[0])
        with suppress(ConfigError):
            targets.replace_with_types(outline)
        return Kinds(outline)


def task_in(config: DictConfig) -> type | None:
    """The task's class. None if it is unknown, which building the job reports."""
    with redirect_stdout(sys.stderr), suppress(ConfigError):
        return cast(type, TASKS.get(str(kinds_in(config).config.get("task", {}).get("type"))))
    return None


def _outline(config: DictConfig, depth: int) -> dict[str, Any]:
    """The sections of an unfinished configuration, with only the keys that choose a component."""
    outline: dict[str, Any] = {}
    for name in map(str, config):
        with suppress(OmegaConfBaseException):
            value = config[name]
            if isinstance(value, DictConfig) and name == "use":
                outline[name] = dict(value)
            elif isinstance(value, DictConfig) and depth > 1 and name not in ("hydra", "vars"):
                outline[name] = _outline(value, depth - 1)
            elif name in ("type", targets.TARGET):
                outline[name] = value
    return outline
