"""Training batches whose order and randomness follow from their position alone.

So a resume jumps to its position at no cost, and the number of loader processes does not change the model.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count, islice, repeat
from typing import Any

from torch.utils.data import DataLoader, Dataset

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
        loader = self._loader
        order = self._order()
        yield from repeat(DONE, skipped)
        yield from DataLoader(
            _Fetcher(loader, order, (self._seed, self._rank, self.epoch)),
            batch_size=None,
            sampler=range(skipped, len(order)),
            collate_fn=_unchanged,
            num_workers=loader.num_workers,
            pin_memory=loader.pin_memory,
            timeout=loader.timeout,
            worker_init_fn=loader.worker_init_fn,
            multiprocessing_context=loader.multiprocessing_context,
            prefetch_factor=loader.prefetch_factor,
        )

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


class _Fetcher(Dataset[Any]):
    """A data set whose items are whole batches, each loaded under a seed of its own."""

    def __init__(self, loader: DataLoader[Any], order: Sequence[Sequence[int]], position: Sequence[int]) -> None:
        self._dataset = loader.dataset
        self._collate = loader.collate_fn
        self._order = order
        self._position = position

    def __getitem__(self, number: int) -> Any:
        reseed(*self._position, number, 1)
        return self._collate([self._dataset[index] for index in self._order[number]])


def _unchanged(batch: Any) -> Any:
    return batch
