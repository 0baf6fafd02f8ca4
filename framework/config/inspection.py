"""What `--cfg`, `--info` and `--hydra-help` print."""

import argparse
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import yaml
from hydra._internal.hydra import Hydra
from hydra._internal.utils import get_args_parser
from hydra.types import RunMode
from omegaconf import OmegaConf

from framework.config.command import Command
from framework.config.loader import NAME, Loader
from framework.config.resolving import as_job, masked
from framework.core.errors import ConfigError, suggest
from framework.core.secrets import mask


def settings_text(command: Command, part: str, package: str | None, resolves: bool) -> str:
    """Each job's settings as YAML, without secrets. `part` is `job`, `hydra` or `all`.

    A job's own settings are always resolved, and Hydra's if `resolves` is set.
    """
    documents = []
    for number, overrides in enumerate(command.jobs()):
        shown = {} if part == "job" else {"hydra": _hydra_section(command, overrides, number, resolves)}
        if part != "hydra":
            shown |= masked(command.compose(overrides, number).config)
        documents.append(shown if package in (None, "_global_") else _select(shown, str(package)))
    text: str = yaml.safe_dump_all(documents, sort_keys=False, allow_unicode=True)
    if not isinstance(documents[0], dict | list):
        return text.replace("\n...\n", "\n")  # YAML's mark for the end of a single value
    return text if package in (None, "_global_") else f"# @package {package}\n{text}"


def print_info(command: Command, topic: str) -> None:
    """Have Hydra print its plugins, its search path, or how it composes the command's first job."""
    loader = command.loader
    with _logging_lent(), loader.composing():
        Hydra(NAME, loader).show_info(topic, loader.name, [*command.for_hydra, *command.jobs()[0]])


def print_hydra_help(loader: Loader) -> None:
    with _logging_lent(), loader.composing():
        Hydra(NAME, loader).hydra_help(loader.name, get_args_parser(), argparse.Namespace(overrides=[]))


def _hydra_section(command: Command, overrides: list[str], number: int, resolves: bool) -> Any:
    config = command.loader.load_configuration(None, [*command.for_hydra, *overrides], RunMode.RUN)
    with command.loader.composing(), as_job(config, number):
        section: Any = OmegaConf.to_container(config.hydra, enum_to_str=True)
        del section["help"], section["hydra_help"]
        config.hydra.job.num = number
        for name in section if resolves else ():
            value = config.hydra[name]
            if OmegaConf.is_config(value) and name != "overrides":
                section[name] = OmegaConf.to_container(value, resolve=True, enum_to_str=True)
    return mask({"vars": section})["vars"]


def _select(settings: Any, package: str) -> Any:
    for name in package.split("."):
        names = list(map(str, settings)) if isinstance(settings, dict) else []
        if name not in names:
            raise ConfigError(f"--package: the settings have no '{package}'. {suggest(name, names)}")
        settings = list(settings.values())[names.index(name)]
    return settings


@contextmanager
def _logging_lent() -> Iterator[None]:
    """Hydra prints through the root logger, which it sets up for itself."""
    handlers = logging.root.handlers[:]
    level = logging.root.level
    logging.root.handlers.clear()
    try:
        yield
    finally:
        logging.root.handlers[:] = handlers
        logging.root.setLevel(level)
