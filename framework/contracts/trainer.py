from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from framework.contracts.model import Model, Source
from framework.contracts.settings import DataSettings
from framework.core import urls
from framework.storage import Storage

if TYPE_CHECKING:
    import pyarrow as pa

Content: TypeAlias = bytes | Callable[[Path], object]
"""A file's bytes, or a function that writes it to a path. The function runs in the background, so it must work
from a copy that training no longer changes."""


@dataclass(frozen=True)
class Setup:
    """What a trainer is given to prepare from."""

    data: DataSettings
    storage: Storage
    scratch: Path
    """An empty local folder that lasts until `close`."""
    base_model: Path | None = None
    """A local copy of the exported model that `trainer.base_model` names."""

    def source(self, url: str, key: str) -> Source:
        urls.check_spelling(url, key)
        return Source(self.storage.open(url, self.data.options), key, self.data)


@dataclass(frozen=True)
class Plan:
    """What a prepared trainer is going to do."""

    name: str
    """The data's name, for the default run name."""
    total_steps: int
    identity: Mapping[str, Any]
    """JSON values for all that shapes the model, apart from its length. Keys are shown when a rerun differs."""
    metrics: Sequence[str]
    """The metrics that steps will report. The last one under `valid/` is monitored by default."""
    length_key: str = "trainer.rounds"
    environment: Mapping[str, str] = field(default_factory=dict)
    """Versions and devices. A resume under others goes ahead, with a warning that the model may differ."""
    rewinds: bool = False
    """Whether `export` can give an earlier step's model. If not, the best step's export rides in each checkpoint."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """JSON values that describe the data and the problem to people. No paths and no rows."""
    held_out: Callable[[], Iterator[pa.Table]] | None = None
    """Reads the validation rows, in the form that `Model.read` gives."""


@dataclass(frozen=True)
class Snapshot:
    """A trainer's state as named files. `restore` gets them back in one folder."""

    files: Mapping[str, Content] = field(default_factory=dict)
    appended: Mapping[str, bytes] = field(default_factory=dict)
    """For files that only grow: the bytes added since the last snapshot or restore. Only these are uploaded."""


class StepDone(Protocol):
    def __call__(self, metrics: Mapping[str, float], *, ends_epoch: bool = False) -> bool:
        """Report a completed step, and learn whether to go on. Snapshots are taken during this call."""


class Trainer(ABC):
    """Trains step by step. The constructor's signature is its YAML schema, and it should import nothing heavy."""

    base_model: str | None = None
    """A model reference to continue from."""
    leads: bool = True
    """False in all but one of the processes that train together. Those get `follow` and `close`, and nothing else."""
    output_dir: Path
    """Set before `train`. Files written here are synced."""

    @abstractmethod
    def prepare(self, setup: Setup) -> Plan:
        """Read and check the input. Raise ConfigError for whatever the user must fix; nothing is stored yet."""

    @abstractmethod
    def train(self, first_step: int, step_done: StepDone) -> None:
        """With `first_step` steps behind it, call `step_done` after each further step until that returns False."""

    @abstractmethod
    def export(self, step: int) -> Mapping[str, bytes]:
        """The files of the deliverable model after `step` steps, which is now unless `Plan.rewinds` is set.

        One of them is `schema.json`, a JSON object whose `trainer` is the registered name that can `load` them.
        The others are named `model.<ending>`.
        """

    @abstractmethod
    def snapshot(self, step: int) -> Snapshot:
        """All that is needed to go on from here, `step` steps in, exactly as an unbroken run would."""

    @abstractmethod
    def restore(self, folder: Path) -> None:
        """Take up a snapshot's files. Called after `prepare`."""

    @classmethod
    @abstractmethod
    def load(cls, folder: Path) -> Model:
        """Load exported files. The folder may be deleted afterwards."""

    @classmethod
    def export_snapshot(cls, folder: Path) -> Mapping[str, bytes]:
        """Turn a snapshot's files into an export's, so that a checkpoint can be named as a model."""
        return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}

    def follow(self, setup: Setup) -> None:
        """Train as the leading process directs, and stop when it does."""
        raise NotImplementedError

    def read(self, source: Source) -> Iterator[pa.Table] | None:
        """The rows of an input that is not a table. Saved as Parquet, they must be fit for `data.train`."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release what `prepare` started. Always called."""
