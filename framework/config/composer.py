"""Composes the configuration of each job.

Later wins: defaults, preset, platform, config.yaml, experiment, groups, keys.
"""

import logging
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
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

from framework.config import arguments, files, ignored, limits, presets, primary, resolvers
from framework.config.arguments import REMOVED, Argument
from framework.config.job import import_custom_modules
from framework.config.kinds import Kind, Kinds, chooses_component
from framework.config.sources import Sources
from framework.core.errors import ConfigError, nearest, suggest
from framework.core.secrets import mask, remember_interpolated

log = logging.getLogger(__name__)

_OVERLAYS = ("platform", "experiment")
_KINDS = ("type", "use")
_VARIABLE = re.compile(r"oc\.env:\s*(\w+)")

_Overrides = Sequence[tuple[str, Any]]


class Composed(NamedTuple):
    """One job's configuration, before its components are built."""

    config: dict[str, Any]
    """The settings as plain values, with interpolations resolved. It holds secrets."""
    label: str
    """The overrides that set this job apart from the others of its sweep."""


class Composer:
    """Combines the YAML files with a command's overrides.

    `folders` are the user's own, from `--config-dir`. `name` is the file to start from, from `--config-name`.
    """

    def __init__(self, folders: Sequence[str] = (), name: str = primary.USUAL) -> None:
        self.sources = Sources(folders)
        self._name = files.stem(name)
        self._groups = self.sources.groups()
        self._composed: dict[str, DictConfig] = {}
        self._loaded: set[Path] = set()
        with self._composing():
            version.setbase("1.3")
            setup_globals()
            resolvers.register()
            found = {each: self.sources.primary(each) for each in (primary.USUAL, self._name)}
            self._primaries = {each: path for each, path in found.items() if path}
            self._loader = self._new_loader()

    def jobs(self, texts: Sequence[str], sweeping: bool) -> tuple[list[Composed], bool]:
        """The jobs that a command's overrides stand for, and whether they are a sweep.

        `sweeping` is the flag `-m`. An experiment can also ask for a sweep, with `hydra.mode`.
        """
        with self._composing():
            given = list(arguments.read(texts))
            first = [(each.key, each.choices(Kind.FREE, True)[0]) for each in given if chooses_component(each.key)]
            with limits.bounded_interpolation():
                hydra = self._compose(first).hydra
                sweeping = sweeping or hydra.mode == RunMode.MULTIRUN
                declared = [f"{key}={text}" for key, text in (hydra.sweeper.params or {}).items()] if sweeping else []
            jobs = self._sweep({each.key: each for each in (*arguments.read(declared), *given)}, sweeping)
            self._warn(given, jobs, sweeping)
            return jobs, sweeping

    def settings(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """One job's configuration, from overrides whose values are Python's and need no parsing."""
        with self._composing():
            return self._resolved(list(overrides.items()))

    @contextmanager
    def _composing(self) -> Iterator[None]:
        """Explain Hydra's errors, and record which files the block loads."""
        with _explained(), files.recording(self._loaded):
            yield

    def _new_loader(self) -> ConfigLoaderImpl:
        """Hydra's loader, with our folders and the user's primary files on its search path."""
        path = create_config_search_path(None)
        last = SearchPathQuery(provider="schema")
        SourcesRegistry.instance().register(files.AnyEncodingSource)
        SourcesRegistry.instance().register(primary.PrimarySource)
        for name, file in self._primaries.items():
            if "/" not in name:
                path.prepend("framework", f"primary://{file}", anchor=last)
        for folder in self.sources.folders:
            path.prepend("framework", f"yaml://{folder}", anchor=last)
        return ConfigLoaderImpl(path)

    def _sweep(self, given: Mapping[str, Argument], sweeping: bool) -> list[Composed]:
        """One job for each combination of the overrides' values.

        The components are chosen first. The other values are then read for each such choice, since the components'
        annotations say how.
        """
        outer = {key: each.choices(Kind.FREE, sweeping) for key, each in given.items() if chooses_component(each.key)}
        planned: list[tuple[list[int], _Overrides, str]] = []
        for chosen in arguments.combinations(outer):
            kinds = self._kinds([(key, outer[key][position]) for key, position in chosen.items()], given)
            inner = {key: each.choices(kinds.of(key), sweeping) for key, each in given.items() if key not in outer}
            axes = outer | inner
            for positions in (chosen | rest for rest in arguments.combinations(inner, len(planned))):
                overrides = [(key, axes[key][positions[key]]) for key in given]
                label = " ".join(f"{key}={value}" for key, value in overrides if len(axes[key]) > 1)
                planned.append(([positions[key] for key in given], overrides, label))
        planned.sort(key=lambda job: job[0])  # the last key varies fastest, as in Hydra
        return [Composed(self._resolved(overrides), label) for _, overrides, label in planned]

    def _kinds(self, structure: _Overrides, given: Mapping[str, Argument]) -> Kinds:
        """What the keys take, once the overrides in `structure` have chosen the components."""
        with limits.bounded_interpolation():
            config = self._compose(structure)
            outline = _outline(config, depth=3)
            # What cannot be resolved or imported yet is reported when the job is built.
            with suppress(OmegaConfBaseException, ConfigError):
                if len(given) > len(structure) and "custom_imports" in config:
                    imports = OmegaConf.to_container(OmegaConf.create([config.custom_imports]), resolve=True)
                    import_custom_modules(cast(list[Any], imports)[0])
            return Kinds(outline)

    def _resolved(self, overrides: _Overrides) -> dict[str, Any]:
        with limits.bounded_interpolation():
            return _plain(self._compose(overrides))

    def _warn(self, given: Sequence[Argument], jobs: Sequence[Composed], is_sweep: bool) -> None:
        """Warn of the settings and files that have no effect."""
        keys = list(dict.fromkeys(each.key for each in given if each.text not in (None, "null")))
        ignored.repeated(given)
        ignored.by_task(keys, [job.config for job in jobs])
        ignored.of_hydra(keys, self._loaded, is_sweep)
        ignored.in_folders(self.sources.user_folders, self._loaded)
        if self._name in self._primaries:
            primary.warn_if_overruled(self._primaries[self._name])
        if self._name == primary.USUAL and primary.USUAL in self._primaries:
            log.info("Using the settings in %s.", self._primaries[primary.USUAL])

    def _compose(self, overrides: _Overrides) -> DictConfig:
        """The configuration with all overrides applied, groups before keys, and interpolations not yet resolved."""
        groups = {key: value for key, value in overrides if key in self._groups and not isinstance(value, dict)}
        if presets.GROUP in groups:
            groups[presets.GROUP] = presets.one_of(_as_options(groups[presets.GROUP]))
        config = self._with_groups(groups, self._name)
        replaces_ours = self._name == primary.USUAL and primary.USUAL in self._primaries
        if replaces_ours and primary.stands_alone(self._primaries[primary.USUAL]):
            presets.replace_copied_defaults(config, self.sources)
        if replaces_ours or any(name in groups for name in _OVERLAYS):
            plain = {name: option for name, option in groups.items() if name not in _OVERLAYS}
            # A preset belongs to the defaults, even if a user's file chose it.
            preset = {presets.GROUP: name} if (name := presets.chosen(config)) else {}
            for group, option in plain.items():
                others = {name: chosen for name, chosen in groups.items() if name != group}
                before = config if group in ("task", "storage") else self._with_groups(others, self._name)
                alone = self._with_groups(preset | plain, primary.OURS if replaces_ours else self._name)
                _restate(config, group, option, alone, before)
        for key, value in overrides:
            if key not in groups:
                _apply(config, key, value)
        presets.check_fit(config, self.sources)
        return config

    def _with_groups(self, groups: Mapping[str, Any], name: str) -> DictConfig:
        """Hydra's composition of the primary file `name` with these groups chosen. It is cached."""
        chosen = []
        listed = primary.listed_groups(name, self._primaries)
        for group, option in groups.items():
            options = _as_options(option)
            for each in options:
                self.sources.check(group, str(each))
            if group in listed:
                chosen.append(f"{group}={_quoted(option)}" if options else f"~{group}")
            elif options:
                chosen.append(f"+{group}={_quoted(option)}")
        key = repr([name, *chosen])
        if key not in self._composed:
            config = self._loader.load_configuration(name, chosen, RunMode.RUN, from_shell=False)
            for group, option in config.hydra.runtime.choices.items():
                if option and not group.startswith("hydra/"):
                    self.sources.find(group.partition("@")[0], option)  # refuses a name that two files have
            OmegaConf.set_struct(config, False)  # components check their own keys, so `+` is never needed
            self._composed[key] = config
        return self._composed[key].copy()


def masked(config: Mapping[str, Any]) -> Any:
    """A copy of a configuration that is safe to show, although its job has not been built.

    The components' classes are imported, since their annotations say which values are secret.
    """
    with redirect_stdout(sys.stderr):  # what a module prints on import must not end up among the settings
        with suppress(ConfigError):
            import_custom_modules(config.get("custom_imports"))
        Kinds(config).remember_secrets()
    return mask(config)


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
            elif name == "type":
                outline[name] = value
    return outline


def _as_options(choice: Any) -> list[Any]:
    """The options that a group's override chooses: none, one or several."""
    if choice in (None, REMOVED):
        return []
    return choice if isinstance(choice, list) else [choice]


def _quoted(option: object) -> str:
    """An option, or a list of them, in Hydra's override grammar."""
    return f"[{','.join(map(_quoted, option))}]" if isinstance(option, list) else f"'{option}'"


def _restate(config: DictConfig, group: str, option: object, alone: DictConfig, before: DictConfig) -> None:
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


def _apply(config: DictConfig, key: str, value: Any) -> None:
    """Set or remove one key. Turning off a hook that is absent is an error only if its name looks misspelt."""
    parent, _, name = key.rpartition(".")
    section = OmegaConf.select(config, parent) if parent else config
    is_present = isinstance(section, DictConfig) and name in section.keys()  # noqa: SIM118
    if (value is REMOVED or (value is None and parent == "hooks")) and not is_present:
        names = [str(each) for each in section or ()]
        if value is REMOVED or nearest(name, names) is not None:
            raise ConfigError(f"{key}: there is no such setting to remove. {suggest(name, names)}")
    elif value is REMOVED:
        with open_dict(section):
            del section[name]
    else:
        OmegaConf.update(config, key, value, force_add=True)


def _plain(config: DictConfig) -> dict[str, Any]:
    """The configuration as plain values, without Hydra's own section."""
    del config["hydra"]
    if "experiment" in config:
        raise ConfigError("The experiment's first line must be '# @package _global_', or its keys reach nothing.")
    for variable in _VARIABLE.findall(str(config)):
        remember_interpolated(variable)
    plain: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    return dict(plain)


@contextmanager
def _explained() -> Iterator[None]:
    """Turn the errors of Hydra, OmegaConf and YAML into ConfigErrors."""
    try:
        yield
    except yaml.MarkedYAMLError as error:
        # The message itself would quote the line, which may hold a secret.
        mark = error.problem_mark
        location = f"{mark.name}, line {mark.line + 1}" if mark else "A YAML file"
        raise ConfigError(f"{location}: {error.problem}. Correct the YAML there.") from error
    except OmegaConfBaseException as error:
        if refusal := resolvers.refusal_behind(error):
            raise refusal from None
        reason = str(error).partition("\n")[0]
        if isinstance(error, GrammarParseError):  # its message quotes the value, which may be a secret
            raise ConfigError(f"{error.full_key}: a '${{' in it is never closed. Write it as '\\${{'.") from None
        raise ConfigError(f"{error.full_key or 'The settings'}: {reason}. Give it a value.") from error
    except RecursionError:
        raise ConfigError(
            "The settings are nested too deeply, or their files include each other. Flatten them."
        ) from None
    except (HydraException, yaml.YAMLError, ValueError) as error:
        if refusal := resolvers.refusal_behind(error):
            raise refusal from None
        reason = str(error).partition("Config search path")[0].strip()
        raise ConfigError(f"The settings cannot be composed: {reason}") from error
