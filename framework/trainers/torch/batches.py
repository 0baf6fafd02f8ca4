"""Batches of a data set with indices, each loaded under a seed that follows from its position.

So a resume jumps to its position at no cost, and the number of loader processes does not change the model.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from torch.utils.data import DataLoader, Dataset, get_worker_info

from framework.trainers.torch import digests, workers
from framework.trainers.torch.seeds import Purpose, reseed

log = logging.getLogger(__name__)


def loaded(
    loader: DataLoader[Any],
    order: Sequence[Any],
    position: Sequence[int],
    skipped: int,
    fetch: Callable[[Any, Any], Any] | None = None,
    *,
    checks_first: bool = False,
) -> Iterator[Any]:
    """The batches whose indices `order` lists, after the first `skipped`, loaded as `loader` would load them.

    `position` is the seed, the rank and the epoch. `fetch` takes the data set and a batch's indices, and gives its
    samples. With `checks_first` the first batch is loaded twice, and a difference gets a warning.
    """
    fetch = fetch or (_one_sample if loader.batch_sampler is None else _many_samples)
    source = _Batches(loader, order, position, fetch)
    source.checked = skipped if checks_first else None
    yield from DataLoader(
        source,
        batch_size=None,
        sampler=range(skipped, len(order)),
        collate_fn=_unchanged,
        num_workers=loader.num_workers,
        pin_memory=loader.pin_memory,
        timeout=loader.timeout,
        worker_init_fn=source.start_worker,
        multiprocessing_context=loader.multiprocessing_context,
        prefetch_factor=loader.prefetch_factor,
    )


def one_by_one(dataset: Any, indices: Sequence[int]) -> list[Any]:
    return [dataset[index] for index in indices]


class _Batches(Dataset[Any]):
    """A data set whose items are whole batches."""

    checked: int | None = None
    """The number of the batch to load twice."""

    def __init__(
        self, loader: DataLoader[Any], order: Sequence[Any], position: Sequence[int], fetch: Callable[[Any, Any], Any]
    ) -> None:
        self._dataset = loader.dataset
        self._collate = loader.collate_fn
        self._start_worker = loader.worker_init_fn
        self._order = order
        self._position = position
        self._fetch = fetch

    def __getitem__(self, number: int) -> Any:
        batch = self._load(number)
        if number == self.checked and not self._comes_again(number, digests.of_data(batch)):
            log.warning(
                "A resume cannot be exact, since the data gives another batch under the same seed. Its data set or "
                "collator has a random generator of its own. Draw from those of Python, NumPy or PyTorch instead."
            )
        return batch

    def start_worker(self, number: int) -> None:
        workers.leave_signals_to_parent()
        # The program's own function, and its data set, look for that data set here.
        object.__setattr__(get_worker_info(), "dataset", self._dataset)
        if self._start_worker:
            self._start_worker(number)

    def _load(self, number: int) -> Any:
        reseed(*self._position, number, Purpose.BATCH)
        return self._collate(self._fetch(self._dataset, self._order[number]))

    def _comes_again(self, number: int, digest: str | None) -> bool:
        with suppress(LookupError):  # the collator has taken the samples apart
            return digest is None or digests.of_data(self._load(number)) == digest
        return True


def _one_sample(dataset: Any, index: Any) -> Any:
    return dataset[index]


def _many_samples(dataset: Any, indices: Sequence[int]) -> Any:
    at_once = getattr(dataset, "__getitems__", None)
    return at_once(indices) if at_once else one_by_one(dataset, indices)


def _unchanged(batch: Any) -> Any:
    return batch
