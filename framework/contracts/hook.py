"""The contract of a hook: the events of a run, in the order in which they come."""

from collections.abc import Mapping
from enum import IntEnum
from typing import TYPE_CHECKING, Any, ClassVar

from framework.contracts.run import Run

if TYPE_CHECKING:
    from framework.contracts.task import Job


class Stage(IntEnum):
    """When a hook's `after_run` is called. All writes of one stage are stored before the next begins."""

    SAVE = 1
    """For hooks that store the model and its companions. `result.json` follows this stage."""
    PUBLISH = 2
    """For hooks that send the stored model elsewhere."""
    DEFAULT = 3
    """For hooks that need no particular place."""
    UPLOAD = 4
    """For hooks that upload what the earlier stages wrote to local folders."""


class Hook:
    """Behaviour around training. Override the events that you need.

    The constructor's signature is the hook's YAML schema. Every event is called on the training thread, and an
    exception fails the run. Hooks are called in the order of their `stage`, and within it in that of the settings.
    """

    stage: ClassVar[Stage] = Stage.DEFAULT
    """The hook's place among the others."""
    needs_monitor = False
    """If set, the run is refused unless `run.monitor` is known, and the monitor joins a non-empty `identity`."""

    def bind(self, job: "Job") -> None:
        """Called once all settings are checked, under any task. Take from the job what the hook needs."""

    def identity(self) -> Mapping[str, Any]:
        """The settings by which this hook changes the model, as JSON values. A run refuses to resume if they differ."""
        return {}

    def check(self, run: Run) -> None:
        """Called before anything is claimed or written. Raise ConfigError if this run cannot work."""

    def has_work(self, run: Run) -> bool:
        """Whether a finished run still needs this hook. If so, it is reopened and closed without training."""
        return False

    def before_run(self, run: Run) -> None:
        """Called once an attempt, after any checkpoint is restored. From here on the hook may call `run.store`."""

    def after_step(self, run: Run) -> None:
        """Called after each step, with `run.step` and `run.metrics` up to date.

        It comes before that step's snapshot, so a checkpoint holds whatever the hook does to its state here.
        Training waits for it, so leave slow work to `run.in_background`.
        After a kill, the steps since the last checkpoint are redone, and reported again.
        """

    def after_epoch(self, run: Run) -> None:
        """Called after the `after_step` of an epoch's last step. For boosting, every round is an epoch."""

    def after_checkpoint(self, run: Run) -> None:
        """Called once a checkpoint is safely stored. `run.stored_step` is its step; training may have moved on."""

    def after_run(self, run: Run) -> None:
        """Called however the attempt ends, if `before_run` was. `run.status` and `run.error` say how."""

    def after_task(self, task: str, result: Any, error: BaseException | None) -> None:
        """Called once any task has ended, even one with bad settings.

        `task` is its name, such as `train`. `result` is its JSON output, or None. `error` is None if it succeeded.
        """

    def state_dict(self) -> dict[str, Any]:
        """The hook's state as JSON values. It is called at each snapshot, and stored under the hook's name."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` gave. It is called on a resume, before `before_run`, unless that was empty."""
