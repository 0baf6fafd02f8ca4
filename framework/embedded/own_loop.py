"""The trainer for a program's own PyTorch loop, which shows its loader only once an epoch has begun."""

import gc
import logging
import weakref
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader

from framework.contracts import Plan, Setup
from framework.core.errors import ConfigError
from framework.embedded import oversights
from framework.runs import layout
from framework.runs.identity import decode
from framework.storage import Store
from framework.trainers.torch import exports, identity, ranks
from framework.trainers.torch.loop import Loop
from framework.trainers.torch.seeds import chosen_seed
from framework.trainers.torch.snapshots import expected_bytes
from framework.trainers.torch.trainer import ProgramTrainer

T = TypeVar("T")
log = logging.getLogger(__name__)

_LOADER = "loader."
_IS_READY = "loader.made_before_the_loop"


class OwnLoop(ProgramTrainer):
    """Plans a run for a loop that the program drives.

    A new run is planned when its first loader appears. A stored run must be planned before that, to know its epoch,
    and a finished one never shows its loader. So the stored shape is looked for among the loaders that exist by then.
    """

    def __init__(self, objects: Mapping[str, Any], added: Mapping[str, Any]) -> None:
        if not isinstance(objects.get(exports.MODEL), torch.nn.Module):
            raise ConfigError("The state needs the network to export, as a torch.nn.Module under the name 'model'.")
        ranks.check_joined()
        ranks.warn_of_changing_sums(objects.values())
        self.session = self.loop = Loop(objects, chosen_seed(otherwise=ranks.rank()))
        self.leads = ranks.is_leader()
        # Now, before the loop's own code can change anything.
        self._identity = self.loop.entries.identity() | identity.added_by_program(added) | {"processes": ranks.count()}
        self._objects = objects
        self._loader: dict[str, Any] = {}
        self._ready: weakref.WeakSet[DataLoader[Any]] = weakref.WeakSet()
        self._older_iterators: set[int] = set()
        self._knows_loader = False
        self._epochs = 0

    def expect(self, epochs: int, run: Store) -> bool:
        """Take note of the run's length. Returns whether the run is stored, and can be planned without its loader."""
        self._epochs = epochs
        if not self.leads:
            return False
        gc.collect()  # or the loader of an earlier call in this process would pass for the program's
        alive = gc.get_objects()
        self._ready.update(each for each in alive if issubclass(type(each), DataLoader))
        oversights.warn_of_missing_state(self._objects, set(self.loop.entries.parameters().values()), alive)
        if epochs > 1:
            self._older_iterators = oversights.iterators_among(alive)
        stored = run.get(layout.IDENTITY)
        if stored is None:
            return False
        self._loader = {key: value for key, value in decode(run, stored).items() if key.startswith(_LOADER)}
        if self._loader.get(_IS_READY):
            shapes = [self._shape(each) for each in self._ready if hasattr(each, "batch_sampler")]
            alike = [shape for shape in shapes if not any(self._distance(shape)[:2])]
            self._knows_loader = bool(alike) and all(shape == self._loader for shape in alike)
            self._loader = min(shapes, key=self._distance, default=self._loader)
        return True

    def meet(self, loader: Any) -> None:
        """Take note of a new run's first loader."""
        self._loader = self._shape(loader)

    def look_over(self, loader: Any, caller: FrameType, batches: Iterator[T]) -> Iterator[T]:
        """Warn of what a resume would not repeat in an attempt's first loop over batches, and give those batches."""
        oversights.warn_of_counting(caller)
        oversights.warn_of_lasting_iterator(loader, self._older_iterators)
        return oversights.watched_for_draws(batches, caller, self._objects)

    def warn_if_loader_is_unknown(self) -> None:
        if self.leads and not self._knows_loader:
            log.warning(
                "The run is finished, so its loop does not show its loader, and that could not be compared. "
                "If you have changed the loader, choose another run name."
            )

    def prepare(self, setup: Setup) -> Plan:
        model = self.loop.entries.modules[exports.MODEL]
        return Plan(
            name=type(model).__name__,
            total_steps=self._epochs * (self._loader.get("loader.batches") or 1),
            total_epochs=self._epochs,
            identity=self._identity | self._loader,
            metrics=[],
            length_key="run.epochs",
            environment=identity.environment(model),
            snapshot_bytes=expected_bytes(model),
            facts={"library": "pytorch", "training_rows": self._loader.get("loader.samples"), "settings": {}},
        )

    def _shape(self, loader: Any) -> dict[str, Any]:
        is_ready = any(loader is each for each in self._ready)
        return identity.of_loader(loader) | {_IS_READY: is_ready}

    def _distance(self, shape: Mapping[str, Any]) -> tuple[bool, bool, int]:
        """How unlike the stored loader another is. Its data and its sampler tell it from a validation loader."""
        different = [key for key in shape.keys() | self._loader.keys() if shape.get(key) != self._loader.get(key)]
        return "loader.samples" in different, "loader.sampler" in different, len(different)
