"""A fit's length in batches, which Lightning gives in epochs and in optimiser steps."""

import math
from dataclasses import dataclass
from typing import Any

from framework.trainers.lightning.internals import is_a, is_overridden
from framework.trainers.torch import feed

_UNBOUNDED = 10**9


@dataclass(frozen=True)
class Length:
    """The fields of a `Plan` that say how long it is."""

    steps: int
    epochs: int | None
    key: str
    fixed_max_steps: int | None = None
    """`max_steps`, if the batch that reaches it is not known. Lightning then ends the run for good."""


def of_fit(trainer: Any) -> Length:
    """The length, once Lightning has set up the loaders."""
    batches = trainer.num_training_batches
    epochs = None if trainer.max_epochs == -1 else trainer.max_epochs + _added_epochs(trainer)
    forecast = epochs * (1 if math.isinf(batches) else batches) if epochs else _UNBOUNDED
    if trainer.max_steps == -1:
        return Length(forecast, epochs, "max_epochs")
    last = _batch_of_last_step(trainer)
    if last is None:
        return Length(forecast, epochs, "max_epochs", fixed_max_steps=trainer.max_steps)
    if epochs and forecast < last:
        return Length(forecast, None, "max_epochs")
    return Length(last, None, "max_steps")


def _added_epochs(trainer: Any) -> int:
    """Stochastic weight averaging adds an epoch in which it measures batch statistics."""
    averaging = (each for each in trainer.callbacks if is_a(each, "StochasticWeightAveraging"))
    return sum(each.pl_module_contains_batch_norm(trainer.lightning_module) for each in averaging)


def _batch_of_last_step(trainer: Any) -> int | None:
    """How many batches it takes to reach `max_steps`, if that is known."""
    module = trainer.lightning_module
    if (
        not module.automatic_optimization
        or is_overridden(module, "on_train_batch_start")  # it may end an epoch
        or any(is_a(each, "GradientAccumulationScheduler", "StochasticWeightAveraging") for each in trainer.callbacks)
    ):
        return None
    accumulated = trainer.accumulate_grad_batches
    if accumulated == 1 and trainer.max_epochs == -1:
        return int(trainer.max_steps)
    if trainer.reload_dataloaders_every_n_epochs or not feed.has_indices(trainer.train_dataloader):
        return None
    epochs, rest = divmod(trainer.max_steps, math.ceil(trainer.num_training_batches / accumulated))
    return int(epochs * trainer.num_training_batches + rest * accumulated)
