"""The contracts of a publisher and a gate, and the release that both are given."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from framework.contracts.files import ModelFiles
from framework.contracts.model import Model
from framework.contracts.monitor import Monitor
from framework.core.errors import FrameworkError

if TYPE_CHECKING:
    import pyarrow as pa

    from framework.contracts.task import Job


@dataclass(frozen=True)
class Release:
    """A model on its way out, and what is known about it. Before training it has no files or values yet."""

    name: str
    """The name of its run, or else of what it was loaded from."""
    files: ModelFiles = field(default_factory=ModelFiles)
    """The model's files. A plain mapping of bytes may be given."""
    run: str | None = None
    """The URL of the run that trained it."""
    metrics: Mapping[str, float | None] = field(default_factory=dict)
    """The model's metrics, as training reported them."""
    history: Sequence[Mapping[str, float | None]] = ()
    """Each step's metrics."""
    monitor: Monitor | None = None
    """What "best" meant for its run."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """As `Plan.facts`."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Its run's settings, with secrets masked."""
    held_out: Callable[[], Iterator[pa.Table]] | None = None
    """Reads labelled rows that it did not train on."""
    new_rows: int = 0
    """In incremental learning, how many of those rows, at their start, come from the new batches."""
    versions: Mapping[str, str] = field(default_factory=dict)
    """The versions of Python and the packages with which it was trained, by name. Empty if they are not known."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "files", ModelFiles.of(self.files))


@dataclass(frozen=True)
class Receipt:
    """The keys of a publisher's result that the framework acts on."""

    is_champion: bool
    """From a publisher that `decides`: whether this model is now the champion."""
    incomplete: str | None
    """What could not be sent along with the model, as a clause for the error message."""

    @classmethod
    def of(cls, result: Mapping[str, Any]) -> Receipt:
        return cls(bool(result.get("is_champion")), result.get("incomplete"))


@dataclass(frozen=True)
class Decision:
    """A gate's answer. `Gate.decide` returns it as one flat dict, in which form a version stores it."""

    promoted: bool
    reason: str
    details: Mapping[str, Any] = field(default_factory=dict)
    """Any further JSON values, such as the figures that it rests on."""

    @classmethod
    def of(cls, answer: Mapping[str, Any]) -> Decision:
        if "promoted" not in answer:
            raise FrameworkError("The gate's decision has no key 'promoted'. Return it from `decide`, with a 'reason'.")
        details = {name: value for name, value in answer.items() if name not in ("promoted", "reason")}
        return cls(bool(answer["promoted"]), str(answer.get("reason", "")), details)

    def as_dict(self) -> dict[str, Any]:
        return {"promoted": self.promoted, "reason": self.reason, **self.details}


class Publisher(ABC):
    """Sends a model somewhere. It gets the `publishing.*` keys that its constructor names."""

    decides = False
    """Whether it chooses the champion. If so it goes first, and others follow only if its result has `is_champion`."""
    live_seconds: float | None = None
    """If set, models are also published during training, at least this far apart."""

    def bind(self, job: Job) -> None:  # noqa: B027
        """Called once all settings are checked. Take from the job what the publisher needs."""

    @abstractmethod
    def destination(self, release: Release) -> str:
        """Where the model will go, worked out offline. A finished run is published again only when this changes."""

    def check(self, release: Release) -> None:  # noqa: B027
        """Raise if publishing cannot work. Called before anything is trained or written."""

    def prepare(self, release: Release) -> None:  # noqa: B027
        """Create the destination, if that is needed. Called before the first step."""

    @abstractmethod
    def publish(self, release: Release) -> dict[str, Any]:
        """Send the model, and return JSON values to record. `Receipt` lists the keys that have a meaning.

        Raises StorageError on failure. Calling it again with the same release must make no duplicate.
        """


class Gate(ABC):
    """Decides whether a candidate replaces the champion."""

    def check(self, release: Release, has_champion: bool) -> None:  # noqa: B027
        """Raise ConfigError if the decision will be impossible. Called before training."""

    @abstractmethod
    def decide(self, release: Release, champion: Model | None) -> dict[str, Any]:
        """Judge a candidate against the champion, which is None if there is none yet.

        Return JSON values to store with the version, among them `promoted` and a sentence as `reason`.
        A champion that cannot predict raises CannotScoreError when it is asked to.
        """
