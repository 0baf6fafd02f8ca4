"""The base of each library's adapter: reports steps, takes snapshots, and keeps the ranks in step.

Only rank 0 talks to the run. After each step the other ranks wait for its orders: send your state, go on, or stop.
"""

import logging
import signal
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from framework.contracts import Content, ModelFiles, Snapshot, StepDone
from framework.core import signals
from framework.core.errors import Abandoned, ConfigError, FrameworkError, Interrupted, exit_code
from framework.trainers.torch import digests, ranks, state, workers
from framework.trainers.torch.seeds import random_state_kept
from framework.trainers.torch.snapshots import Snapshots

log = logging.getLogger(__name__)

STARTING_WEIGHTS = "the starting weights"
"""The key of their hash among a session's `marks`."""

_MOST_NAMED = 10


@dataclass(frozen=True)
class _Order:
    """What rank 0 tells the others."""

    goes_on: bool = False
    wants_state: bool = False
    stored: Mapping[str, Any] | None = None
    """In the first order, the checkpoint to start from."""
    signal: int | None = None
    failure: tuple[str, int] | None = None
    """The message and the exit code of the error that rank 0 has met."""

    @classmethod
    def after(cls, error: BaseException | None) -> "_Order":
        return cls(failure=(str(error) or type(error).__name__, exit_code(error))) if error else cls()


class Session(ABC):
    """One process's part in one attempt at a PyTorch training.

    An adapter says what the state is, and runs its library's loop. In that loop it calls, on every rank:

    1. `begin`, once the model and the optimiser exist, which loads the checkpoint.
    2. `report` after each step and all that belongs to it, such as validation. False means stop.
    3. `hold` before a step that validation will follow, and `begin_validation` once that step's batch is done.
    """

    def __init__(self) -> None:
        self.start: dict[str, Any] = {}
        """This rank's `state` and `rank_state` in the checkpoint, until `begin` has loaded them. Empty in a new run."""
        self.marks: dict[str, Any] = {}
        """JSON values that may or may not shape the model. If they differ from the stored run's, that is a warning."""
        self.companions = ModelFiles()
        """Files that never change and go into each snapshot, for `Trainer.export_snapshot`."""
        self._stored: Mapping[str, Any] | None = None
        self._step_done: StepDone | None = None
        self._snapshots = Snapshots()
        self._held: Snapshot | None = None
        self._has_validated = self._is_precious = False
        self._validation: ExitStack | None = None
        self._followers_wait = ranks.is_leader()

    # What an adapter provides.

    @abstractmethod
    def run(self) -> None:
        """Run the library's loop from `start`, until it ends or `report` says to stop."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """The state that is the same on all ranks, with its live tensors."""

    def rank_state(self) -> dict[str, Any]:
        """The state that may differ between ranks. Only the entries that do are stored for each."""
        return {}

    @abstractmethod
    def load(self, start: dict[str, Any]) -> None:
        """Put the entries of `state` and `rank_state` back. For a finished run it is called without `run`."""

    @abstractmethod
    def export(self) -> Mapping[str, Content | Path]:
        """The model's files as it is now. Only rank 0 calls it."""

    def keep_best(self) -> None:  # noqa: B027
        """If the plan `rewinds`: keep the model as it is now, and export that one from here on."""

    # What an adapter calls.

    def check_storable(self) -> None:
        """Raise ConfigError, while planning, if a checkpoint could not hold the state."""
        try:
            state.Packed(self.state() | self.rank_state())
        except FrameworkError as error:
            raise ConfigError(str(error)) from None

    def begin(self) -> None:
        """Load the checkpoint, if there is one, and note the state that training starts from."""
        self.load_start()
        if ranks.is_leader():
            self._snapshots.begin(self._whole_state([{}] * (ranks.count() - 1)))

    def load_start(self) -> None:
        """Load the checkpoint, unless that is done."""
        start, self.start = self.start, {}
        if start:
            self.load(start)

    def hold(self) -> None:
        """Keep a snapshot of the last reported step in memory, until the next is reported."""
        self._held = self._take(at_once=True)

    def begin_validation(self) -> None:
        """From now until `report`, a signal leaves at once, and the held snapshot is stored. Without one it waits."""
        self._has_validated = True
        if self._held:
            self.leave_on_signal()

    def leave_on_signal(self) -> None:
        """From now on a signal leaves at once. Call it only when the last reported step can still be stored."""
        if not self._validation:
            self._validation = ExitStack()
            self._validation.enter_context(signals.abandonable())

    def report(self, metrics: Mapping[str, float], *, ends_epoch: bool = False, is_last: bool = False) -> bool:
        """Report a step, and return whether to go on. `is_last` says that the library will stop by its own rule."""
        ranks.pass_on_signals()
        was_validated, self._has_validated = self._has_validated, False
        if self._end_validation() and (stop := signals.received()):
            raise Abandoned(stop.signal_number)  # the program may have swallowed the first, along with some rows
        self._held = None
        if is_last:  # the library may change the model on its way out
            self.hold()
        if not ranks.is_leader():
            return self._obey().goes_on

        assert self._step_done
        self._is_precious = ends_epoch or was_validated or any(name.startswith("valid/") for name in metrics)
        try:
            goes_on = self._step_done(metrics, ends_epoch=ends_epoch)
        except BaseException as error:
            ranks.from_leader(_Order.after(error))
            raise
        stop = signals.received()
        ranks.from_leader(_Order(goes_on, signal=stop.signal_number if stop and not goes_on else None))
        return goes_on

    @contextmanager
    def taking_part(self, step_done: StepDone | None) -> Iterator[bool]:
        """The block in which every rank trains, if it is given True. Rank 0 passes its callback if there is work."""
        self._step_done = step_done
        self._followers_wait = False
        with signals.deferred():
            if ranks.is_leader():
                order = ranks.from_leader(_Order(step_done is not None, stored=self._stored))
            else:
                order = self._obey()
                self.start = _of_rank(order.stored, ranks.rank())
            self._stored = None
            order = replace(order, stored=None)
            # Training seeds each step, which must not fix the program's later draws.
            with random_state_kept(), workers.deaths_ignored_after_signal(), self._abandoned_quietly():
                yield order.goes_on
            if not self._step_done and (stop := signals.received()):
                raise stop

    # What the trainer calls.

    def snapshot(self) -> Snapshot:
        if self._held:
            return self._held
        ranks.from_leader(_Order(wants_state=True))
        return self._take(at_once=self._is_precious)

    def restore(self, folder: Path) -> None:
        """Read a snapshot. It is loaded by `begin` or `load_start`."""
        self._stored = state.read(folder)
        self.start = _of_rank(self._stored, 0)
        then = self._stored["marks"]
        changed = sorted(key for key in then.keys() | self.marks.keys() if then.get(key) != self.marks.get(key))
        if changed:
            log.warning(
                "The run was started with other values for %s. It goes on from its checkpoint, since that may be "
                "chance. If you meant to change them, choose another run name.",
                ", ".join(changed[:_MOST_NAMED]) + (", ..." if len(changed) > _MOST_NAMED else ""),
            )
        self.marks = then

    def release_followers(self, error: BaseException | None = None) -> None:
        """Tell the other ranks that there will be no training, if they are still waiting to hear."""
        if self._followers_wait:
            self._followers_wait = False
            with suppress(RuntimeError):  # they have met the same error, and are gone
                ranks.from_leader(_Order.after(error) if error else _Order(stored=self._stored))

    def _obey(self) -> _Order:
        """On a rank other than 0: do as rank 0 says, until it says whether to go on."""
        while (order := ranks.from_leader(_Order())).wants_state:
            self._take(at_once=False)
        if order.failure:
            error = FrameworkError(f"Rank 0 has failed: {order.failure[0]}")
            error.exit_code = order.failure[1]
            raise error
        if order.signal and not signals.received():
            signal.raise_signal(order.signal)
        return order

    def _take(self, at_once: bool) -> Snapshot:
        """Take a snapshot on rank 0, with what differs on the others. All ranks must call it together."""
        others = []
        if ranks.count() > 1:
            own = self.rank_state()
            hashes = {name: digests.of_state(value) for name, value in own.items()}
            leaders = ranks.from_leader(hashes)
            others = ranks.to_leader({name: own[name] for name in own if hashes[name] != leaders.get(name)})[1:]
        if not ranks.is_leader():
            return Snapshot()
        taken = self._snapshots.take(self._whole_state(others), at_once=at_once)
        return replace(taken, lasting=taken.lasting | self.companions)

    def _whole_state(self, others: list[dict[str, Any]]) -> dict[str, Any]:
        return {"state": self.state() | self.rank_state(), "ranks": others, "marks": self.marks}

    def _end_validation(self) -> bool:
        """Make signals wait again. Returns whether validation was under way."""
        validation, self._validation = self._validation, None
        if validation:
            validation.close()
        return validation is not None

    @contextmanager
    def _abandoned_quietly(self) -> Iterator[None]:
        """End the block without an error if a signal has cut validation short."""
        try:
            yield
        except Abandoned:
            self._end_validation()  # while it is being handled, or it would count as swallowed
        except (Exception, Interrupted) as error:
            # The signal may first show as the death of a loader's worker, or of another rank.
            if isinstance(error, Interrupted) or not (self._validation and signals.received()):
                raise
        finally:
            self._end_validation()


def stored_state(folder: Path) -> dict[str, Any]:
    """Rank 0's state in a snapshot's files."""
    return _of_rank(state.read(folder), 0)


def _of_rank(stored: Mapping[str, Any] | None, rank: int) -> dict[str, Any]:
    if stored is None:
        return {}
    return {**stored["state"], **(stored["ranks"][rank - 1] if rank else {})}
