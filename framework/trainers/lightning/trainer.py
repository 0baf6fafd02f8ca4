"""The trainer for a program's own Lightning fit."""

from contextlib import suppress
from typing import Any

from framework.contracts import Plan, Setup
from framework.trainers.lightning import checks, identity, length, loaders
from framework.trainers.lightning.internals import version_of
from framework.trainers.lightning.session import NO_STATE_YET, Fit
from framework.trainers.torch.identity import environment
from framework.trainers.torch.snapshots import expected_bytes
from framework.trainers.torch.trainer import ProgramTrainer


class LightningFit(ProgramTrainer):
    """Plans a run from within `Trainer.fit`, once Lightning has set up the module and made its optimisers."""

    fit: Fit

    def __init__(self, trainer: Any, seed: int) -> None:
        self._trainer = trainer
        self._seed = seed

    def prepare(self, setup: Setup) -> Plan:
        trainer = self._trainer
        module = trainer.lightning_module
        checks.check_callbacks(trainer)
        loaders.set_up_training(trainer, self._seed)
        loaders.set_up_validation(trainer, self._seed)
        self.session = self.fit = Fit(trainer, self._seed)
        # A callback may have no state to give before `on_fit_start`. It is asked again when training starts.
        with suppress(*NO_STATE_YET):
            self.fit.check_storable()
        checks.warn_of_limits(trainer)

        size = length.of_fit(trainer)
        fixed = {"Trainer.max_steps": size.fixed_max_steps} if size.fixed_max_steps else {}
        return Plan(
            name=type(module).__name__,
            total_steps=size.steps,
            total_epochs=size.epochs,
            identity=self.fit.parts.entries.identity() | identity.of_fit(trainer) | fixed,
            metrics=[],
            length_key=size.key,
            environment=environment(module) | {"lightning": version_of(trainer)},
            snapshot_bytes=expected_bytes(module),
            facts={"library": "pytorch-lightning", "training_rows": loaders.rows(trainer), "settings": {}},
        )
