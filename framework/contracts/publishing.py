from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from framework.contracts.model import Model
from framework.contracts.monitor import Monitor

if TYPE_CHECKING:
    import pyarrow as pa

    from framework.contracts.task import Job


@dataclass(frozen=True)
class Release:
    """A model on its way out, and what is known about it. Before training it has no files or values yet."""

    name: str
    """The name of its run, or else of what it was loaded from."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    run: str | None = None
    """The URL of the run that trained it."""
    metrics: Mapping[str, float | None] = field(default_factory=dict)
    history: Sequence[Mapping[str, float | None]] = ()
    monitor: Monitor | None = None
    facts: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    held_out: Callable[[], Iterator[pa.Table]] | None = None
    """Reads labelled rows that it did not train on."""
    new_rows: int = 0
    """In incremental learning, how many of those rows, at their start, come from the new batches."""


class Publisher(ABC):
    """Sends a model somewhere. It gets the `publishing.*` keys that its constructor names."""

    decides = False
    """Such a publisher goes first, and the others follow only if its result says `is_champion`."""
    live_seconds: float | None = None
    """If set, models are also published during training, at least this far apart."""

    def bind(self, job: Job) -> None:  # noqa: B027
        """Called once all settings are checked."""

    @abstractmethod
    def destination(self, release: Release) -> str:
        """Names the place, without reaching it. A finished run is published again only when this changes."""

    def check(self, release: Release) -> None:  # noqa: B027
        """Raise if publishing cannot work. Called before anything is trained or written."""

    def prepare(self, release: Release) -> None:  # noqa: B027
        """Make the place, if that is needed. Called before the first step."""

    @abstractmethod
    def publish(self, release: Release) -> dict[str, Any]:
        """Returns JSON values to record, among which `incomplete` says what could not be sent along with the model.

        Raises StorageError on failure. Calling it again with the same release must make no duplicate.
        """


class Gate(ABC):
    """Decides whether a candidate replaces the champion."""

    def check(self, release: Release, has_champion: bool) -> None:  # noqa: B027
        """Raise ConfigError if the decision will be impossible. Called before training."""

    @abstractmethod
    def decide(self, release: Release, champion: Model | None) -> dict[str, Any]:
        """JSON values to store with the version, among them `promoted` and a sentence as `reason`."""
