"""A hook with which a test stops a run at an exact step. Turn it on with the overrides that `sabotage` gives."""

import os
import signal
from pathlib import Path
from typing import Literal

from devtools.command import wait_for
from framework import HOOKS, Hook, Run
from framework.storage import Storage

Action = Literal["SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2", "raise", "stall"]


def sabotage(action: Action, step: int, *, drained: bool = True, run: str = "") -> list[str]:
    """With `drained`, the checkpoints asked for before that step are stored first. It spares the runs whose
    names do not end in `run`.

    `stall` makes the file `stalled` in the current folder, and waits until it is removed.
    """
    settings = {"type": "saboteur", "action": action, "step": step, "drained": drained, "run": run}
    return [f"custom_imports={__name__}", *(f"+hooks.saboteur.{key}={value}" for key, value in settings.items())]


def die_once_stored(run_url: str, step: int) -> None:
    """Kill this process and its workers, as soon as a step's checkpoint has landed. A program calls it in mid-step."""
    run = Storage(run_url).root
    wait_for(lambda: any(entry.name.endswith(f"s{step:06}.ckpt") for entry in run.files("checkpoints")))
    os.killpg(0, signal.SIGKILL)


@HOOKS.register_module("saboteur")
class Saboteur(Hook):
    def __init__(self, action: Action, step: int, drained: bool, run: str = "") -> None:
        self._action, self._step, self._drained, self._run = action, step, drained, run

    def after_step(self, run: Run) -> None:
        if run.step != self._step or not run.name.endswith(self._run):
            return
        if self._drained:
            wait_for(lambda: not run.is_storing)
        if self._action == "raise":
            raise RuntimeError("sabotaged")
        if self._action == "stall":
            Path("stalled").touch()
            wait_for(lambda: not Path("stalled").exists())
        else:
            os.kill(os.getpid(), signal.Signals[self._action])
