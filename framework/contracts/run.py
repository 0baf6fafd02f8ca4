"""A run, as hooks see it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from framework.contracts.files import ModelFiles
from framework.contracts.model import Model
from framework.contracts.monitor import Monitor
from framework.contracts.retention import RetentionPolicy
from framework.contracts.trainer import Plan
from framework.storage import Storage, Store

Status = Literal["unfinished", "finished", "interrupted", "failed"]
"""Where a run stands. It stays `unfinished` while it trains, and after a kill."""


@dataclass(frozen=True)
class Result:
    """How far a run got, as `result.json` stores it. The metrics are the exported model's."""

    status: Status = "unfinished"
    step: int = 0
    best_step: int | None = None
    metrics: Mapping[str, float | None] = field(default_factory=dict)
    stopped_early: bool = False


class Run(ABC):
    """What a hook sees of a run. Hooks read the attributes and act through the methods."""

    name: str
    """`run.name`, or the name that was made from the data and the settings."""
    url: str
    """The URL of the run's folder, without credentials."""
    settings: Mapping[str, Any]
    """The resolved configuration, with secrets masked."""
    plan: Plan
    """What the trainer is going to do."""
    monitor: Monitor | None
    """What "best" means. None if the run has no metric to judge by."""
    retention: RetentionPolicy
    """The policy that chooses which checkpoints stay."""
    storage: Storage
    """Opens any URL, with the job's credentials and retries."""
    folder: Store
    """The run's own folder, to read from. Write to it with `store`."""
    output_dir: Path
    """A local folder whose files are synced to the run's `output/`."""

    attempt: int
    """The number of this process's turn at the run, from 1. It is 0 during `check` and `has_work`."""
    first_step: int
    """The step that this attempt resumed from."""
    step: int
    """Completed steps, over all attempts."""
    epoch: int
    """Completed epochs, over all attempts."""
    metrics: Mapping[str, float]
    """The latest step's metrics."""
    history: Sequence[Mapping[str, float]]
    """Every step's metrics, over all attempts. Step n is at index n - 1."""
    best_step: int | None
    """The step last passed to `mark_best`."""
    stored_step: int | None
    """The step of the newest committed checkpoint."""
    status: Status
    """How the attempt ends. It is `unfinished` until training is over."""
    error: BaseException | None
    """In `after_run`, the gravest error so far, if there is one."""
    outcomes: dict[str, Any]
    """JSON values that hooks add to the task's printed result, such as what they published."""

    extra_files: dict[str, Path]
    """Files outside `output_dir` to sync as well, by the name that each gets under `output/`. Hooks may add to it."""

    @property
    def environment(self) -> Mapping[str, Any]:
        """How this attempt was started: its `command` with secrets masked, `host`, `user`, `git` and `versions`.

        `git` is None outside a checkout, and otherwise has `commit` and `dirty`. Only `versions` is fit to publish.
        """
        return {}

    @property
    @abstractmethod
    def result(self) -> Result:
        """The result so far. During `check` and `has_work` it is the stored one."""

    @property
    @abstractmethod
    def is_storing(self) -> bool:
        """Whether background writes are still under way."""

    @property
    @abstractmethod
    def snapshot_seconds(self) -> float:
        """How long the last snapshot paused training."""

    @abstractmethod
    def request_checkpoint(self, *, at_end: bool = False) -> None:
        """Ask for a snapshot once this step's hooks have run, or with `at_end`, whenever training stops."""

    @abstractmethod
    def request_stop(self) -> None:
        """End training for good after this step's hooks. The run counts as finished."""

    @abstractmethod
    def mark_best(self) -> None:
        """Make this step's model the one that `export` gives."""

    @abstractmethod
    def export(self) -> ModelFiles:
        """The model's files, at the best step if one is marked."""

    @abstractmethod
    def model(self) -> Model:
        """The exported model, loaded. Raises CannotScoreError if it is none that scores rows."""

    @abstractmethod
    def store(self, files: Mapping[str, bytes]) -> None:
        """Write files to the run's folder in the background. Their hashes are recorded, and a failure ends the run.

        Large files are given as `ModelFiles`, which are not read into memory.
        """

    def discard(self, names: Iterable[str]) -> None:
        """Delete files that `store` wrote, in the background."""
        going = list(names)
        self.in_background(lambda: self.folder.delete(going))

    @abstractmethod
    def in_background(self, work: Callable[[], object]) -> None:
        """Queue work behind the writes asked for so far. It runs only while this attempt still owns the run."""

    @abstractmethod
    def fence(self) -> None:
        """Raise TakenOverError if a newer attempt owns the run. Safe to call from any thread."""
