"""The objects in which a Lightning program may keep something from step to step."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from torch.utils.data import IterableDataset

from framework.trainers.lightning import loaders
from framework.trainers.lightning.identity import named_callbacks
from framework.trainers.lightning.internals import is_lightnings_own, is_overridden, part
from framework.trainers.torch.owners import Owner, Owners

_MAX_DEPTH = 3


def owners_in(trainer: Any) -> Owners:
    """The module, the callbacks that declare no state, and the data."""
    module = trainer.lightning_module
    schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
    saved = [*module.modules(), *trainer.optimizers, *schedulers, *trainer.callbacks, trainer.datamodule]
    owners = Owners(saved, _is_lightnings, _fields_of(part(trainer, "core").LightningModule))
    owners.found["hparams"] = Owner(module.hparams, list(module.hparams))
    owners.add_network("model", module)
    for name, callback in named_callbacks(trainer):
        declares_state = is_overridden(callback, "state_dict") or is_overridden(callback, "on_save_checkpoint")
        if not (is_lightnings_own(callback) or declares_state):
            owners.add(name, callback)
    for name, source in _data_of(trainer):
        owners.add_numbers(name, source)
    return owners


def _is_lightnings(value: Any) -> bool:
    return is_lightnings_own(value) or type(value).__name__.startswith("Lightning")


@cache
def _fields_of(kind: type) -> frozenset[str]:
    """The fields that Lightning itself gives a module."""
    return frozenset({*vars(kind()), "_hparams", "_hparams_initial"})


def _data_of(trainer: Any) -> Iterator[tuple[str, Any]]:
    """The data module and the data sets, whose switches a hook may set. A stream has its own way to a position."""
    if trainer.datamodule is not None:
        yield "datamodule", trainer.datamodule
    for number, loader in enumerate([trainer.train_dataloader, *loaders.for_validation(trainer)]):
        name, source = f"loaders[{number}]", loader
        for _ in range(_MAX_DEPTH):
            name, source = f"{name}.dataset", getattr(source, "__dict__", {}).get("dataset")
            if source is not None and not isinstance(source, IterableDataset):
                yield name, source
