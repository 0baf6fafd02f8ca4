"""Hydra's config loader, with our order of precedence. Sweepers and launchers compose every job through it.

Later wins: defaults, preset, platform, config.yaml, experiment, groups, keys. The run that `run.from` names comes
after `config.yaml`, and before all that the command chooses.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl, get_overrides_dirname
from hydra._internal.config_repository import IConfigRepository
from hydra._internal.defaults_list import DefaultsList
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.object_type import ObjectType
from hydra.core.utils import setup_globals
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict

from framework.config import (
    files,
    forking,
    grammar,
    hydra_section,
    limits,
    precedence,
    presets,
    primary,
    resolvers,
    sealing,
)
from framework.config.explaining import explained
from framework.config.grammar import REMOVED, Setting
from framework.config.job import SECTIONS
from framework.config.resolving import learn_secrets, unresolved
from framework.config.sources import Sources
from framework.config.stored_run import StoredRun
from framework.core.errors import ConfigError

NAME = "framework"
"""The application's name, which is the default of `hydra.job.name`."""

_OVERLAYS = ("platform", "experiment")
_SEARCH_PATH = "hydra.searchpath"
_LAUNCHERS_OF_THE_EXTRA = ("joblib", "submitit_local", "submitit_slurm")
_FILLED_BY_USERS = ("callbacks", "launcher", "sweeper", "job")


class Loader(ConfigLoaderImpl):
    """Combines the YAML files in `sources` with overrides. `name` is the file to start from.

    Launchers pickle it, and may store the pickle.
    """

    def __init__(self, sources: Sources, name: str) -> None:
        self.sources = sources
        self.name = files.stem(name)
        self.loaded: set[Path] = set()
        """The files that any composition has read."""
        self.own_sections: set[str] = set()
        """The top-level keys that the user's own groups have filled in any composition."""
        self.unknown_keys: set[str] = set()
        """The `hydra.*` keys that were given, and that Hydra lacks."""
        self._composed: dict[str, DictConfig] = {}
        self._stored_runs: dict[str, StoredRun] = {}
        """The runs that `run.from` has named. Each is read once, so that all jobs start from the same."""
        with self.composing():
            version.setbase("1.3")
            setup_globals()
            resolvers.register()
            sources.check_main(self.name)
            found = {each: sources.primary(each) for each in (primary.USUAL, self.name)}
            self.primaries = {each: path for each, path in found.items() if path}
            """The user's files to start from, by name."""
            super().__init__(self._search_path())

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_composed": {}}  # those hold the files' secrets

    @contextmanager
    def composing(self) -> Iterator[None]:
        """Explain Hydra's errors, and record which files the block loads."""
        with explained(), files.recording(self.loaded):
            yield

    def load_configuration(
        self,
        config_name: str | None,
        overrides: list[str],
        run_mode: RunMode,
        from_shell: bool = True,
        validate_sweep_overrides: bool = True,
    ) -> DictConfig:
        """The configuration for Hydra, in which every secret is sealed."""
        config = self.load(overrides)
        with self.composing():
            learn_secrets(config)
            for key, values in unresolved(config).items():
                if isinstance(values, dict | list):
                    sealing.seal_in_place(config[key], values, key)
            for key in _FILLED_BY_USERS:
                sealing.seal_in_place(config.hydra[key], OmegaConf.to_container(config.hydra[key]), f"hydra.{key}")
        return config

    def load(self, overrides: Sequence[str]) -> DictConfig:
        """The configuration for overrides in Hydra's grammar, with the `hydra` section that a job is to see."""
        with self.composing():
            config = self.compose(grammar.settings_of(overrides), is_whole=True)
            hydra_section.settle(config, unresolved(config))
            _record(config, overrides)
            return config

    def compose(self, settings: Sequence[Setting], is_whole: bool = False) -> DictConfig:
        """The configuration with all settings applied, groups before keys, and interpolations not yet resolved.

        `is_whole` says that these are all of a job's settings, so that what `run.from` leaves open must be among them.
        """
        with limits.bounded_interpolation():
            choices = self._choices(settings)
            config = self._with_precedence(choices)
            if fork := self._fork(config, settings, choices):
                if fork.trainer in self.sources.options("trainer"):  # a preset's values follow that group
                    config = self._with_precedence({**choices, "trainer": fork.trainer})
                fork.lay_over(config)
            for setting in settings:
                if setting.key in choices:
                    continue
                if not hydra_section.is_hydras(setting.key):
                    precedence.apply(config, setting, setting.key.partition(".")[0] not in self.own_sections)
                elif not hydra_section.apply(config, setting):
                    self.unknown_keys.add(setting.key)
            if fork:
                fork.settle(config, settings)
            if fork and is_whole:
                fork.check_complete(config, settings)
            presets.check_fit(config, self.sources)
            hydra_section.copy_variables(config)
            return config

    def compute_defaults_list(self, config_name: str | None, overrides: list[str], run_mode: RunMode) -> DefaultsList:
        """The files that these overrides choose, for `--info`."""
        with self.composing():
            lines = self._for_hydra(self._choices(grammar.settings_of(overrides)), self.name)
            return super().compute_defaults_list(self.name, lines, run_mode)

    def options(self, group: str, settings: Sequence[Setting]) -> list[str]:
        """A group's options, also on any `hydra.searchpath` among the settings. A mere key has none."""
        repository = self._repository({key: value for key, value, _ in settings})
        return repository.get_group_options(group.partition("@")[0], ObjectType.CONFIG)

    def _fork(self, config: DictConfig, settings: Sequence[Setting], choices: Mapping[str, Any]) -> forking.Fork | None:
        """The fork that `run.from` asks for, if it does. `config` is the composition of the files alone."""
        is_typed = any(setting.key in ("run", forking.KEY) for setting in settings)
        if not is_typed and not forking.is_set_in(config):
            return None
        located = config.copy()
        for setting in settings:
            if forking.is_locating(setting.key) and setting.key not in choices:
                precedence.apply(located, setting, is_checked_later=True)
        source = forking.source_in(located, self._stored_runs)
        return forking.Fork(source, self._chosen_files(choices)) if source else None

    def _chosen_files(self, choices: Mapping[str, Any]) -> forking.Files:
        """The files that these choices name or bring along, and any that sets `run.from` itself."""
        lines = self._for_hydra(choices, self.name)
        usual, chosen = (
            ConfigLoaderImpl.compute_defaults_list(self, self.name, each, RunMode.RUN).defaults
            for each in (_search_path_among(choices), lines)
        )
        usual_names = {default.config_path for default in usual}
        repository = self._parse_overrides_and_create_caching_repo(self.name, lines)[1]
        contents = {}
        for default in chosen:
            name = str(default.config_path)
            if name.startswith(("hydra/", "task/")):  # a task's defaults are no choice of the user's
                continue
            content = self._load_single_config(default, repository).config
            assert isinstance(content, DictConfig)
            if name not in usual_names or name.rpartition("/")[0] in choices or forking.is_set_in(content):
                contents[name] = unresolved(content)
        return contents

    def _search_path(self) -> Any:
        """Hydra's search path, with our folders and the user's primary files on it."""
        path = create_config_search_path(None)
        last = SearchPathQuery(provider="schema")
        SourcesRegistry.instance().register(files.AnyEncodingSource)
        SourcesRegistry.instance().register(primary.PrimarySource)
        for name, file in self.primaries.items():
            if "/" not in name:
                path.prepend(NAME, f"primary://{file}", anchor=last)
        for folder in self.sources.folders:
            path.prepend(NAME, f"yaml://{folder}", anchor=last)
        return path

    def _repository(self, settings: Mapping[str, Any]) -> IConfigRepository:
        """All sources of files. Finding those that `hydra.searchpath` adds takes time, so it is done only if needed."""
        lines = _search_path_among(settings)
        if not lines and not self.primaries:
            return self.repository
        return self._parse_overrides_and_create_caching_repo(self.name, lines)[1]

    def _choices(self, settings: Sequence[Setting]) -> dict[str, Any]:
        """The settings that decide which files are read: the options of groups, and the search path."""
        values = {key: value for key, value, _ in settings if not isinstance(value, dict)}
        possible = [key for key in values if "." not in key.partition("@")[0]]
        repository = self._repository(values) if possible else self.repository
        choices = {}
        for key in possible:
            group = key.partition("@")[0]
            options = repository.get_group_options(group, ObjectType.CONFIG)
            # A folder of data may lie among the user's files, and `hydra/callbacks` has no options of its own.
            if options or "/" in group:
                choices[key] = values[key]
                for option in _as_options(values[key]):
                    if not repository.config_exists(f"{group}/{option}"):
                        raise self._no_such_option(group, str(option), options)
        if presets.GROUP in choices:
            choices[presets.GROUP] = presets.one_of(_as_options(choices[presets.GROUP]))
        return choices | {key: value for key, value in values.items() if key == _SEARCH_PATH}

    def _no_such_option(self, group: str, option: str, options: Sequence[str]) -> ConfigError:
        if group == "hydra/launcher" and option in _LAUNCHERS_OF_THE_EXTRA:
            return ConfigError(f"{group}={option} is not installed. Run: pip install 'durable-training[tune]'")
        return self.sources.no_such_option(group, option, options)

    def _with_precedence(self, choices: Mapping[str, Any]) -> DictConfig:
        """The composition of these choices, in which they win over the keys of a platform and of the user's files."""
        config = self._with_groups(choices, self.name)
        replaces_ours = self.name == primary.USUAL and primary.USUAL in self.primaries
        if replaces_ours and primary.stands_alone(self.primaries[primary.USUAL]):
            presets.replace_copied_defaults(config, self.sources)
        if replaces_ours or any(name in choices for name in _OVERLAYS):
            plain = {name: option for name, option in choices.items() if name not in _OVERLAYS}
            # A preset belongs to the defaults, even if a user's file chose it.
            preset = {presets.GROUP: name} if (name := presets.chosen(config)) else {}
            for group in plain.keys() & SECTIONS:
                others = {name: chosen for name, chosen in choices.items() if name != group}
                before = config if group in ("task", "storage") else self._with_groups(others, self.name)
                ours = {name: option for name, option in plain.items() if name in (*SECTIONS, presets.GROUP)}
                path = {_SEARCH_PATH: list(config.hydra.searchpath)} if config.hydra.searchpath else {}
                alone = self._with_groups(preset | ours | path, primary.OURS if replaces_ours else self.name)
                precedence.restate(config, group, plain[group], alone, before)
        return config

    def _with_groups(self, choices: Mapping[str, Any], name: str) -> DictConfig:
        """Hydra's composition of the primary file `name` with these choices. It is cached."""
        key = repr([name, choices])
        if key not in self._composed:
            lines = self._for_hydra(choices, name)
            config = super().load_configuration(name, lines, RunMode.RUN, from_shell=False)
            for group, option in config.hydra.runtime.choices.items():
                if option and not group.startswith("hydra/"):
                    self.sources.find(group.partition("@")[0], option)  # refuses a name that two files have
            if unknown := set(map(str, config)) - {*SECTIONS, "hydra", *_OVERLAYS, presets.GROUP}:
                self.own_sections |= unknown & self._filled_by_groups(name, lines)
            if config.hydra.job.name == "UNKNOWN_NAME":
                config.hydra.job.name = NAME
            OmegaConf.set_struct(config, False)  # components check their own keys, so `+` is never needed
            self._composed[key] = config
        return self._composed[key].copy()

    def _for_hydra(self, choices: Mapping[str, Any], name: str) -> list[str]:
        """The choices as Hydra wants them: with a `+` for each group that no defaults list has."""
        lines = _search_path_among(choices)
        listed = primary.listed_groups(name, self.primaries)
        # An experiment, or an option of an outer group, may list further groups.
        for group in sorted(choices.keys() - {_SEARCH_PATH}, key=lambda key: (key not in _OVERLAYS, key.count("/"))):
            if group not in listed and group not in _OVERLAYS:
                listed |= super().compute_defaults_list(name, lines, RunMode.MULTIRUN).overrides.known_choices.keys()
            options = [str(option) for option in _as_options(choices[group])]
            value = grammar.written([options] if isinstance(choices[group], list) else options)
            if group in listed:
                lines.append(f"{group}={value}" if options else f"~{group}")
            elif options:
                lines.append(f"+{group}={value}")
        return lines

    def _filled_by_groups(self, name: str, lines: list[str]) -> set[str]:
        """The top-level keys that are a chosen option's package, or are named after its group."""
        sections = set()
        for default in super().compute_defaults_list(name, lines, RunMode.RUN).defaults:
            group, is_option, _ = str(default.config_path).partition("/")
            if is_option:
                sections |= {group, str(default.package).partition(".")[0]}
        return sections


def _as_options(choice: Any) -> list[Any]:
    """The options that a group's override chooses: none, one or several."""
    if choice in (None, REMOVED):
        return []
    return choice if isinstance(choice, list) else [choice]


def _search_path_among(settings: Mapping[str, Any]) -> list[str]:
    path = settings.get(_SEARCH_PATH)
    return [f"{_SEARCH_PATH}={grammar.written([_as_options(path)])}"] if path else []


def _record(config: DictConfig, overrides: Sequence[str]) -> None:
    """Note the overrides where Hydra does. Its launchers compose each job from them."""
    hydra = config.hydra
    parsed = [grammar.parse(line) for line in overrides]
    task = [override for override in parsed if not override.is_hydra_override()]
    with open_dict(hydra):
        hydra.overrides.hydra = [override.input_line for override in parsed if override.is_hydra_override()]
        hydra.overrides.task = [override.input_line for override in task]
    naming = hydra.job.config.override_dirname
    public = [override for override in task if not sealing.is_sealed(override.input_line)]
    name = get_overrides_dirname(public, naming.exclude_keys, naming.item_sep, naming.kv_sep)
    hydra.job.override_dirname = name.replace("'", "")  # the quotes are ours
