"""The rules of the group `preset`, whose options change the defaults and lose to all of a user's settings.

A preset's common keys are in `preset/<name>.yaml`, and those for one trainer in
`preset/trainers/<name>_<trainer>.yaml`, which a plugin can ship for its own trainer.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from omegaconf import DictConfig, OmegaConf

from framework.config import files
from framework.config.sources import BUILT_IN, Sources
from framework.core.errors import ConfigError

GROUP = "preset"
NONE = "none"
BY_TRAINER = "preset/trainers"


def one_of(options: Sequence[object]) -> str:
    """The single name that the defaults list needs to look up a trainer's values."""
    if len(options) > 1:
        raise ConfigError("preset takes one option, and not a list. Choose one, or sweep over them with -m.")
    return str(options[0]) if options else NONE


def chosen(config: DictConfig) -> str | None:
    """The name of the preset in a composed configuration, if it has one."""
    name = config.hydra.runtime.choices.get(GROUP)
    return name if isinstance(name, str) and name != NONE else None


def check_fit(config: DictConfig, sources: Sources) -> None:
    """Raise ConfigError if the preset has values for some trainers, and those of this one were not loaded."""
    name, choices = chosen(config), config.hydra.runtime.choices
    if not name:
        return
    fitting = [each for each in sources.options("trainer") if sources.find(BY_TRAINER, f"{name}_{each}")]
    if not fitting:
        return
    if f"{BY_TRAINER}@_global_" not in choices:
        raise ConfigError(
            f"preset={name} changes the defaults, but your settings file replaces them. "
            "List config in that file's defaults, and keep only the keys that you want to change."
        )
    option, kind = choices.get("trainer"), OmegaConf.select(config, "trainer.type")
    if option in fitting and kind != option and _is_its_own_type(option, sources):
        if kind in fitting:
            raise ConfigError(f"preset={name} follows the group trainer, and not trainer.type. Set trainer={kind}.")
        option = kind
    if option not in fitting:
        raise ConfigError(
            f"preset={name} has no values for the trainer {option}, only for {', '.join(fitting)}. "
            f"Choose one of those, or set preset={NONE}."
        )


def replace_copied_defaults(config: DictConfig, sources: Sources) -> None:
    """Apply the preset where a user's copy of our `config.yaml` only repeats a default.

    Such a file's keys win, so its untouched `patience: null` would otherwise turn off early stopping.
    """
    name = chosen(config)
    if name and (path := sources.find(GROUP, name)):
        _replace(config, files.read(BUILT_IN / "config.yaml"), files.read(path))


def _replace(section: DictConfig, defaults: Mapping[str, Any], values: Mapping[str, Any]) -> None:
    given: Any = OmegaConf.to_container(section)
    for key in values.keys() & defaults.keys() & given.keys():
        if all(isinstance(each[key], dict) for each in (given, defaults, values)):
            _replace(section[key], defaults[key], values[key])
        elif given[key] == defaults[key]:
            section[key] = values[key]


def _is_its_own_type(option: str, sources: Sources) -> bool:
    path = sources.find("trainer", option)
    return bool(path and files.read(path).get("type") == option)
