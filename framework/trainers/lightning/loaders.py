"""Lets Lightning make and measure the loaders, while the training batches come from our `Feed`."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from framework.core.errors import ConfigError
from framework.trainers.lightning.internals import is_a, part
from framework.trainers.torch import feed, samplers
from framework.trainers.torch.overrides import overridden
from framework.trainers.torch.seeds import Purpose, reseed


class OneBatch:
    """Stands in for Lightning's data fetcher during one step."""

    def __init__(self, data: Any, is_last: bool) -> None:
        self._data = data
        self.done = is_last

    def __next__(self) -> tuple[Any, int, int]:
        return self._data, 0, 0


@contextmanager
def left_unread(trainer: Any) -> Iterator[None]:
    """Within this block Lightning takes no batch from the training loader, which would move a stream on."""
    source = trainer.fit_loop._data_source
    request = source.dataloader
    combined: Any = part(trainer, "utilities.combined_loader").CombinedLoader

    class Unread(combined):  # type: ignore[misc]
        def __iter__(self) -> Iterator[Any]:
            return iter(())

        def __len__(self) -> int:
            if math.isinf(limit := self.limits[0]):
                raise NotImplementedError
            return int(limit)

        def _state_dicts(self) -> list[Any]:
            return []

    def dataloader() -> Any:
        if not source.is_defined():
            raise ConfigError("There is no training data. Give fit a loader, or the module a train_dataloader.")
        loader = request()
        if isinstance(loader, list | tuple | Mapping) or is_a(loader, "CombinedLoader"):
            raise ConfigError(
                f"fit takes one training loader, and was given a {type(loader).__name__}. "
                "Join the data sets, as StackDataset and ConcatDataset do."
            )
        return Unread(loader)

    try:
        with overridden(source, dataloader=dataloader):
            yield
    finally:
        if isinstance(trainer.fit_loop._combined_loader, Unread):
            trainer.fit_loop._combined_loader = combined(trainer.train_dataloader, "max_size_cycle")


def set_up_training(trainer: Any, seed: int) -> None:
    """Ask for the training loader, if that is due."""
    _set_up(trainer, trainer.fit_loop.setup_data, seed)
    if trainer.num_training_batches == 0:
        raise ConfigError("The training loader has no batch. Check its data, batch_size and drop_last.")


def set_up_validation(trainer: Any, seed: int) -> None:
    """Ask for the validation loaders, if that is due."""
    if not trainer.enable_validation:
        return
    loop = trainer.fit_loop.epoch_loop
    with overridden(trainer.state, stage=part(trainer, "trainer.states").RunningStage.VALIDATING):
        _set_up(trainer, loop.val_loop.setup_data, seed)
    if not loop._should_check_val_epoch():  # as after a sanity check, the first validation may ask again
        loop.val_loop._last_val_dl_reload_epoch = -math.inf


def for_validation(trainer: Any) -> list[Any]:
    combined = trainer.fit_loop.epoch_loop.val_loop._combined_loader
    return [] if combined is None else list(combined.flattened)


@contextmanager
def seeded_for_validation(trainer: Any, seed: int, step: int) -> Iterator[None]:
    """Within this block, what a validation draws does not depend on the validations before it."""
    set_up_validation(trainer, seed)
    with ExitStack() as stack:
        if loaders := for_validation(trainer):
            trainer.fit_loop.epoch_loop.val_loop._combined_loader.reset()  # persistent workers keep their generators
        for loader in loaders:
            stack.enter_context(samplers.ordered_for(loader, seed, trainer.current_epoch))
        reseed(seed, 0, step, 1, Purpose.STEP)
        yield


def epochs_made(trainer: Any) -> list[float]:
    """The epochs in which the current training and validation loaders were asked for."""
    return [
        trainer.fit_loop._last_train_dl_reload_epoch,
        trainer.fit_loop.epoch_loop.val_loop._last_val_dl_reload_epoch,
    ]


def make_again(trainer: Any, seed: int, epochs: list[float]) -> None:
    """Ask for the loaders as in the epochs that `epochs_made` gave."""
    loops = trainer.fit_loop, trainer.fit_loop.epoch_loop.val_loop
    for loop, set_up, epoch in zip(loops, (set_up_training, set_up_validation), epochs, strict=True):
        if epoch > 0:
            loop._combined_loader = None
            with in_epoch(trainer, int(epoch)):
                set_up(trainer, seed)


@contextmanager
def in_epoch(trainer: Any, epoch: int) -> Iterator[None]:
    """Within this block, `trainer.current_epoch` is an earlier one."""
    with overridden(trainer.fit_loop.epoch_progress.current, completed=epoch, processed=epoch):
        yield


def rows(trainer: Any) -> int | None:
    return feed.length_of(getattr(trainer.train_dataloader, "dataset", None))


def _set_up(trainer: Any, setup_data: Callable[[], None], seed: int) -> None:
    reseed(seed, 0, trainer.current_epoch, 1, Purpose.EPOCH)  # the program may split or draw its data here
    setup_data()
