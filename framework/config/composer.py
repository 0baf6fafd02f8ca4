"""Puts a command line into Hydra's grammar, so that no key needs a `+` and no path needs quotes."""

import itertools
import logging
import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hydra.core.override_parser.types import Glob
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from framework.config import (
    arguments,
    forking,
    grammar,
    hydra_section,
    ignored,
    limits,
    presets,
    primary,
    sealing,
    values,
)
from framework.config.arguments import Argument
from framework.config.command import Command, Composed, Mode
from framework.config.grammar import REMOVED, Setting
from framework.config.job import LaunchingTask
from framework.config.kinds import Kind, Kinds, chooses_component
from framework.config.limits import MOST_JOBS
from framework.config.loader import Loader
from framework.config.outline import kinds_in, task_in
from framework.config.resolving import learn_secrets, resolved, unresolved
from framework.config.sources import Sources
from framework.config.values import Function
from framework.core.errors import ConfigError
from framework.core.secrets import mask, redact

log = logging.getLogger(__name__)

_Reading = list[Any] | Function
"""What an argument's text stands for: its values, or a sweep function."""


class Composer:
    """Reads commands against the YAML files.

    `folders` are the user's own, from `--config-dir`. `name` is the file to start from, from `--config-name`.
    `main` is the folder of `--config-path`.
    """

    def __init__(self, folders: Sequence[str] = (), name: str = primary.USUAL, main: str | None = None) -> None:
        self.sources = Sources(folders, main)
        self.loader = Loader(self.sources, name)
        self._flags = [word for folder in folders for word in ("--config-dir", folder)]
        self._flags += ["--config-path", main] if main else []
        self._flags += ["--config-name", name] if name != primary.USUAL else []

    def command(self, texts: Sequence[str], sweeping: bool) -> Command:
        """Read a command's overrides, and warn of those that have no effect.

        `sweeping` is the flag `-m`. An experiment can also ask for a sweep, with `hydra.mode`.
        """
        with self.loader.composing():
            typed = list(arguments.read(texts))
            swept, given = _apart_from_the_space(typed)

            # The components are chosen first. Their annotations then say how to read the other values.
            first = self.loader.compose(self._structures(given, sweeping=True)[0])
            hydra_section.check(first)
            task = task_in(first)
            mode = _mode(first, task, sweeping)
            has_own_sweeper = mode is Mode.SWEEP and hydra_section.has_own_sweeper(first)
            if has_own_sweeper:  # it reads its own parameters
                given = [*swept, *given]
            elif mode is not Mode.RUN:
                given = [*_declared_in(first), *swept, *given]
            given = list({each.key: each for each in given}.values())
            structures = self._structures(given, mode is not Mode.RUN)
            readings = self._read_all(given, structures, mode is not Mode.RUN)
            if mode is Mode.SWEEP and not has_own_sweeper:
                _check_size(readings)

            configs = [self.loader.compose(_first_values(given, readings, structure)) for structure in structures]
            for config in configs:
                learn_secrets(config)
            _check_tasks(configs, mode)
            self._warn(typed, configs, mode, task)
            lines = {each.key: _line(each, readings[each.key]) for each in given}
            hydras = [line for key, line in lines.items() if hydra_section.is_hydras(key)]
            return Command(
                self.loader,
                mode,
                overrides=[line for line in lines.values() if line not in hydras],
                for_hydra=[*hydras, *_for_mode(mode, first)],
                has_own_launcher=hydra_section.has_own_launcher(first),
                has_own_sweeper=has_own_sweeper,
                arguments=given,
                prints_json=OmegaConf.select(configs[0], "task.format", throw_on_resolution_failure=False) == "json",
                flags=self._flags,
                typed=self._as_typed(typed, given, readings, sweeping),
            )

    def jobs(self, texts: Sequence[str], sweeping: bool) -> tuple[list[Composed], bool]:
        """The jobs that a command's overrides stand for, and whether they are a sweep. Nothing is launched."""
        command = self.command(texts, sweeping)
        return [command.compose(job, number) for number, job in enumerate(command.jobs())], command.mode is Mode.SWEEP

    def settings(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """One job's configuration, from overrides whose values are Python's and need no parsing.

        It is for a call from a user's program, so `${hydra:...}` reads that program's own Hydra job.
        """
        with self.loader.composing():
            settings = [Setting(key, value) for key, value in overrides.items()]
            return resolved(self.loader.compose(settings, is_whole=True))

    def _as_typed(
        self, typed: Sequence[Argument], given: Sequence[Argument], readings: Mapping[str, _Reading], sweeping: bool
    ) -> str:
        """The command for a shell. An argument that another overrules was never read for secrets, and is left out."""
        words = {}
        for each in typed:
            read = each._replace(key=each.key.removeprefix(f"{hydra_section.SPACE}."))
            if read in given:
                words[each.key] = str(each._replace(text=_masked_text(read, readings[read.key])))
        flags = [*map(redact, self._flags), *(["-m"] if sweeping else [])]
        return shlex.join(["python", "-m", "framework", *flags, *words.values()])

    def _structures(self, given: Sequence[Argument], sweeping: bool) -> list[list[Setting]]:
        """Each way in which the arguments choose the components."""
        axes = []
        for each in given:
            is_locating = forking.is_locating(each.key)
            if not (is_locating or chooses_component(each.key)):
                continue
            reading = self._read(each, _kind_before_components(each.key), sweeping, given)
            if not chooses_component(each.key):  # it only helps to find a stored run, which may choose them
                choices = [_first_of(reading)]
            else:
                choices = values.listed(each.key, reading.parsed) if isinstance(reading, Function) else reading
            axes.append([Setting(each.key, choice, each.adds) for choice in choices])
        if math.prod(map(len, axes)) > MOST_JOBS:
            raise _too_many_jobs()
        return [list(structure) for structure in itertools.product(*axes)]

    def _read_all(
        self, given: Sequence[Argument], structures: Sequence[Sequence[Setting]], sweeping: bool
    ) -> dict[str, _Reading]:
        """Each argument's reading. A key that one of a sweep's components takes as text is text for all of them."""
        inner = [each.key for each in given if not chooses_component(each.key)]
        kinds = {each.key: _kind_before_components(each.key) for each in given}
        for structure in structures if inner else ():
            declared = kinds_in(self.loader.compose(structure))
            kinds |= {key: declared.of(key) for key in inner if kinds[key] is Kind.FREE}
        return {each.key: self._read(each, kinds[each.key], sweeping, given) for each in given}

    def _read(self, argument: Argument, kind: Kind, sweeping: bool, given: Sequence[Argument]) -> _Reading:
        key, text, _ = argument
        if text is None:
            return [REMOVED]
        if hydra_section.is_hydras(key):  # Hydra sweeps over none of its own keys
            sweeping = False
        function = values.function(key, text, kind, sweeping)
        if function and isinstance(glob := function.parsed.value(), Glob):
            path = [each for each in given if each.key == "hydra.searchpath"]
            options = self.loader.options(key, self._structures(path, sweeping=False)[0])
            reading = glob.filter(options) if options else values.listed(key, function.parsed)
        elif function:
            return function
        else:
            reading = values.parse(key, text, kind, sweeping)
        if not reading:
            raise ConfigError(f"{key}: the sweep has no values.")
        mask({key.rpartition(".")[2]: reading[0]})  # before any error can show it
        return reading

    def _warn(self, typed: Sequence[Argument], configs: Sequence[DictConfig], mode: Mode, task: type | None) -> None:
        """Warn of the settings and files that have no effect."""
        loader = self.loader
        keys = list(dict.fromkeys(each.key for each in typed if each.text not in (None, "null")))
        ignored.repeated((each.key, each.text) for each in typed)
        ignored.by_task(keys, [unresolved(config) for config in configs])
        if variables := forking.idle_variables(keys, configs[0]):
            log.warning("A stored run keeps values, and no references, so these are unused: %s.", ", ".join(variables))
        if Argument(presets.GROUP, presets.NONE) in typed and forking.is_set_in(configs[0]):
            raise ConfigError(
                "preset=none cannot undo a preset under run.from, since a run stores only the values. "
                "Remove it, and set the keys that you want changed."
            )
        hydras = [*keys, *ignored.hydra_keys_in(loader.loaded)]
        launches = bool(task and issubclass(task, LaunchingTask))
        idle = hydra_section.without_effect(
            hydras, configs[0], sweeps=mode is Mode.SWEEP, launches=launches, searches=mode is Mode.SEARCH
        )
        ignored.of_hydra([key for key in hydras if key in idle or key in loader.unknown_keys], mode is Mode.RUN)
        ignored.in_folders(self.sources.user_folders, loader.loaded)
        if loader.name in loader.primaries:
            primary.warn_if_overruled(loader.primaries[loader.name])
        if loader.name == primary.USUAL and primary.USUAL in loader.primaries:
            log.info("Using the settings in %s.", loader.primaries[primary.USUAL])


def _apart_from_the_space(typed: Sequence[Argument]) -> tuple[list[Argument], list[Argument]]:
    """The arguments that are written `hydra.sweeper.params.<key>=<sweep>`, by that key, and then the others."""
    prefix = f"{hydra_section.SPACE}."
    swept = [each._replace(key=each.key.removeprefix(prefix)) for each in typed if each.key.startswith(prefix)]
    return swept, [each for each in typed if not each.key.startswith(prefix)]


def _declared_in(config: DictConfig) -> Iterator[Argument]:
    """The sweeps under `hydra.sweeper.params`. They are read as those on the command line are."""
    with limits.bounded_interpolation():
        params = OmegaConf.select(config, hydra_section.SPACE) or {}
        if not isinstance(params, Mapping):
            raise ConfigError(f"{hydra_section.SPACE} takes sweeps by key. Write {hydra_section.SPACE}.<key>=<sweep>.")
        return arguments.read([f"{key}={text}" for key, text in params.items()])


def _searches(task: type | None) -> bool:
    return bool(task and issubclass(task, LaunchingTask) and task.searches)


def _mode(config: DictConfig, task: type | None, sweeping: bool) -> Mode:
    if _searches(task):
        return Mode.SEARCH
    return Mode.SWEEP if sweeping or config.hydra.mode == RunMode.MULTIRUN else Mode.RUN


def _for_mode(mode: Mode, config: DictConfig) -> list[str]:
    """The overrides that tell Hydra the mode. The basic sweeper's parameters are among the others already."""
    if mode is not Mode.SWEEP:
        return ["hydra.mode=RUN"]
    return ["hydra.mode=MULTIRUN", *([] if hydra_section.has_own_sweeper(config) else [f"{hydra_section.SPACE}=null"])]


def _check_tasks(configs: Sequence[DictConfig], mode: Mode) -> None:
    if mode is Mode.SWEEP and len(configs) > 1 and any(_searches(task_in(config)) for config in configs):
        raise ConfigError("task=tune cannot be one of a sweep's tasks. Give it a command of its own.")


def _check_size(readings: Mapping[str, _Reading]) -> None:
    sizes = {
        key: len(values.listed(key, reading.parsed) if isinstance(reading, Function) else reading)
        for key, reading in readings.items()
    }
    if empty := [key for key, size in sizes.items() if not size]:
        raise ConfigError(f"{empty[0]}: the sweep has no values.")
    if math.prod(sizes.values()) > MOST_JOBS:
        raise _too_many_jobs()


def _too_many_jobs() -> ConfigError:
    return ConfigError(f"The sweep is past the limit of {MOST_JOBS:,} jobs. Try fewer values.")


def _first_values(
    given: Sequence[Argument], readings: Mapping[str, _Reading], structure: Sequence[Setting]
) -> list[Setting]:
    """The settings of the first job that has these components."""
    chosen = {setting.key: setting.value for setting in structure}
    settings = []
    for key, _, adds in given:
        settings.append(Setting(key, chosen.get(key, _first_of(readings[key])), adds))
    return settings


def _first_of(reading: _Reading) -> Any:
    return grammar.first_value(reading.parsed) if isinstance(reading, Function) else reading[0]


def _kind_before_components(key: str) -> Kind:
    """How to read a key while no component is chosen. Those that find a stored run belong to none."""
    return Kinds({}).of(key) if forking.is_locating(key) else Kind.FREE


def _masked_text(argument: Argument, reading: _Reading) -> str | None:
    """An argument's value as it was typed, or if that holds a secret, written anew without it."""
    if not sealing.is_sealed(_line(argument, reading)):
        return argument.text
    plain = grammar.values_of(reading.parsed) if isinstance(reading, Function) else reading
    shown = [sealing.masked(argument.key, value) for value in plain]
    return ",".join(value if isinstance(value, str) else grammar.written([value]) for value in shown)


def _line(argument: Argument, reading: _Reading) -> str:
    """An argument in Hydra's grammar, with its secrets sealed."""
    key, _, adds = argument
    if reading == [REMOVED]:
        return grammar.line(key, None)
    if isinstance(reading, Function) and not reading.parsed.is_choice_sweep():
        return grammar.line(key, reading.text, adds)
    plain = grammar.values_of(reading.parsed) if isinstance(reading, Function) else reading
    # A group's option is a file's name, whatever secret it may resemble.
    public = [sealing.sealed(key, value) if "." in key or isinstance(value, dict) else value for value in plain]
    if isinstance(reading, Function) and not sealing.is_sealed(public):
        return grammar.line(key, reading.text, adds)
    return grammar.line(key, grammar.written(public), adds)
