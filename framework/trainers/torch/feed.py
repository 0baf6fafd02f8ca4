"""A program's loader, made resumable: by index where it has indices, and otherwise as a stream."""

import logging
from collections.abc import Generator, Iterator, Sized
from contextlib import closing, suppress
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from framework.trainers.torch import batches, ranks, samplers, streams, variables
from framework.trainers.torch.position import Batch, Position
from framework.trainers.torch.seeds import is_own_generator

log = logging.getLogger(__name__)

_MOST_LISTED_SAMPLES = 10**8  # a longer epoch stands for an endless one


class Feed:
    """Gives one attempt its batches, epoch by epoch. `close` it at the end, which stops the loader's workers."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._open: Generator[Batch, None, None] | None = None

    def batches(self, loader: Any, start: Position) -> Iterator[Batch]:
        """The batches that are left of an epoch. It changes the global generators, so seed each step afterwards."""
        is_first = self._open is None
        self.close()
        if is_first:
            _warn_of_own_generators(loader)
        if has_indices(loader):
            self._open = self._indexed(loader, start, catches_up=is_first)
        else:
            self._open = self._streamed(loader, start, is_first)
        return self._open

    def close(self) -> None:
        if self._open:
            self._open.close()

    def _indexed(self, loader: DataLoader[Any], start: Position, catches_up: bool) -> Generator[Batch, None, None]:
        if catches_up and _may_remember_epochs(loader):
            for epoch in range(start.epoch):
                self._order(loader, epoch)
        order = self._order(loader, start.epoch)
        _check_resume(start, order[start.batch] if start.batch < len(order) else [])
        position = (self._seed, ranks.rank(), start.epoch)
        loaded = batches.loaded(loader, order, position, start.batch, checks_first=catches_up)
        for done, data in enumerate(loaded, start.batch + 1):
            is_last = done == len(order)
            yield Batch(data, is_last, Position(start.epoch, done, upcoming=None if is_last else order[done]))

    def _streamed(self, loader: Any, start: Position, is_first: bool) -> Generator[Batch, None, None]:
        fields = _counters(loader) if streams.keeper_of(loader) is None else {}
        with closing(streams.streamed(loader, self._seed, ranks.rank(), start)) as stream:
            for number, batch in enumerate(stream):
                if is_first and number == 0:
                    _check_resume(start, batch.data)
                    _warn_of_memory(loader, fields)
                yield batch

    def _order(self, loader: DataLoader[Any], epoch: int) -> list[Any]:
        """The indices of each batch in an epoch."""
        with samplers.ordered_for(loader, self._seed, epoch):
            return list(loader.sampler if loader.batch_sampler is None else loader.batch_sampler)


def has_indices(loader: Any) -> bool:
    """Whether the indices of an epoch's batches can be listed, and loaded without the loader's own iteration."""
    if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
        return False
    length = length_of(loader)
    is_listable = length is not None and length * (loader.batch_size or 1) <= _MOST_LISTED_SAMPLES
    return is_listable and streams.iterates_as_usual(loader)


def length_of(collection: Any) -> int | None:
    """The number of batches or samples, if a loader or a data set knows it."""
    with suppress(TypeError, NotImplementedError):  # a loader has `__len__` even if its data set has none
        return len(collection) if isinstance(collection, Sized) else None
    return None


def _may_remember_epochs(loader: DataLoader[Any]) -> bool:
    """Whether one of its samplers may carry something from epoch to epoch, and must be led through the earlier ones."""
    _, *own, _ = samplers.parts_of(loader)
    return any(not type(part).__module__.startswith("torch") and not hasattr(part, "set_epoch") for part in own)


def _check_resume(start: Position, upcoming: Any) -> None:
    if not start.leads_to(upcoming):
        log.warning(
            "The loader does not go on with the batch that it had ready at the checkpoint. The run resumes, but its "
            "model may differ from an unbroken run's. Check that the data is the same, and that all chance is seeded."
        )


def _warn_of_own_generators(loader: Any) -> None:
    """Name the random generators that the data has for itself. A stream that states its position must save them."""
    if streams.keeper_of(loader) is not None:
        return
    if names := dict.fromkeys(name for name, value in variables.of_loader(loader) if is_own_generator(value)):
        log.warning(
            "A resume cannot be exact, since %s is a random generator of its own. "
            "Draw from the global generators of Python, NumPy or PyTorch instead.",
            " and ".join(names),
        )


def _counters(loader: Any) -> dict[str, int]:
    """The whole numbers among the fields of a stream's data set, unless it is told each epoch."""
    dataset = getattr(loader, "dataset", loader)
    fields = {} if hasattr(dataset, "set_epoch") else getattr(dataset, "__dict__", {})
    return {f"{type(dataset).__name__}.{name}": value for name, value in fields.items() if isinstance(value, int)}


def _warn_of_memory(loader: Any, before: dict[str, int]) -> None:
    if changed := [name for name, value in _counters(loader).items() if before.get(name, value) != value]:
        log.warning(
            "A resume replays only the current epoch, so it is not exact if %s carries over from earlier ones. "
            "Give the data set state_dict and load_state_dict, or set_epoch.",
            " and ".join(changed),
        )
