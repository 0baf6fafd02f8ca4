"""A plain PyTorch training loop, made durable."""

from framework.core.errors import require_extra

require_extra("framework.embedded.torch", "torch", "torch", "safetensors")

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from framework.core.errors import ConfigError
from framework.embedded.job import embedded
from framework.embedded.own_loop import OwnLoop
from framework.tasks.execution import Execution
from framework.trainers.torch import ranks
from framework.trainers.torch.seeds import random_state_kept
from framework.training import attempt, plan
from framework.training.workspace import Workspace

__all__ = ["DurableRun", "durable"]

T = TypeVar("T")


@contextmanager
def durable(
    storage_url: str | os.PathLike[str],
    run_name: str,
    state: Mapping[str, Any],
    *,
    identity: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Iterator["DurableRun"]:
    """Checkpoint the block's training loop under `<storage_url>/<run_name>`. The same program, run again, resumes.

    `state` names all that the loop changes: anything with `state_dict` and `load_state_dict`. Its entry `model` is
    exported. `identity` adds values that must be the same for a resume, such as the data's version. `settings` takes
    the command line's keys, such as `{"retention": "best"}`.
    After a signal to stop, the run is saved and the program exits with the command's code, such as 143 for SIGTERM.
    """
    trainer = OwnLoop(state, identity or {})
    settings = {"hooks.progress": None, **(settings or {})}
    with (
        embedded(trainer, storage_url, run_name, settings, {"type": "torch"}, monitor="valid/loss") as execution,
        random_state_kept(),
        ExitStack() as stack,
    ):
        run = DurableRun(trainer, execution, stack)
        yield run
        if not run._has_epochs:
            raise ConfigError("The block of durable() has no loop. Take its batches from run.batches(loader).")
    trainer.loop.warn_of_unstored_metrics()


class DurableRun:
    """What `durable` gives the loop. One batch is one step."""

    def __init__(self, trainer: OwnLoop, execution: Execution, stack: ExitStack) -> None:
        self._trainer = trainer
        self._loop = trainer.loop
        self._execution = execution
        self._stack = stack
        self._folder = execution.job.storage.root / str(execution.job.run.name)
        self._has_epochs = self._has_started = False
        self._only_epoch: Iterator[int] = iter(())
        """The loop over the epochs of a program that has none. It is kept, since dropping it would leave the loop."""

    @property
    def step(self) -> int:
        """How many batches came before the current one, over all epochs and attempts."""
        return self._loop.step

    @property
    def batch(self) -> int:
        """How many batches came before the current one in its epoch. `enumerate` would forget them in a resume."""
        return self._loop.position.batch

    @property
    def output_dir(self) -> Path:
        """A local folder whose files are synced to the run's `output/`."""
        folder = Workspace(self._execution.job.run, self._folder).output
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def epochs(self, total: int) -> Iterator[int]:
        """Load the checkpoint, and give the numbers of the epochs that are left, from 0. A rerun may raise `total`."""
        if self._has_epochs:
            raise ConfigError(
                "A run has one loop over run.epochs, around run.batches. Give a second stage its own run."
            )
        if total < 1:
            raise ConfigError(f"run.epochs needs at least 1 epoch, and was given {total}.")
        self._has_epochs = True
        if ranks.from_leader(self._trainer.expect(total, self._folder)):
            self._start()
        return self._loop.epochs(total)

    def batches(self, loader: Iterable[T]) -> Iterator[T]:
        """The loader's batches that are left in this epoch. Without `epochs`, the run is this one epoch."""
        if not self._has_epochs:
            self._loop.is_one_pass = True
            self._only_epoch = self.epochs(1)
            if next(self._only_epoch, None) is None:
                return iter(())
        # Around the loader, a progress bar would hide its indices.
        bar: Any = loader if type(loader).__module__.startswith("tqdm.") else None
        loader = loader if bar is None else bar.iterable
        if not self._has_started:  # a new run, whose identity has waited for the loader
            self._trainer.meet(loader)
            self._start()
            if self._loop.start:
                raise ConfigError(f"{self._folder.url} had checkpoints but no identity. Run the same command again.")
        batches = self._loop.batches(loader)
        if not self._loop.has_begun:
            batches = self._trainer.look_over(loader, sys._getframe(1), batches)
        return batches if bar is None else _shown_on(bar, batches, self.batch)

    def log(self, metrics: Mapping[str, Any]) -> None:
        """Record numbers, or tensors that hold one, for the current step. After the batches, that is the last one."""
        self._loop.log(metrics)

    def _start(self) -> None:
        """Begin the attempt. It ends with the block of `durable`."""
        self._has_started = True
        stack = self._stack
        step_done = None
        if self._trainer.leads:
            planned = stack.enter_context(plan(self._execution.job))
            stack.callback(lambda: setattr(self._execution, "result", planned.run.summary()))
            step_done = stack.enter_context(attempt(planned, restore_if_finished=True))
        trains = stack.enter_context(self._loop.taking_part(step_done))
        if not trains:
            self._trainer.warn_if_loader_is_unknown()


def _shown_on(bar: Any, batches: Iterator[T], done: int) -> Iterator[T]:
    with bar:
        bar.update(done)
        for batch in batches:
            yield batch
            bar.update()
