"""Lightning's `Trainer.fit`, made durable."""

from framework.core.errors import require_extra

require_extra("framework.embedded.lightning", "lightning", "lightning", "torch", "safetensors")

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from framework.core import signals
from framework.core.errors import ConfigError
from framework.embedded.job import embedded
from framework.tasks.execution import Execution
from framework.trainers.lightning import checks
from framework.trainers.lightning.internals import is_a
from framework.trainers.lightning.loaders import left_unread
from framework.trainers.lightning.session import DEFAULT_MONITOR
from framework.trainers.lightning.trainer import LightningFit
from framework.trainers.torch.exports import unwrapped
from framework.trainers.torch.overrides import overridden
from framework.trainers.torch.seeds import chosen_seed, random_state_kept, reseed
from framework.training import attempt, plan

__all__ = ["fit"]

_DATA = ("train_dataloaders", "val_dataloaders", "datamodule")


def fit(
    trainer: Any,
    module: Any,
    *loaders: Any,
    storage_url: str | os.PathLike[str],
    run_name: str,
    settings: Mapping[str, Any] | None = None,
    train_dataloaders: Any = None,
    val_dataloaders: Any = None,
    datamodule: Any = None,
) -> None:
    """Do `trainer.fit`, with checkpoints under `<storage_url>/<run_name>`. The same program, run again, resumes.

    The data is given as to `trainer.fit`: a training loader with any validation loaders, a LightningDataModule, or
    nothing if the module has its own. `settings` takes the command line's keys, such as `{"retention": "best"}`.
    Afterwards the module holds the final weights, even if the run was finished before.
    After a signal to stop, the run is saved and the program exits with the command's code, such as 143 for SIGTERM.
    """
    checks.check_call(trainer, unwrapped(module) if hasattr(module, "_modules") else module)
    data = _data(loaders, (train_dataloaders, val_dataloaders, datamodule))
    seed = chosen_seed(otherwise=-1)
    ours = LightningFit(trainer, max(seed, 0))
    settings = {"hooks.progress": None, **(settings or {})}
    with (
        embedded(ours, storage_url, run_name, settings, {"type": "torch"}, monitor=DEFAULT_MONITOR) as execution,
        random_state_kept(),
        left_unread(trainer),
        _taken_over(trainer, ours, execution),
    ):
        if seed < 0:  # `setup` may split the data by chance, and a resume needs the same split
            reseed(0)
        trainer.fit(module, **data)


def _data(given: tuple[Any, ...], named: tuple[Any, ...]) -> dict[str, Any]:
    """The arguments for `trainer.fit`. All loaders after the first are for validation."""
    data = {name: value for name, value in zip(_DATA, named, strict=True) if value is not None}
    if given:
        first = "datamodule" if is_a(given[0], "LightningDataModule") else "train_dataloaders"
        rest = list(given[1:]) if len(given) > 2 else given[1] if len(given) == 2 else None
        for name, value in ((first, given[0]), ("val_dataloaders", rest)):
            if value is not None and data.setdefault(name, value) is not value:
                raise ConfigError(f"fit was given {name} twice, by position and by name. Remove one.")
    if "datamodule" in data and len(data) > 1:
        raise ConfigError("fit was given both a data module and loaders. Remove one or the other.")
    return data


@contextmanager
def _taken_over(trainer: Any, ours: LightningFit, execution: Execution) -> Iterator[None]:
    """Within this block, `trainer.fit` is an attempt at the run.

    The attempt begins inside that call, since only there do the optimisers and the loaders exist.
    """
    set_up = trainer.strategy.setup
    check_sanity = trainer._run_sanity_check
    stack = ExitStack()

    def begin(_: object) -> None:
        set_up(trainer)
        planned = stack.enter_context(plan(execution.job))
        stack.callback(lambda: setattr(execution, "result", planned.run.summary()))
        ours.fit.record = planned.run
        step_done = stack.enter_context(attempt(planned, restore_if_finished=True))
        ours.fit.open(stack.enter_context(ours.fit.taking_part(step_done)))

    def check_sanity_of_new_run() -> None:
        if not ours.fit.start:
            with signals.abandonable():
                check_sanity()

    def train() -> None:
        with stack:  # the run is stored before `on_fit_end` and `teardown`, whatever happens there
            ours.fit.run()

    with (
        overridden(trainer.strategy, setup=begin),
        overridden(trainer, _run_sanity_check=check_sanity_of_new_run),
        overridden(trainer.fit_loop, run=train),
        # Lightning's handlers would end the fit without our last checkpoint, and with exit code 0.
        overridden(trainer._signal_connector, register_signal_handlers=lambda: None),
        # Under Slurm it would load a pickle that it finds in its folder.
        overridden(trainer._checkpoint_connector, _select_ckpt_path=lambda *_, **__: None),
        stack,
    ):
        yield
