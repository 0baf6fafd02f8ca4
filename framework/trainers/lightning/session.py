"""The session of a Lightning fit, which drives Lightning's own loops batch by batch.

One batch is one step. The validation and the epoch's end that follow a batch belong to its step, so a checkpoint never
lies within them.
"""

import logging
from collections.abc import Mapping
from contextlib import closing
from copy import deepcopy
from pathlib import Path
from typing import Any

from framework.contracts import Content, Run
from framework.core import signals
from framework.core.errors import Abandoned, ConfigError
from framework.trainers.lightning import cuts, identity, loaders
from framework.trainers.lightning.internals import is_a
from framework.trainers.lightning.logged import StepMetrics
from framework.trainers.lightning.parts import Parts
from framework.trainers.torch import exports
from framework.trainers.torch.feed import Feed
from framework.trainers.torch.overrides import overridden
from framework.trainers.torch.position import Batch, Position
from framework.trainers.torch.seeds import Purpose, reseed, reseed_for_epoch, reseed_for_step
from framework.trainers.torch.session import Session

log = logging.getLogger(__name__)

DEFAULT_MONITOR = "valid/loss"
NO_STATE_YET = (AssertionError, AttributeError, LookupError, TypeError)
"""How a hook fails that is asked for its state sooner than Lightning would have asked."""

_BEFORE_TRAINING, _AFTER_TRAINING = 2, 3  # the seeds of these hooks, apart from those of an epoch and its loaders


class Fit(Session):
    """Takes the place of Lightning's `fit_loop.run`. Lightning must have made the optimisers and the loaders."""

    record: Run
    """The run, once it is planned."""

    def __init__(self, trainer: Any, seed: int) -> None:
        super().__init__()
        self.parts = Parts(trainer)
        self.marks = self.parts.entries.marks() | identity.marks(trainer) | {"the seed": seed}
        self._trainer = trainer
        self._fit = trainer.fit_loop
        self._epoch = trainer.fit_loop.epoch_loop
        self._seed = seed
        self._step = 0
        self._position = Position()
        self._uncut: dict[str, Any] | None = None
        """The state before the end of an epoch that `max_steps` has cut short."""
        self._trains = self._has_checked_monitor = False
        self._final: Mapping[str, Content | Path] | None = None

    def state(self) -> dict[str, Any]:
        state = self.parts.state() | {
            "step": self._step,
            "position": self._position.state_dict(),
            "seed": self._seed,
            "loaders": loaders.epochs_made(self._trainer),
        }
        return state | {"uncut": cuts.sharing(self._uncut, state)} if self._uncut else state

    def load(self, start: dict[str, Any]) -> None:
        self.parts.load(start)
        self._step = start["step"]
        self._position = Position.of(start["position"])

    def export(self) -> Mapping[str, Content | Path]:
        return self._final or exports.weight_files(self.parts.weights())

    def begin(self) -> None:
        try:
            super().begin()
        except NO_STATE_YET as error:
            raise ConfigError(
                f"A state_dict or on_save_checkpoint fails before the first batch: {error!r}. "
                "Make it work from on_train_start on, since a checkpoint may be taken at any step."
            ) from error

    def load_start(self) -> None:
        """Do nothing, since `run` loads the checkpoint between Lightning's hooks."""

    def open(self, trains: bool) -> None:
        """Begin the attempt, just before `on_fit_start`. Unless it `trains`, `run` only brings the model to its end."""
        self._trains = trains
        if self.start:
            if trains:
                self.start = self.start.get("uncut", self.start)
            self._seed = self.start["seed"]
            self._check_epochs(Position.of(self.start["position"]))
            self.parts.load_early(self.start)
        reseed(self._seed, 0, 0, _BEFORE_TRAINING, Purpose.EPOCH)

    def run(self) -> None:
        self._fit.reset()
        self._fit.on_run_start()
        with closing(self.parts), closing(Feed(self._seed)) as feed:
            self.parts.begin()
            if self.start:
                self._resume()
            goes_on = self._trains
            if goes_on:
                self.begin()
            while goes_on and (self._position.batch or not self._fit.done):
                goes_on = self._run_epoch(feed)
        if self._trains:
            self._leave_training()
        self._end()

    def _check_epochs(self, position: Position) -> None:
        epochs = self.record.plan.total_epochs
        if epochs and position.batch and position.epoch >= epochs:
            raise ConfigError(f"The run has begun {position.epoch + 1} epochs. Raise max_epochs again.")

    def _resume(self) -> None:
        """Load the checkpoint. The hooks that started its epoch run again, for what they set up outside of it."""
        trainer = self._trainer
        start, self.start = self.start, {}
        position = Position.of(start["position"])
        if self._trains:
            loaders.make_again(trainer, self._seed, start["loaders"])
        averaging = [each for each in trainer.callbacks if is_a(each, "StochasticWeightAveraging")]
        if position.batch and self._trains:
            self.parts.load_for_epoch_start(start)
            self._start_epoch()
        elif averaging:  # it rebuilds itself in this hook, and changes the learning rate as it does
            self.parts.load_for_epoch_start(start)
            with loaders.in_epoch(trainer, position.epoch if position.batch else position.epoch - 1):
                averaging[0].on_train_epoch_start(trainer, trainer.lightning_module)
        self.load(start)

    def _start_epoch(self) -> None:
        self.parts.count_groups()
        loaders.set_up_training(self._trainer, self._seed)
        reseed_for_epoch(self._seed, 0, self._trainer.current_epoch)
        self._fit.on_advance_start()
        self._epoch.reset()

    def _run_epoch(self, feed: Feed) -> bool:
        """Train on what is left of an epoch, and return whether to go on."""
        if not self._position.batch:
            self._hold_if_validation_follows(is_last=self._trainer.num_training_batches == 1)
            self._start_epoch()
        limit = self._fit._data_fetcher.length
        for batch in feed.batches(self._trainer.train_dataloader, self._position):
            batch = batch._replace(is_last=batch.is_last or batch.after.batch == limit)
            if self._position.batch:
                self._hold_if_validation_follows(batch.is_last)
            goes_on = self._run_step(batch)
            if not (goes_on and self._position.batch):
                return goes_on
        raise ConfigError(
            f"The training loader has no batch {self._position.batch + 1} in epoch {self._position.epoch}. "
            "It must give its batches again each time it is iterated over, which a generator does not."
        )

    def _hold_if_validation_follows(self, is_last: bool) -> None:
        """Ask Lightning whether it would validate after one more batch."""
        ahead = deepcopy(self._epoch.batch_progress)
        if not self._position.batch:
            ahead.reset_on_run()
        ahead.increment_ready()
        ahead.is_last_batch = is_last
        with overridden(self._epoch, batch_progress=ahead):
            follows = self._epoch._should_check_val_fx(None)
        if follows:
            self.hold()

    def _run_step(self, batch: Batch) -> bool:
        """Train on a batch, do all that follows from it, and report it. Returns whether to go on."""
        metrics = StepMetrics(self._trainer)
        fetcher = loaders.OneBatch(batch.data, batch.is_last)
        is_last = batch.is_last
        reseed_for_step(self._seed, 0, self._step)
        try:
            with metrics.of_batch():
                self._epoch.advance(fetcher)
        except StopIteration:  # `on_train_batch_start` has returned -1
            is_last = True
        else:
            self._end_batch(fetcher, metrics)
        self._step += 1
        self._position = batch.after

        ends_epoch = is_last or self._epoch.done
        is_cut = ends_epoch and not is_last and self._is_at_planned_max_steps()
        if is_cut:  # a longer run would not end its epoch here
            self._uncut = cuts.copy_of(self.state())
        if ends_epoch:
            with metrics.of_epoch():
                self._fit.on_advance_end()
            self._position = batch.after.next_epoch()
        self.parts.check_optimizers()
        self._check_monitor(metrics)
        return self.report(dict(sorted(metrics.values.items())), ends_epoch=ends_epoch and not is_cut)

    def _end_batch(self, fetcher: loaders.OneBatch, metrics: StepMetrics) -> None:
        """Let Lightning validate, if that is due."""
        validate = self._epoch.val_loop.run

        def run() -> Any:
            self.begin_validation()
            with loaders.seeded_for_validation(self._trainer, self._seed, self._step), metrics.of_validation():
                return validate()

        with overridden(self._epoch.val_loop, run=run):
            self._epoch.on_advance_end(fetcher)

    def _is_at_planned_max_steps(self) -> bool:
        plan = self.record.plan
        return plan.length_key == "max_steps" and self._step == plan.total_steps and not self._trainer.should_stop

    def _check_monitor(self, metrics: StepMetrics) -> None:
        """Say so at the end of the first epoch with a validation, if no step has logged the monitored metric."""
        monitor = self.record.monitor
        if self._has_checked_monitor or not (monitor and metrics.validated) or self._position.batch:
            return
        self._has_checked_monitor = True
        if any(monitor.metric in each for each in (metrics.values, *self.record.history)):
            return
        logged = ", ".join(sorted(metrics.validated))
        problem = f"The run is judged by {monitor.metric}, but its validation logs only {logged}."
        if monitor.metric == DEFAULT_MONITOR:
            raise ConfigError(f"{problem} Set monitor.metric in the settings.")
        log.warning("%s Unless it comes in a later epoch, correct monitor.metric.", problem)

    def _leave_training(self) -> None:
        """Raise Abandoned if a signal has stopped a run that is not over, whose `on_train_end` must not run yet."""
        if self.record.result.stopped_early:
            return
        if self.record.step < self.record.plan.total_steps:
            if stop := signals.received():
                raise Abandoned(stop.signal_number)
            self.hold()  # Lightning has stopped by its own rule, and the last checkpoint is still to be stored
        elif not self._fit.done:
            log.warning(
                "The run has reached its planned length after %d optimiser steps, before Lightning would have ended "
                "it. Something has skipped batches, or has changed the Trainer's limits in training.",
                self._trainer.global_step,
            )

    def _end(self) -> None:
        """Run `on_train_end`, which may change the model, as weight averaging does. No checkpoint holds that."""
        reseed(self._seed, 0, 0, _AFTER_TRAINING, Purpose.EPOCH)
        self._fit.on_run_end()
        self._final = exports.weight_files(self._trainer.lightning_module.state_dict())
