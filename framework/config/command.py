"""A command line, once it has been read."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from omegaconf import DictConfig

from framework.config import grammar
from framework.config.arguments import Argument
from framework.config.job import build_job
from framework.config.loader import Loader
from framework.config.resolving import as_job, resolved
from framework.config.space import Space, examples, space_of
from framework.core.errors import ConfigError


class Mode(Enum):
    """What becomes of a command's sweep expressions."""

    RUN = auto()
    """There are none: the command is one job."""
    SWEEP = auto()
    """Hydra's sweeper makes jobs of them."""
    SEARCH = auto()
    """They are the search space of the command's one job."""


class Composed(NamedTuple):
    """One job's configuration, before its components are built."""

    config: dict[str, Any]
    """The settings as plain values, with interpolations resolved. It holds secrets."""
    own_sections: frozenset[str] = frozenset()
    """The top-level keys that the user's own groups fill."""

    @classmethod
    def of(cls, config: DictConfig, loader: Loader) -> "Composed":
        """Resolve what the loader has composed."""
        return cls(resolved(config), frozenset(loader.own_sections))


@dataclass(frozen=True)
class Command:
    """A command's overrides, and the loader that composes jobs from them."""

    loader: Loader
    mode: Mode
    overrides: Sequence[str]
    """The jobs' overrides in Hydra's grammar, with their secrets sealed."""
    for_hydra: Sequence[str]
    """Likewise, those of Hydra's own keys and groups."""
    has_own_launcher: bool
    has_own_sweeper: bool
    arguments: Sequence[Argument]
    """The overrides as they were written, on the command line or under `hydra.sweeper.params`."""
    prints_json: bool
    """Whether standard output is kept for the JSON result."""
    flags: Sequence[str]
    """The flags that say where the files are, as a command line has them."""
    typed: str
    """The whole command as a shell takes it, with its secrets masked."""

    @property
    def fixed(self) -> list[str]:
        """The overrides that have one value."""
        return [line for line in self.overrides if not grammar.parse(line).is_sweep_override()]

    @property
    def space(self) -> Space:
        return space_of(self.overrides)

    def with_params(self, params: Mapping[str, Any]) -> list[str]:
        """The overrides of one job: the fixed ones, and these values."""
        return [*self.fixed, *(grammar.line(key, grammar.written([value])) for key, value in params.items())]

    def jobs(self) -> list[list[str]]:
        """The overrides of each job, as far as they are known before any has run."""
        if self.mode is not Mode.SWEEP:
            return [self.only_job()]
        return [list(self.overrides)] if self.has_own_sweeper else self.combinations()

    def only_job(self) -> list[str]:
        """The overrides of the command's one job. A search is checked at the first of its examples that is valid."""
        candidates = [self.with_params(params) for params in examples(self.space)]
        for overrides in candidates[:-1]:
            with suppress(ConfigError):
                build_job(self.compose(overrides).config)
                return overrides
        return candidates[-1]

    def combinations(self) -> list[list[str]]:
        """The overrides of each job that Hydra's basic sweeper makes. The last key varies fastest."""
        [jobs] = BasicSweeper.split_arguments([grammar.parse(line) for line in self.overrides], None)
        return jobs

    def compose(self, overrides: Sequence[str], number: int = 0) -> Composed:
        """The configuration of one job, as it will be once it has been launched with this number."""
        config = self.loader.load([*self.for_hydra, *overrides])
        with as_job(config, number):
            return Composed.of(config, self.loader)
