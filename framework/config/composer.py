"""Composes the configuration of each job. Later wins: defaults, platform, experiment, groups, keys."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, cast

import yaml
from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import GrammarParseError, OmegaConfBaseException

from framework.config import resolvers, values
from framework.config.files import AnyEncodingSource, open_yaml
from framework.config.sources import Sources
from framework.errors import ConfigError, suggest
from framework.secrets import mask

_OVERRIDE = re.compile(r"(\+{0,2}|~)([^\W\d][\w./@-]*)(?:=(.*))?", re.DOTALL)
_PRESETS = ("platform", "experiment")
_KINDS = ("type", "use")
_REMOVED = object()


class Composed(NamedTuple):
    config: dict[str, Any]
    label: str
    """The overrides that set this job apart from the others of its sweep."""


class Composer:
    def __init__(self, folders: Sequence[str] = (), name: str = "config") -> None:
        self.sources, self._name = Sources(folders), name
        version.setbase("1.3")
        setup_globals()
        resolvers.register()
        path = create_config_search_path(None)
        SourcesRegistry.instance().register(AnyEncodingSource)
        for folder in self.sources.folders:
            path.prepend("framework", f"yaml://{folder}", anchor=SearchPathQuery(provider="schema"))
        self._loader = ConfigLoaderImpl(path)
        self._groups = self.sources.groups()
        self._composed: dict[str, DictConfig] = {}

    def jobs(self, arguments: Sequence[str], sweeping: bool) -> tuple[list[Composed], bool]:
        """The jobs, and whether they are a sweep, which an experiment can ask for with `hydra.mode`."""
        with _explained():
            firsts = [(key, choices[0]) for key, choices in self._axes(arguments, sweeping)]
            hydra = self._compose(firsts).hydra
            sweeping = sweeping or hydra.mode == RunMode.MULTIRUN
            declared = [f"{key}={text}" for key, text in (hydra.sweeper.params or {}).items()] if sweeping else []
            axes = list(dict(self._axes([*declared, *arguments], sweeping)).items())
            jobs = []
            for choice in itertools.product(*(choices for _, choices in axes)):
                overrides = [(key, value) for (key, _), value in zip(axes, choice, strict=True)]
                swept = [
                    f"{key}={value}" for (key, value), axis in zip(overrides, axes, strict=True) if len(axis[1]) > 1
                ]
                jobs.append(Composed(_plain(self._compose(overrides)), " ".join(swept)))
            return jobs, sweeping

    def settings(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """One job's configuration, from overrides whose values are Python's and need no parsing."""
        with _explained():
            return _plain(self._compose(list(overrides.items())))

    def _axes(self, arguments: Sequence[str], sweeping: bool) -> Iterator[tuple[str, list[Any]]]:
        for number, argument in enumerate(arguments, 1):
            found = _OVERRIDE.fullmatch(argument)
            if not found or (found[3] is None and found[1] != "~"):
                # Not quoted back, since it may be the second half of a secret.
                raise ConfigError(
                    f"Setting number {number} is not of the form key=value. Quote values that hold spaces."
                )
            prefix, key, text = found.groups()
            choices = [_REMOVED] if prefix == "~" else values.parse(key, text, sweeping)
            mask({key.rpartition(".")[2]: choices[0]} if prefix != "~" else {})  # before any error can show it
            if not choices:
                raise ConfigError(f"{key}: the sweep has no values.")
            yield key, choices

    def _compose(self, overrides: Sequence[tuple[str, Any]]) -> DictConfig:
        groups = {key: value for key, value in overrides if key in self._groups and not isinstance(value, dict)}
        config = self._with_groups(groups)
        if any(name in groups for name in _PRESETS):
            plain = {name: option for name, option in groups.items() if name not in _PRESETS}
            for group, option in plain.items():
                others = {name: chosen for name, chosen in groups.items() if name != group}
                before = config if group in ("task", "storage") else self._with_groups(others)
                _restate(config, group, option, self._with_groups(plain), before)
        for key, value in overrides:
            if key not in groups:
                _apply(config, key, value)
        return config

    def _with_groups(self, groups: Mapping[str, Any]) -> DictConfig:
        chosen = []
        for group, option in groups.items():
            options = [] if option in (None, _REMOVED) else option if isinstance(option, list) else [option]
            for name in options:
                self.sources.check(group, str(name))
            if group in self._defaults():
                chosen.append(f"{group}={_quoted(option)}" if options else f"~{group}")
            elif options:
                chosen.append(f"+{group}={_quoted(option)}")
        if (key := repr(chosen)) not in self._composed:
            config = self._loader.load_configuration(self._name, chosen, RunMode.RUN, from_shell=False)
            for group, option in config.hydra.runtime.choices.items():
                if group in self._groups and option:
                    self.sources.check(group, option)
            OmegaConf.set_struct(config, False)  # components check their own keys, so `+` is never needed
            self._composed[key] = config
        return self._composed[key].copy()

    def _defaults(self) -> set[str]:
        """The groups that the primary file lists, and those of ours, on which it builds."""
        files = [*self.sources.files("config"), *self.sources.files(self._name)]
        entries = [entry for file in files for entry in (yaml.safe_load(open_yaml(file)) or {}).get("defaults", ())]
        return {str(name).split()[-1].strip("/") for entry in entries if isinstance(entry, dict) for name in entry}


def _quoted(option: object) -> str:
    return f"[{','.join(map(_quoted, option))}]" if isinstance(option, list) else f"'{option}'"


def _restate(config: DictConfig, group: str, option: object, alone: DictConfig, before: DictConfig) -> None:
    """Let a group on the command line win over a preset's keys, which Hydra alone would not.

    `alone` is composed without the presets, and `before` without this choice.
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


def _apply(config: DictConfig, key: str, value: Any) -> None:
    parent, _, name = key.rpartition(".")
    section = OmegaConf.select(config, parent) if parent else config
    is_present = isinstance(section, DictConfig) and name in section.keys()  # noqa: SIM118
    if (value is _REMOVED or (value is None and parent == "hooks")) and not is_present:
        nearest = suggest(name, map(str, section or ()))
        if value is _REMOVED or nearest.startswith("Did"):
            raise ConfigError(f"{key}: there is no such setting to remove. {nearest}")
    elif value is _REMOVED:
        with open_dict(section):
            del section[name]
    else:
        OmegaConf.update(config, key, value, force_add=True)


def _plain(config: DictConfig) -> dict[str, Any]:
    del config["hydra"]
    if "experiment" in config:
        raise ConfigError("The experiment's first line must be '# @package _global_', or its keys reach nothing.")
    plain: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    return dict(plain)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except yaml.MarkedYAMLError as error:
        # The message itself would quote the line, which may hold a secret.
        mark = error.problem_mark
        place = f"{mark.name}, line {mark.line + 1}" if mark else "A YAML file"
        raise ConfigError(f"{place}: {error.problem}. Correct the YAML there.") from error
    except OmegaConfBaseException as error:
        if refusal := resolvers.refusal_behind(error):
            raise refusal from None
        reason = str(error).partition("\n")[0]
        if isinstance(error, GrammarParseError):  # its message quotes the value, which may be a secret
            raise ConfigError(f"{error.full_key}: a '${{' in it is never closed. Write it as '\\${{'.") from None
        raise ConfigError(f"{error.full_key or 'The settings'}: {reason}. Give it a value.") from error
    except (HydraException, yaml.YAMLError, ValueError) as error:
        if refusal := resolvers.refusal_behind(error):
            raise refusal from None
        reason = str(error).partition("Config search path")[0].strip()
        raise ConfigError(f"The settings cannot be composed: {reason}") from error
