from collections.abc import Mapping
from enum import IntEnum
from typing import TYPE_CHECKING, Any, ClassVar

from framework.contracts.run import Run

if TYPE_CHECKING:
    from framework.contracts.task import Job


class Stage(IntEnum):
    """When a hook's `after_run` is called. All writes of one stage are stored before the next begins."""

    SAVE = 1
    """Stores the model and its companions. `result.json` follows this stage."""
    PUBLISH = 2
    DEFAULT = 3
    UPLOAD = 4
    """Uploads what the earlier stages wrote to local folders."""


class Hook:
    """Behaviour around training. The constructor's signature is the hook's YAML schema.

    Every event is called on the training thread. An exception fails the run.
    """

    stage: ClassVar[Stage] = Stage.DEFAULT
    needs_monitor = False
    """If set, the run is refused unless `run.monitor` is known, and the monitor joins a non-empty `identity`."""

    def bind(self, job: "Job") -> None:
        """Called once all settings are checked, under any task. Take from the job what the hook needs."""

    def check(self, run: Run) -> None:
        """Raise ConfigError if this run cannot work. Called before anything is claimed or written."""

    def has_work(self, run: Run) -> bool:
        """Whether a finished run still needs this hook. If so, it is reopened and closed without training."""
        return False

    def identity(self) -> Mapping[str, Any]:
        """The settings by which this hook changes the model. A run refuses to resume if they differ."""
        return {}

    def before_run(self, run: Run) -> None:
        """Called once an attempt, after any checkpoint is restored."""

    def after_step(self, run: Run) -> None:
        pass

    def after_epoch(self, run: Run) -> None:
        """Follows the `after_step` of an epoch's last step. For boosting, every round is an epoch."""

    def after_checkpoint(self, run: Run) -> None:
        """A checkpoint is safely stored, and `run.stored_step` is its step. Training may have moved on."""

    def after_run(self, run: Run) -> None:
        """Called however the attempt ends, if `before_run` was. `run.status` and `run.error` say how."""

    def after_task(self, task: str, result: Any, error: BaseException | None) -> None:
        """Called once any task has ended, even one with bad settings. `result` is its JSON output, or None."""

    def state_dict(self) -> dict[str, Any]:
        """JSON values to carry in each checkpoint."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
