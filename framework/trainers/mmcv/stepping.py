"""Reports the steps of MMEngine's own training loop.

MMEngine validates and moves its schedulers after an iteration's hooks. So a step is reported just before the next
one begins, when all that belongs to it is done.
"""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.runner import IterBasedTrainLoop, Runner

from framework.contracts import StepDone
from framework.trainers.mmcv.batches import DONE, Batches
from framework.trainers.mmcv.outputs import LossWatch
from framework.trainers.torch import ranks
from framework.trainers.torch.seeds import reseed, reseed_for_step


def named(prefix: str, values: Mapping[str, Any] | None) -> dict[str, float]:
    """The single numbers among a loop's outputs."""
    return {
        f"{prefix}/{name}": float(value.detach() if isinstance(value, torch.Tensor) else value)
        for name, value in (values or {}).items()
        if isinstance(value, Real) or (isinstance(value, torch.Tensor) and value.numel() == 1)
    }


class _Stop(BaseException):
    """Leaves the loop in the middle of an epoch, for which MMEngine has no means."""


class _Beginning(Hook):  # type: ignore[misc]
    """A hook that calls a function after every other hook's `before_train`."""

    def __init__(self, begin: Callable[[], None]) -> None:
        self._begin = begin

    def before_train(self, runner: Runner) -> None:
        self._begin()


class Stepping(Hook):  # type: ignore[misc]
    """A hook that seeds each iteration, skips those that an earlier attempt did, and reports each one to `step_done`.

    `begin` is called after the other hooks' `before_train`, and says whether one had already asked for the end.
    """

    def __init__(self, runner: Runner, seed: int, step_done: StepDone, begin: Callable[[], bool]) -> None:
        self._begin = begin
        self._is_last_epoch = False
        self._runner = runner
        self._loop = runner.train_loop
        self._seed = seed
        self._step_done = step_done
        self._unreported: dict[str, float] | None = None
        self._counts_epochs = not isinstance(self._loop, IterBasedTrainLoop)
        self.batch = 0
        """How many batches of the current epoch are done."""
        self.has_binary_loss = False
        """Seen in the run's first iteration. Watching a resume's first could change PyTorch's choice of kernels."""

    def run(self, run_loop: Callable[[], object]) -> None:
        """Run MMEngine's loop with our batches, epochs and iterations in place of its own."""
        loop = self._loop
        loop.dataloader = self._batches = Batches(loop.dataloader, self._seed, self._runner.rank)
        self._run_iter = loop.run_iter
        loop.run_iter = self._iteration
        if self._counts_epochs:
            self._run_epoch = loop.run_epoch
            loop.run_epoch = self._epoch
        else:
            loop.dataloader_iterator = self._batches.endless(loop.iter)
        self._runner.register_hook(self, "VERY_LOW")
        self._runner.register_hook(_Beginning(self._restore_stop), "LOWEST")
        try:
            run_loop()
        except _Stop:
            self._runner.call_hook("after_train")
        else:
            self._report(ends_epoch=self._counts_epochs or loop.iter % len(self._batches) == 0)

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        self._unreported = named("train", outputs)
        self.batch = batch_idx + 1

    def after_train_epoch(self, runner: Runner) -> None:
        self.batch = 0

    def before_val(self, runner: Runner) -> None:
        ranks.share_buffers(runner.model)

    def after_val_epoch(self, runner: Runner, metrics: Mapping[str, Any] | None = None) -> None:
        if self._unreported is not None:
            self._unreported |= named("valid", metrics)

    def _restore_stop(self) -> None:
        """End training as an unbroken run would, if a hook had asked for the end before the checkpoint."""
        if not self._begin():
            return
        if self._counts_epochs and self.batch:  # MMEngine finishes the epoch in which a hook asks for the end
            self._is_last_epoch = True
        else:
            self._loop.stop_training = True

    def _epoch(self) -> None:
        if self._is_last_epoch:
            self._loop.stop_training = True
        if not self._report(ends_epoch=True):
            raise _Stop
        self._batches.epoch = self._loop.epoch
        self._batches.skipped = self.batch
        reseed(self._seed, self._loop.epoch)
        self._run_epoch()

    def _iteration(self, *arguments: Any) -> None:
        if arguments[-1] is DONE:
            return
        if not self._report(ends_epoch=not self._counts_epochs and self._loop.iter % len(self._batches) == 0):
            raise _Stop
        reseed_for_step(self._seed, self._runner.rank, self._loop.iter)
        if self._loop.iter == 0:
            with LossWatch() as watch:
                self._run_iter(*arguments)
            self.has_binary_loss = watch.is_binary
        else:
            self._run_iter(*arguments)

    def _report(self, ends_epoch: bool) -> bool:
        """Report the last iteration, unless that is done. Returns, on every rank, whether to go on."""
        metrics = self._unreported
        self._unreported = None
        if metrics is None:
            return True
        ranks.pass_on_signals()
        goes_on = False
        try:
            goes_on = self._step_done(metrics, ends_epoch=ends_epoch)
        finally:
            goes_on = ranks.from_leader(goes_on)
        return goes_on
