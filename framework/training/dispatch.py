"""Calls a run's hooks."""

from collections.abc import Mapping
from typing import Literal

from framework.contracts import Hook, Run, Stage
from framework.core.errors import FrameworkError

Event = Literal["check", "before_run", "after_step", "after_epoch", "after_checkpoint", "after_run"]


class Hooks:
    """A run's hooks, in the order of their stages. Within a stage they keep the order of the settings."""

    def __init__(self, hooks: Mapping[str, Hook]) -> None:
        self._hooks = dict(sorted(hooks.items(), key=lambda item: item[1].stage))
        self._started: list[str] = []

    def have_work(self, run: Run) -> bool:
        """Whether any hook still needs a finished run."""
        return any(hook.has_work(run) for hook in self._hooks.values())

    def start(self, run: Run) -> None:
        """Call `before_run`. Each hook that gets it is owed an `after_run`, even one that fails in it."""
        for name in self._hooks:
            self._started.append(name)
            self.call(name, "before_run", run)

    def started(self, stage: Stage) -> list[str]:
        """The names of a stage's hooks that are owed an `after_run`."""
        return [name for name in self._started if self._hooks[name].stage is stage]

    def call_all(self, event: Event, run: Run) -> None:
        """Send an event to each hook, up to the first that fails."""
        for name in self._hooks:
            self.call(name, event, run)

    def call(self, name: str, event: Event, run: Run) -> None:
        """Send an event to one hook. An unexpected error gets a note that names the hook."""
        try:
            getattr(self._hooks[name], event)(run)
        except Exception as error:
            if not isinstance(error, FrameworkError):
                error.add_note(f"The hook '{name}' failed in {event}. Fix it, or remove it with hooks.{name}=null.")
            raise
