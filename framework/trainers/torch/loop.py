"""The session of a plain training loop, which takes its epochs and batches from here.

A step is reported just before the next one begins. So all that the loop does until then belongs to it, and the code at
the end of an epoch belongs to that epoch's last step.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from copy import deepcopy
from numbers import Real
from pathlib import Path
from typing import Any

import torch

from framework.contracts import Content, Snapshot, StepDone
from framework.core import signals
from framework.core.errors import Abandoned, ConfigError
from framework.trainers.torch import exports, gradients, identity, ranks
from framework.trainers.torch.entries import Entries
from framework.trainers.torch.feed import Feed
from framework.trainers.torch.fields import Fields
from framework.trainers.torch.overrides import overridden
from framework.trainers.torch.owners import LAYER_FIELDS, Owners
from framework.trainers.torch.position import Position
from framework.trainers.torch.seeds import reseed_for_epoch, reseed_for_step
from framework.trainers.torch.session import Session

log = logging.getLogger(__name__)


class Loop(Session):
    """Counts a loop's steps, seeds each from its number, and skips those that a checkpoint covers.

    A subclass gives `run` the loop itself, written with `epochs`, `batches` and `log`.
    """

    def __init__(self, objects: Mapping[str, Any], seed: int) -> None:
        super().__init__()
        self.entries = Entries(objects)
        self.step = 0
        """The steps that are done, over all attempts. The one under way does not count."""
        self.position = Position()
        self.has_begun = False
        """Whether this attempt has met its first loader."""
        self.is_one_pass = False
        """Whether the program has no loop over epochs, so that the code after its batches comes after its loop."""
        self._seed = seed
        self._feed: Feed | None = None
        self._gradients = gradients.Gradients([])
        self._loader: dict[str, Any] | None = None
        """The shape of the latest loader."""
        self._metrics: dict[str, float] = {}
        self._after_step: Position | None = None
        """Where the loop will stand once the step under way is reported. None between steps."""
        self._has_batches = self._is_stopped = self._was_left = self._has_ended_pass = False
        self._final: Mapping[str, Content | Path] | None = None
        self._at_end: Snapshot | None = None
        """The last step's snapshot, if the loop has ended before that step could be reported."""
        self._fields = Fields(self._owners, lambda: self.entries.modules[exports.MODEL], "entries of the state")
        self.check_storable()
        self.marks = self.entries.marks() | {"the seed": seed}

    def run(self) -> None:
        raise NotImplementedError

    def epochs(self, total: int) -> Iterator[int]:
        """The numbers of the epochs that are not done, from 0."""
        if self.start:
            self._resume(total)
        while self.position.epoch < total and not (self._is_stopped or self._was_left):
            epoch = self.position.epoch
            if self.has_begun and self._loader and self._loader.get("loader.batches") == 1:
                self.hold()
            self._has_batches = False
            reseed_for_epoch(self._seed, ranks.rank(), epoch)
            try:
                yield epoch
            except GeneratorExit:
                self._note_leaving()
                raise
            if self._is_stopped:
                return
            if self._after_step is None:
                raise ConfigError(f"Epoch {epoch} had no batch. Give each epoch a loop over run.batches(loader).")
            self._end_step(ends_epoch=True)
        self._end()

    def batches(self, loader: Any) -> Iterator[Any]:
        """The batches that are not done of the current epoch."""
        if self._has_batches:
            raise ConfigError("run.batches is for one loader an epoch. Iterate over a validation loader directly.")
        self._has_batches = True
        self._take_up(loader)
        assert self._feed
        for batch in self._feed.batches(loader, self.position):
            if self._after_step and not self._end_step():
                return
            if batch.is_last and self.position.batch:  # otherwise the epoch's first lines have changed the state
                self.hold()
            self._after_step = batch.after
            reseed_for_step(self._seed, ranks.rank(), self.step)
            try:
                yield batch.data
            except GeneratorExit:
                if self.is_one_pass:
                    self._note_leaving()
                raise
            if batch.is_last:
                if self.is_one_pass:
                    self._has_ended_pass = True
                    self._keep_end(was_left=False)
                self.begin_validation()
        if self._after_step is None:
            raise ConfigError(
                f"The loader gave no batch in epoch {self.position.epoch}. Check that it has data, "
                "and that an earlier epoch has not used it up."
            )

    def log(self, metrics: Mapping[str, Any]) -> None:
        """Add metrics to the step under way. A value is a number, or a tensor that holds one."""
        for name, value in metrics.items():
            number = value.item() if hasattr(value, "item") and _count(value) == 1 else value
            if not isinstance(name, str) or not isinstance(number, Real):
                raise ConfigError(f"run.log takes names with single numbers, and {name!r} is not one. Take its mean.")
            self._metrics[name] = float(number)

    @contextmanager
    def taking_part(self, step_done: StepDone | None) -> Iterator[bool]:
        self._gradients = gradients.Gradients(self.entries.optimizers.values())
        with super().taking_part(step_done) as trains, closing(self._gradients):
            self._is_stopped = not trains
            try:
                yield trains
                if self._after_step:
                    self._end_last_step()
            finally:
                self._after_step = None  # a loop that is dropped only now has nothing to keep
                if self._feed:
                    self._feed.close()

    def state(self) -> dict[str, Any]:
        return self.entries.state() | {"step": self.step, "was_left": self._was_left}

    def rank_state(self) -> dict[str, Any]:
        return self.entries.rank_state() | {
            "gradients": self._gradients.needed(self.entries.parameters()),
            "fields": self._fields.state(),
            "position": self.position.state_dict(),
            "loader": self._loader,
            "seed": self._seed,
        }

    def load(self, start: dict[str, Any], *, is_final: bool = True) -> None:
        self.entries.load(start, is_final=is_final)
        parameters = self.entries.parameters()
        gradients.restore(parameters, start["gradients"])
        device = next((each.device for each in parameters.values()), torch.device("cpu"))
        self._fields.load(start["fields"] if is_final else deepcopy(start["fields"]), device)
        self.step = start["step"]
        self.position = Position.of(start["position"])
        self._loader = start["loader"]
        self._seed = start["seed"]
        self._was_left = start["was_left"]

    def hold(self) -> None:
        if self._at_end:
            self._held = self._at_end
        else:
            super().hold()

    def export(self) -> Mapping[str, Content | Path]:
        return self._final or self.model_files()

    def model_files(self) -> Mapping[str, Content | Path]:
        """The export of the model as it is now."""
        return exports.weight_files(self.entries.modules[exports.MODEL].state_dict())

    def warn_of_unstored_metrics(self) -> None:
        if self._metrics and self._step_done:
            log.warning(
                "%s came after the last epoch, and belongs to no step, so it is not stored. Log it inside the loop.",
                " and ".join(self._metrics),
            )

    def _end(self) -> None:
        """Fix the export now. What the program does to the model after its loop is in no checkpoint."""
        if ranks.is_leader() and self._step_done and not self._final:
            self._final = self.model_files()
        self.leave_on_signal()

    def _note_leaving(self) -> None:
        """Keep the state as it is when the program leaves its loop.

        An error leaves the same way, and then nothing of this is stored. Other ranks might not follow it here.
        """
        if self._after_step and not self._at_end and ranks.count() == 1 and not signals.received():
            self._keep_end(was_left=True)

    def _keep_end(self, was_left: bool) -> None:
        """Take the last step's snapshot and export now, since the code after the loop may change the state."""
        assert self._after_step
        with overridden(self, step=self.step + 1, position=self._after_step.next_epoch(), _was_left=was_left):
            self._at_end = self._take(at_once=True)
        if ranks.is_leader():
            self._final = self.model_files()

    def _end_last_step(self) -> None:
        """Report the step under way when the block ends. A loop that was left is not taken up by a resume."""
        if not self._has_ended_pass:
            self._was_left = True
            # From here, a `break` and a caught error look the same.
            log.warning(
                "The program has left its loop, which ends the run for good at step %d. %s"
                "If an error was the cause, let it leave the block of durable, and the run can resume. "
                "hooks.early_stopping.patience stops a run without this warning.",
                self.step + 1,
                "" if self._at_end else "What the rest of the block has done to the model is stored too. ",
            )
        self._end_step(ends_epoch=True)

    def _owners(self) -> Owners:
        """The networks, whose plain attributes no `state_dict` holds. A torchmetrics object keeps its sums there."""
        modules = self.entries.modules
        layers = [layer for module in modules.values() for layer in module.modules()]
        owners = Owners([*layers, *self.entries.optimizers.values()], lambda value: False, LAYER_FIELDS)
        for name, module in modules.items():
            owners.add_network(name, module)
        return owners

    def _resume(self, total: int) -> None:
        """Load the checkpoint before the loop's own code sees the state."""
        self._metrics = {}
        position = Position.of(self.start["position"])
        if (position.epoch, position.batch) > (total, 0):
            begun = position.epoch + bool(position.batch)
            raise ConfigError(f"The run has begun {begun} epochs, and {total} are now asked for. Raise that again.")
        if position.batch and not self._is_stopped:
            # The code at the start of this epoch runs a second time. `_take_up` loads again, to undo what it does.
            self.load(self.start, is_final=False)
        else:
            self.load_start()

    def _take_up(self, loader: Any) -> None:
        """Begin an epoch's batches."""
        shape = identity.of_loader(loader)
        if not self.has_begun:
            self.has_begun = True
            if self.start:
                self._metrics = {}
            self.begin()
            self._feed = Feed(self._seed)
            self._compare_loader(shape)
        self._loader = shape

    def _compare_loader(self, shape: Mapping[str, Any]) -> None:
        stored = self._loader or shape
        changes = ", ".join(
            f"{key} was {stored.get(key)}, now {shape.get(key)}"
            for key in sorted(stored.keys() | shape.keys())
            if stored.get(key) != shape.get(key)
        )
        if changes and self.position.batch:
            raise ConfigError(f"The run stopped within an epoch of another loader: {changes}. Put it back to resume.")
        if changes:
            log.warning("The last epoch had another loader: %s. If that is a new setting, rename the run.", changes)

    def _end_step(self, ends_epoch: bool = False) -> bool:
        """Report the step under way, and return whether to go on."""
        assert self._after_step
        self.position = self._after_step.next_epoch() if ends_epoch else self._after_step
        self._after_step = None
        self.step += 1
        metrics, self._metrics = self._metrics, {}
        is_last = self._was_left or self._has_ended_pass
        self._is_stopped = not self.report(metrics, ends_epoch=ends_epoch, is_last=is_last)
        if self._is_stopped and (stop := signals.received()):
            raise Abandoned(stop.signal_number)  # the rest of the loop's code must not run
        if self._is_stopped:
            self._end()
        return not self._is_stopped


def _count(array: Any) -> int:
    return int(array.numel() if hasattr(array, "numel") else array.size)
