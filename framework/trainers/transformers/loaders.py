"""A Trainer's training batches, taken from the loader that it would use itself."""

from collections.abc import Iterator
from typing import Any

import torch
from accelerate.data_loader import DataLoaderDispatcher
from accelerate.utils import send_to_device
from transformers import Trainer

from framework.core.errors import ConfigError
from framework.trainers.torch import identity, ranks
from framework.trainers.torch.feed import Feed, length_of
from framework.trainers.torch.position import Position
from framework.trainers.torch.seeds import random_state_kept


class TrainingData:
    """Feeds the Trainer from a position, and knows how far it has read."""

    def __init__(self, trainer: Trainer) -> None:
        args = trainer.args
        with random_state_kept():
            torch.manual_seed(args.seed)  # Accelerate's sampler takes the seed that it finds
            self.loader = trainer.get_train_dataloader()
        self.source = _without_accelerate(self.loader)
        self.rows = length_of(trainer.train_dataset)
        self._length = length_of(self.loader)
        if self._length == 0:
            raise ConfigError("The training data gives no batch. Add rows, or lower the batch size.")
        self.total_steps: int = trainer.set_initial_training_values(args, self.loader)[-1]
        self.has_one_step_an_epoch = self._length is not None and self._length <= args.gradient_accumulation_steps
        self.after = Position()
        """The position after the last batch that was given out."""
        self.is_exhausted = False
        """Whether that batch was the last of its epoch."""
        self._shape = identity.of_loader(self.source)
        self._device = args.device
        self._feed = Feed(args.seed)

    def identity(self) -> dict[str, Any]:
        return self._shape

    def batches(self, start: Position) -> Iterator[Any]:
        """The batches that are left of an epoch."""
        self.is_exhausted = False
        return self._batches(start)

    def close(self) -> None:
        self._feed.close()

    def _batches(self, start: Position) -> Iterator[Any]:
        for batch in self._feed.batches(self.source, start):
            self.after = batch.after
            # The Trainer believes a stream's length, even if there is more.
            self.is_exhausted = batch.is_last or batch.after.batch == self._length
            yield send_to_device(batch.data, self._device)


class _Dispatched:
    """A stream that rank 0 reads and deals out to all. No other rank knows its position, so it is replayed."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        yield from self._loader


def _without_accelerate(loader: Any) -> Any:
    """The plain loader inside Accelerate's, which already has this rank's share of the data."""
    if issubclass(type(loader), DataLoaderDispatcher) and ranks.count() > 1:
        return _Dispatched(loader)
    return getattr(loader, "base_dataloader", loader)
