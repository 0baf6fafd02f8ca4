"""Writes the command that trains a study's winner again."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from framework.config import grammar, sealing
from framework.config.arguments import is_under
from framework.config.command import Command
from framework.config.dependents import dependents
from framework.config.hydra_section import SPACE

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
    winners = command.loader.load([*command.for_hydra, *command.with_params(params)])
    values = {**dependents(winners, _STUDYS_SETTINGS), **params}  # such as `${task.seed}`, which will be gone
    typed = {each.key: each for each in command.arguments if each.key in lines and each.key not in values}
    hooks = [f"hooks.{name}" for name in publishing_hooks]
    kept = {key: each for key, each in typed.items() if not is_under(key, *_OF_THE_STUDY, *hooks)}
    words = [f"{key}=***" if sealing.is_sealed(lines[key]) else str(each) for key, each in kept.items()]
    words += [f"{key}={_typed(key, value)}" for key, value in values.items() if not is_under(key, *hooks)]
    words += _undoing_files(command, [lines[key] for key in kept], publishing_hooks)
    return shlex.join(["python", "-m", "framework", *command.flags, *words])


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
