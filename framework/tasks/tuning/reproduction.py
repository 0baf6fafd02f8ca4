"""Writes the command that trains a study's winner again."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from framework.config import grammar, sealing
from framework.config.arguments import is_under
from framework.config.command import Command
from framework.config.hydra_section import SPACE
from framework.config.resolving import as_job, resolved

_STUDYS_SETTINGS = ("task", "run.name", "publishing", "gate", "model.name")
_OF_THE_STUDY = (
    *_STUDYS_SETTINGS,
    *("hydra.mode", "hydra.sweep", "hydra.sweeper", "hydra/sweeper", "hydra.launcher", "hydra/launcher"),
)
_NEEDS_NO_QUOTES = re.compile(r"[A-Za-z][\w:./-]*")


def command_for(command: Command, params: Mapping[str, Any], publishing_hooks: Sequence[str]) -> str:
    """The shell command that trains the winner's model as a run of its own, and publishes nothing.

    An override that holds a secret is shown without it.
    """
    lines = {grammar.key_of(grammar.parse(line)): line for line in (*command.for_hydra, *command.fixed)}
    values = {**_taken_from_the_study(command, params), **params}
    typed = {each.key: each for each in command.arguments if each.key in lines and each.key not in values}
    hooks = [f"hooks.{name}" for name in publishing_hooks]
    kept = {key: each for key, each in typed.items() if not is_under(key, *_OF_THE_STUDY, *hooks)}
    words = [f"{key}=***" if sealing.is_sealed(lines[key]) else str(each) for key, each in kept.items()]
    words += [f"{key}={_typed(key, value)}" for key, value in values.items() if not is_under(key, *hooks)]
    words += _undoing_files(command, [lines[key] for key in kept], publishing_hooks)
    return shlex.join(["python", "-m", "framework", *command.flags, *words])


def _taken_from_the_study(command: Command, params: Mapping[str, Any]) -> dict[str, Any]:
    """The winner's values of the settings that depend on a key which the command leaves out, as `${task.seed}` does."""
    config = command.loader.load([*command.for_hydra, *command.with_params(params)])
    with as_job(config):
        winners = resolved(config)
        for key in _STUDYS_SETTINGS:
            OmegaConf.update(config, key, MISSING, merge=False)
        return dict(_changed(config, winners))


def _changed(section: DictConfig, earlier: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The keys of the section's interpolations that no longer give their `earlier` values, with those values."""
    for name, value in earlier.items():
        key = f"{prefix}{name}"
        if is_under(key, *_STUDYS_SETTINGS) or name not in section.keys():  # noqa: SIM118 - `in` would resolve it
            continue
        if isinstance(value, dict) and not OmegaConf.is_interpolation(section, name):
            yield from _changed(section[name], value, f"{key}.")
        elif "${" in str(section._get_node(name)) and not _resolves_to(section, name, value):
            yield key, value


def _resolves_to(section: DictConfig, name: str, expected: Any) -> bool:
    try:
        value = section[name]
        return bool(expected == (OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value))
    except OmegaConfBaseException:
        return False


def _undoing_files(command: Command, overrides: list[str], publishing_hooks: Sequence[str]) -> list[str]:
    """The overrides that undo what the user's files say about the study."""
    left = command.loader.compose(grammar.settings_of(overrides))
    training = command.loader.compose(grammar.settings_of([*overrides, "task=train"]))
    is_needed = {
        "task=train": left.task.get("type") != "train",
        **{f"~task.{key}": key not in ("type", "format") for key in map(str, training.task)},
        "run.name=null": (left.get("run") or {}).get("name") is not None,
        "publishing=none": bool(left.get("publishing")),
        **{f"hooks.{name}=null": bool((left.get("hooks") or {}).get(name)) for name in publishing_hooks},
        "hydra.mode=RUN": left.hydra.mode is not None,
        f"{SPACE}=null": bool(left.hydra.sweeper.get("params")),
    }
    return [override for override in is_needed if is_needed[override]]


def _typed(key: str, value: Any) -> str:
    """A key's value as one would type it."""
    is_option = "." not in key  # it is a file's name, whatever secret it may resemble
    if not is_option and sealing.is_sealed(sealing.sealed(key, value)):
        return "***"
    is_word = isinstance(value, str) and _NEEDS_NO_QUOTES.fullmatch(value)
    return value if is_word and grammar.parse(f"key={value}").value() == value else grammar.written([value])
