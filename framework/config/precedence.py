"""Where our order of precedence differs from Hydra's: a group on the command line wins, and no key needs a `+`."""

from typing import Any, cast

from omegaconf import DictConfig, OmegaConf, open_dict

from framework.config.grammar import REMOVED, Setting
from framework.config.targets import TARGET
from framework.core.errors import ConfigError, nearest, suggest

_KINDS = ("type", TARGET, "use")


def restate(config: DictConfig, group: str, option: object, alone: DictConfig, before: DictConfig) -> None:
    """Let a group on the command line win over the keys of a platform or a user's file. Hydra alone would not.

    `alone` is composed without those, and `before` without this choice.
    """
    if not isinstance(alone.get(group), DictConfig):
        return
    own, mixed, earlier = (
        cast(dict[str, Any], OmegaConf.to_container(each.get(group, alone[group]))) for each in (alone, config, before)
    )
    kind = {name: own[name] for name in _KINDS if name in own}
    if group == "storage":
        config[group] = mixed | {name: value for name, value in own.items() if value not in (None, {})}
    elif own.get("type", option) != option:  # an option that is a set of values, as retention's are
        config[group] = own
    elif kind == {name: earlier[name] for name in _KINDS if name in earlier}:
        config[group] = mixed | kind  # `trainer=xgboost` is not meant to undo the experiment's rounds
    else:
        config[group] = {name: value for name, value in mixed.items() if name in own} | kind


def apply(config: DictConfig, setting: Setting, is_checked_later: bool) -> None:
    """Set or remove one key. Turning off a hook that is absent is an error only if its name looks misspelt.

    Components check their own keys. Nothing else would notice a misspelt one, so elsewhere a new key needs its `+`.
    """
    key, value, adds = setting
    parent, _, name = key.rpartition(".")
    section = OmegaConf.select(config, parent) if parent else config
    names = [str(each) for each in section] if isinstance(section, DictConfig) else []
    if (value is REMOVED or (value is None and parent == "hooks")) and name not in names:
        if value is REMOVED or nearest(name, names) is not None:
            raise ConfigError(f"{key}: there is no such setting to remove. {suggest(name, names)}")
    elif value is REMOVED:
        with open_dict(section):
            del section[name]
    elif not (is_checked_later or adds or name in names or OmegaConf.is_list(section)):
        raise ConfigError(f"{key}: no such setting. {suggest(name, names)} To add it, write +{key}.")
    else:
        if name == "type" and TARGET in names:  # it would win over this later choice
            del section[TARGET]
        OmegaConf.update(config, key, value, force_add=True)
