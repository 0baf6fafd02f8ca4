"""The contract of a trainer, with what it is given and what it gives back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from framework.contracts.files import Content, ModelFiles
from framework.contracts.model import Model, Source, source_at
from framework.contracts.settings import DataSettings, Threshold
from framework.core.errors import CannotScoreError
from framework.storage import Storage

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Setup:
    """What a trainer is given to prepare from."""

    data: DataSettings
    """The `data.*` settings."""
    storage: Storage
    """Opens any URL, with the job's credentials and retries."""
    scratch: Path
    """An empty local folder that lasts until `close`."""
    base_model: Path | None = None
    """A local copy of the exported model that `trainer.base_model` names."""
    threshold: Threshold | None = None
    """The value of `model.threshold`. `load_dataset` puts it into the schema."""

    def source(self, url: str, key: str) -> Source:
        """The input at a URL, to be read by the `data.*` settings. Errors name it by the setting `key`."""
        return source_at(url, key, self.storage, self.data)


@dataclass(frozen=True)
class Plan:
    """What a prepared trainer is going to do."""

    name: str
    """The data's name, for the default run name."""
    total_steps: int
    """The length of the whole run, over all attempts. A later command may raise it."""
    identity: Mapping[str, Any]
    """JSON values for all that shapes the model, apart from its length. Keys are shown when a rerun differs."""
    metrics: Sequence[str]
    """The metrics that steps will report. The last one under `valid/` is monitored by default."""
    length_key: str = "trainer.rounds"
    """The setting that decides `total_steps`, for error messages."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """Versions and devices. A resume under others goes ahead, with a warning that the model may differ."""
    rewinds: bool = False
    """Whether `export` can give an earlier step's model. If not, the best step's export rides in each checkpoint."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """JSON values that describe the data and the problem, with no paths and no rows.

    They go to the card and the report. `contracts/facts.py` lists the keys that the framework acts on.
    """
    held_out: Callable[[], Iterator[pa.Table]] | None = None
    """Reads the validation rows, in the form that `Model.read` gives."""
    total_epochs: int | None = None
    """The run's length, where the steps of an epoch are not known in advance.

    `total_steps` is then a forecast. `Run.plan` revises it as epochs end, so that it is reached with the last one.
    """
    snapshot_bytes: int = 0
    """About how much each snapshot will upload, if that is large. The default timer then saves less often."""
    test: Callable[[], Iterator[pa.Table]] | None = None
    """Reads the rows of `data.test`, in the form that `Model.read` gives."""


@dataclass(frozen=True)
class Snapshot:
    """A trainer's state as named files. `restore` gets them back in one folder."""

    files: Mapping[str, Content] = field(default_factory=dict)
    """Whole files. A function runs in the background, so it must work from a copy that training no longer changes."""
    appended: Mapping[str, bytes] = field(default_factory=dict)
    """For files that only grow: the bytes added since the last snapshot or restore. Only these are uploaded."""
    lasting: ModelFiles = field(default_factory=ModelFiles)
    """Whole files that later snapshots are likely to share, such as frozen weights.

    An attempt uploads each content twice at most, however many checkpoints hold it.
    """
    confirm: Callable[[], bool] | None = None
    """For a check that is too slow to make training wait: whether the files really are the state of their step.

    If not, this checkpoint is left out and another snapshot is taken soon. That one must not fail for the same reason.
    """
    cache: Callable[[], Mapping[str, Content]] | None = None
    """Gives files that make a resume quicker and never change its result, such as the predictions for all rows.

    It is called at once or not at all: when training stops, and now and then before. `restore` may find any of these
    files, or none. One that it finds is whole, and from this step or an earlier one under the same `Plan.environment`.
    """


class StepDone(Protocol):
    """The callback that `Trainer.train` gets."""

    def __call__(self, metrics: Mapping[str, float], *, ends_epoch: bool = False) -> bool:
        """Report a completed step with its metrics, and learn whether to go on.

        The hooks run during this call, and it may call the trainer's `snapshot` and `export`.
        """


class Trainer(ABC):
    """Trains a model step by step, and can save and restore its state between any two steps.

    The constructor's signature is its YAML schema, and it should import nothing heavy.
    An attempt calls `prepare`, then `restore` if there is a checkpoint, then `train`, and at last `close`.
    """

    base_model: str | None = None
    """A model reference to continue from. Its files arrive as `Setup.base_model`."""
    leads: bool = True
    """True on rank 0, and in a process that trains alone. Other ranks get only `follow` and `close`."""
    reads_only_data: bool = False
    """Whether the plan follows from the settings, the base model and the tables in `data.train` and `data.valid` alone.

    A rerun that finds these unchanged and the run finished then calls only `close`. A subclass does not inherit this.
    """
    output_dir: Path
    """A local folder whose files are synced to the run. It is set before `train`."""

    @abstractmethod
    def prepare(self, setup: Setup) -> Plan:
        """Read and check the input, and say what training will do.

        Raise ConfigError for whatever the user must fix. Nothing is stored yet.
        """

    @abstractmethod
    def train(self, first_step: int, step_done: StepDone) -> None:
        """Train on from `first_step` completed steps, and call `step_done` after each until that returns False.

        Returning sooner ends the run for good, as early stopping does.
        """

    @abstractmethod
    def export(self, step: int) -> Mapping[str, Content | Path]:
        """The files of the deliverable model after `step` steps, which is now unless `Plan.rewinds` is set.

        One of them is `schema.json`, a JSON object whose `trainer` is this trainer's registered name.
        The others may have any names, with `/` for subfolders. Unless all are `model.<extension>`, the framework
        adds their list to the schema, as `model_files`.

        Give a large file as a function or a path, so that it never has to be in memory.
        The function is called, and the path copied, before training goes on.
        """

    @abstractmethod
    def snapshot(self, step: int) -> Snapshot:
        """The state after `step` steps: all that is needed to go on exactly as an unbroken run would."""

    @abstractmethod
    def restore(self, folder: Path) -> None:
        """Load the state from a snapshot's files. Called after `prepare`."""

    @classmethod
    def load(cls, folder: Path) -> Model:
        """Load exported files as a model that scores rows. The folder may be deleted afterwards.

        Leave it out if the trainer's models do not score rows, and raise CannotScoreError for a single one that does
        not. Such a model can still be versioned, published and delivered.
        """
        raise CannotScoreError("This model cannot predict here, since its trainer loads no models.")

    @classmethod
    def export_snapshot(cls, folder: Path) -> Mapping[str, Content | Path]:
        """Turn a snapshot's files into an export's, so that a checkpoint can be named as a model.

        The default suits a trainer whose snapshot is its export. It gives all files, except that subfolders beside a
        `model.<extension>` are taken for training state, unless the run's export has them too.
        """
        files = ModelFiles.in_folder(folder)
        top_level = [name for name in files if "/" not in name]
        return files.only(top_level) if any(name.startswith("model.") for name in top_level) else files

    def search_space(self) -> Mapping[str, str]:
        """What `task=tune` searches by default: full keys, each with a sweep expression. Called before `prepare`.

        An example is `{"trainer.params.eta": "tag(log,interval(0.02,0.3))", "trainer.params.depth": "range(3,11)"}`.
        A range excludes its end, and `int(interval(1,9))` gives integers too.
        Leave out what the settings already give, under any name, and what has no effect under them.
        """
        return {}

    def check_fresh_start(self) -> None:  # noqa: B027
        """Raise ConfigError for what matters only to a run without a checkpoint, such as its starting weights.

        Called after `prepare`, and before the attempt stores anything.
        """

    def remember_step(self, step: int) -> None:  # noqa: B027
        """Under `Plan.rewinds`: the current step is now the best, so keep what `export` needs to go back to it."""

    def follow(self, setup: Setup) -> None:
        """On a rank other than 0: train as the leading process directs, and stop when it does."""
        raise NotImplementedError

    def read(self, source: Source) -> Iterator[pa.Table] | None:
        """For incremental learning, the rows of an input that is not a table, or None for a table.

        Saved as Parquet, they must be fit for `data.train`.
        """
        return None

    def close(self) -> None:  # noqa: B027
        """Release what `prepare` started. Always called."""


def implements(trainer: type[Trainer], method: str) -> bool:
    """Whether a trainer has its own version of an optional method."""
    return any(method in vars(kind) for kind in trainer.__mro__ if kind is not Trainer)
