"""Finds the objects in which a Lightning program may keep something from step to step."""

import sys
import sysconfig
from collections.abc import Iterator, MutableMapping
from enum import Enum
from functools import cache
from inspect import isroutine
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset

from framework.trainers.lightning import loaders
from framework.trainers.lightning.identity import named_callbacks
from framework.trainers.lightning.internals import is_lightnings_own, is_overridden, part
from framework.trainers.torch.values import is_scalar

_MAX_DEPTH = 3


class Owner(NamedTuple):
    """An object's fields, and the names of those that may be state."""

    fields: MutableMapping[str, Any]
    names: list[str]


class Owners:
    """One walk through the module, the callbacks that declare no state, the data, and the helpers that those hold."""

    def __init__(self, trainer: Any) -> None:
        self.found: dict[str, Owner] = {}
        self.keepers: dict[str, Any] = {}
        """The objects among the fields that have a `state_dict`, which Lightning does not ask for."""
        module = trainer.lightning_module
        self._of_lightning = _fields_of(part(trainer, "core").LightningModule)
        schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
        known = [*module.modules(), *trainer.optimizers, *schedulers, *trainer.callbacks, trainer.datamodule]
        self._seen = set(map(id, known))

        self.found["hparams"] = Owner(module.hparams, list(module.hparams))
        self._add_network("model", module, depth=0)
        for name, callback in named_callbacks(trainer):
            declares_state = is_overridden(callback, "state_dict") or is_overridden(callback, "on_save_checkpoint")
            if not (is_lightnings_own(callback) or declares_state):
                self._add(name, vars(callback), list(vars(callback)), depth=0)
        for name, source in _data_of(trainer):
            self._add_numbers(name, source)

    def _add(self, owner: str, fields: MutableMapping[str, Any], names: list[str], depth: int) -> None:
        self.found[owner] = Owner(fields, names)
        for name in names:
            value = fields[name]
            is_lightnings = is_lightnings_own(value) or type(value).__name__.startswith("Lightning")
            if (
                depth == _MAX_DEPTH
                or id(value) in self._seen
                or is_lightnings
                or isinstance(value, Dataset | DataLoader)
            ):
                continue
            path = f"{owner}.{name}"
            is_keeper = hasattr(type(value), "state_dict") and hasattr(type(value), "load_state_dict")
            if is_keeper:
                self._seen.add(id(value))
                self.keepers[path] = value
                if isinstance(value, torch.nn.Module):
                    self._add_network(path, value, depth + 1)
            elif is_helper(value):
                self._seen.add(id(value))
                self._add(path, vars(value), list(vars(value)), depth + 1)

    def _add_network(self, name: str, network: torch.nn.Module, depth: int) -> None:
        for path, layer in network.named_modules(prefix=name):
            if type(layer).__module__.startswith("torch."):  # the rest is derived from its weights
                self._add_numbers(path, layer)
            else:
                self._add(path, vars(layer), [key for key in vars(layer) if key not in self._of_lightning], depth)
            unsaved = [key for key in layer._buffers if key in layer._non_persistent_buffers_set]
            self.found[f"{path}._buffers"] = Owner(layer._buffers, unsaved)

    def _add_numbers(self, name: str, owner: object) -> None:
        fields = getattr(owner, "__dict__", {})
        names = [key for key, value in fields.items() if is_scalar(value) and key not in self._of_lightning]
        self.found[name] = Owner(fields, names)


def is_helper(value: Any) -> bool:
    """Whether a value is an object of one of the program's own classes, such as a running mean."""
    is_constant = isinstance(value, type | Enum) or isroutine(value)
    return hasattr(value, "__dict__") and not is_constant and _is_programs(type(value).__module__)


@cache
def _is_programs(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    if file is None:
        return module == "__main__"
    return not (file.startswith(sysconfig.get_path("stdlib")) or "site-packages" in file or "dist-packages" in file)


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
