"""A Runner's training batches, in an order that follows from the seed and the epoch alone."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count, islice, repeat
from typing import Any

from torch.utils.data import DataLoader

from framework.trainers.torch.batches import loaded, one_by_one
from framework.trainers.torch.seeds import random_state_kept, reseed

DONE = object()
"""Stands for a batch that an earlier attempt trained on."""


def try_first_sample(dataset: Any) -> None:
    """Have a data set show what it reads and writes, and leave the random generators as they were."""
    with random_state_kept(), suppress(Exception):  # training will report it
        dataset[0]


class Batches:
    """A resumable stand-in for a Runner's DataLoader, which passes for it with the Runner's hooks."""

    def __init__(self, loader: DataLoader[Any], seed: int, rank: int) -> None:
        self._loader = loader
        self._seed = seed
        self._rank = rank
        self._sampler: Any = getattr(loader.batch_sampler, "sampler", loader.sampler)
        self.epoch = self.skipped = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        skipped = self.skipped
        self.skipped = 0
        order = self._order()
        yield from repeat(DONE, skipped)
        # Stored runs have drawn their samples one by one, even from a data set that can give several at once.
        yield from loaded(self._loader, order, (self._seed, self._rank, self.epoch), skipped, one_by_one)

    def endless(self, done: int) -> Iterator[Any]:
        """Batches for a loop that counts iterations, epoch after epoch. The first `done` of them are `DONE`."""
        first, self.skipped = divmod(done, len(self))
        yield from repeat(DONE, done - self.skipped)
        for self.epoch in count(first):
            yield from self

    def _order(self) -> Sequence[Sequence[int]]:
        """The sample indices of each batch in the current epoch."""
        sampler = self._sampler
        reseed(self._seed, self.epoch)
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(self.epoch)
        if is_infinite := hasattr(sampler, "_indices_of_rank"):  # MMEngine's InfiniteSampler knows no epochs
            sampler.seed = self._seed + self.epoch
            sampler.indices = sampler._indices_of_rank()
        return list(islice(self._loader.batch_sampler or (), len(self) if is_infinite else None))
