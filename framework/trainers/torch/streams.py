"""Batches of a stream, which is any loader that cannot jump to an index.

A stream that states its position is put back there. Any other is replayed from the start of its epoch.
"""

from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from copy import deepcopy
from itertools import count
from typing import Any, NamedTuple

from torch.utils.data import DataLoader, get_worker_info

from framework.trainers.torch import workers
from framework.trainers.torch.overrides import overridden
from framework.trainers.torch.position import Batch, Position
from framework.trainers.torch.samplers import ordered_for
from framework.trainers.torch.seeds import Purpose, reseed
from framework.trainers.torch.values import has_state


def keeper_of(loader: Any) -> Any:
    """The object that states a stream's position, or None if there is none."""
    if not isinstance(loader, DataLoader):
        return loader if has_state(loader) else None
    if not has_state(loader.dataset):
        return None
    if has_state(loader):
        return loader
    return None if loader.num_workers else loader.dataset  # the workers' copies are out of reach


def streamed(loader: Any, seed: int, rank: int, start: Position) -> Generator[Batch, None, None]:
    """The rest of an epoch. It reads one batch ahead, to know the last one."""
    with closing(_pulled(loader, seed, rank, start)) as pulls:
        this = next(pulls)
        for following in pulls:
            if following.is_end:
                yield Batch(this.data, True, Position(start.epoch, following.number, following.state))
            else:
                yield Batch(this.data, False, Position(start.epoch, following.number, this.state, following.data))
            this = following


class _Pull(NamedTuple):
    """One batch with its number, or the end. `state` is the stream's position after it."""

    number: int
    data: Any
    state: Any
    is_end: bool = False


def _pulled(loader: Any, seed: int, rank: int, start: Position) -> Generator[_Pull, None, None]:
    keeper = keeper_of(loader)
    is_placed = keeper is not None and start.stream is not None
    done = Counter(start.stream["by_worker"] if is_placed and start.batch else {})
    with ExitStack() as stack:
        stack.enter_context(ordered_for(loader, seed, start.epoch))
        has_workers = isinstance(loader, DataLoader) and iterates_as_usual(loader) and loader.num_workers > 0
        if has_workers:
            each = _InWorker(loader, (seed, rank, start.epoch), done)
            stack.enter_context(overridden(loader, worker_init_fn=each.start, collate_fn=each.collate))
        if getattr(loader, "num_workers", 0):
            loader._iterator = None  # persistent workers would carry their generators over from the last epoch
            stack.callback(setattr, loader, "_iterator", None)
        if is_placed:
            keeper.load_state_dict(deepcopy(start.stream["own"]))

        def state() -> Any:
            return {"own": deepcopy(keeper.state_dict()), "by_worker": dict(done)} if keeper is not None else None

        batches = _begun(loader, may_be_at_its_end=is_placed and not start.batch)
        for number in count(start.batch if is_placed else 0):
            reseed(seed, rank, start.epoch, number, Purpose.BATCH)
            try:
                data = next(batches)
            except StopIteration:
                yield _Pull(number, None, state(), is_end=True)
                return
            if has_workers:
                worker, data = data
                done[worker] += 1
            if number >= start.batch:
                yield _Pull(number, data, state())


def _begun(loader: Any, may_be_at_its_end: bool) -> Iterator[Any]:
    """The loader's batches. Some streams that are put back to the end of an epoch must be asked twice for the next."""
    first = iter(loader)  # now, while the generators are seeded for the epoch

    def batches() -> Iterator[Any]:
        is_empty = True
        for batch in first:
            is_empty = False
            yield batch
        if is_empty and may_be_at_its_end:
            yield from loader

    return batches()


class _InWorker:
    """Seeds each batch that a worker makes from how many it has made, which a resume can tell it."""

    def __init__(self, loader: DataLoader[Any], position: tuple[int, ...], done: Counter[int]) -> None:
        self._start: Callable[[int], None] | None = loader.worker_init_fn
        self._collate = loader.collate_fn
        self._position = position
        self._done = done.copy()

    def start(self, worker: int) -> None:
        workers.leave_signals_to_parent()
        if self._start:
            self._start(worker)
        self._reseed(worker)

    def collate(self, samples: Any) -> tuple[int, Any]:
        info = get_worker_info()
        assert info
        batch = self._collate(samples)
        self._done[info.id] += 1
        self._reseed(info.id)
        return info.id, batch

    def _reseed(self, worker: int) -> None:
        reseed(*self._position, worker, self._done[worker], Purpose.BATCH)


def iterates_as_usual(loader: DataLoader[Any]) -> bool:
    """False for a subclass that iterates in its own way, and may rely on what its `collate_fn` returns."""
    return type(loader).__iter__.__module__.partition(".")[0] in ("torch", "torchdata")
