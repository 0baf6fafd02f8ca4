"""The state of a fit: what Lightning's own checkpoint holds, and what that leaves out."""

from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from typing import Any

import torch

from framework.core.errors import ConfigError
from framework.trainers.lightning import logged
from framework.trainers.lightning.identity import numbered
from framework.trainers.lightning.internals import part
from framework.trainers.lightning.owners import owners_in
from framework.trainers.torch import exports, gradients
from framework.trainers.torch.entries import Entries
from framework.trainers.torch.fields import Fields
from framework.trainers.torch.overrides import overridden

_REMEDY = "on_save_checkpoint and on_load_checkpoint"


class Parts:
    """Saves and loads all that a trainer and its module hold. Lightning must have made the optimisers."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._module = trainer.lightning_module
        self._fields = Fields(partial(owners_in, trainer), lambda: trainer.lightning_module, _REMEDY)
        self._gradients = gradients.Gradients([])
        self._groups: list[int] = []
        self.entries = self._entries()

    def count_groups(self) -> None:
        """Note how many parameter groups each optimiser has, before the hooks that start an epoch add any."""
        self._groups = [len(optimizer.param_groups) for optimizer in self._trainer.optimizers]

    def begin(self) -> None:
        """Take all as it is after `on_train_start`. A callback may have wrapped the optimisers by then."""
        self._fields.note_hooks()
        self.entries = self._entries()
        self._gradients = gradients.Gradients(self.entries.optimizers.values())

    def check_optimizers(self) -> None:
        if list(map(id, self._trainer.optimizers)) != list(map(id, self.entries.optimizers.values())):
            raise ConfigError(
                "The program has replaced an optimiser in training, which a resume cannot repeat. "
                "Change its param_groups instead, or give each stage its own run."
            )

    def close(self) -> None:
        self._gradients.close()

    def state(self) -> dict[str, Any]:
        """The live tensors. Those that appear in several places are stored once."""
        checkpoint = self._checkpoint()
        return {
            "modules": {exports.MODEL: self._weights_in(checkpoint)},
            "entries": self.entries.state() | self.entries.rank_state(),
            "gradients": self._gradients.needed(self.entries.parameters()),
            "groups": self._groups,
            "lightning": checkpoint,
            "progress": self._trainer.fit_loop.state_dict(),
            "logged": logged.state(self._trainer),
            "fields": self._fields.state(),
            "should_stop": bool(self._trainer.should_stop),
            "accumulated": self._trainer.accumulate_grad_batches,
        }

    def weights(self) -> dict[str, Any]:
        """The weights to export while training is under way."""
        return self._weights_in(self._checkpoint())

    def load_early(self, stored: Mapping[str, Any]) -> None:
        """Load what Lightning loads before `on_fit_start`, where a callback may put its stored state to use."""
        self._load_through_hooks(deepcopy(stored["lightning"]))
        Entries({exports.MODEL: self._module}).load(stored["entries"])
        self._load_progress(stored["progress"])

    def load_for_epoch_start(self, stored: Mapping[str, Any]) -> None:
        """Load copies for the hooks that start an epoch, with as many parameter groups as those first met."""
        self.entries.load(deepcopy(stored["entries"]))
        self._fields.load(deepcopy(stored["fields"]), self._trainer.strategy.root_device)
        logged.load(self._trainer, deepcopy(stored["logged"]))
        for optimizer, count in zip(self._trainer.optimizers, stored["groups"], strict=True):
            del optimizer.param_groups[count:]

    def load(self, stored: Mapping[str, Any]) -> None:
        """Put all back, which also undoes what the hooks have done since the earlier loads."""
        trainer = self._trainer
        checkpoint = dict(stored["lightning"])
        self._fields.load(stored["fields"], self._trainer.strategy.root_device)
        self._load_through_hooks(checkpoint)
        self.entries.load(stored["entries"])
        gradients.restore(self.entries.parameters(), stored["gradients"])
        with overridden(trainer._checkpoint_connector, _loaded_checkpoint=checkpoint):
            trainer._checkpoint_connector.restore_precision_plugin_state()
            trainer._checkpoint_connector.restore_lr_schedulers()
        self._load_progress(stored["progress"])
        logged.load(trainer, stored["logged"])
        self._groups = stored["groups"]
        trainer.should_stop = stored["should_stop"]
        trainer.accumulate_grad_batches = stored["accumulated"]

    def _entries(self) -> Entries:
        optimizers = numbered([("optimizer", each) for each in self._trainer.optimizers])
        return Entries({exports.MODEL: self._module, **dict(optimizers)})

    def _checkpoint(self) -> dict[str, Any]:
        """Lightning's own checkpoint, without the hyperparameters. They may hold secrets, or any object at all."""
        checkpoint = dict(self._trainer._checkpoint_connector.dump_checkpoint(weights_only=False))
        for owner in self._with_hparams():
            for key in ("KEY", "NAME", "TYPE"):
                checkpoint.pop(getattr(owner, f"CHECKPOINT_HYPER_PARAMS_{key}"), None)
        return checkpoint

    def _weights_in(self, checkpoint: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        """All the module's weights, as the checkpoint has them. Weight averaging puts its average there."""
        saved = checkpoint.get("state_dict", {})
        return {name: saved.get(name, tensor) for name, tensor in self._module.state_dict().items()}

    def _with_hparams(self) -> list[Any]:
        return [each for each in (self._module, self._trainer.datamodule) if each is not None and each.hparams]

    def _load_through_hooks(self, checkpoint: dict[str, Any]) -> None:
        trainer = self._trainer
        checkpoint |= {owner.CHECKPOINT_HYPER_PARAMS_KEY: dict(owner.hparams) for owner in self._with_hparams()}
        part(trainer, "trainer.call")._call_lightning_module_hook(trainer, "on_load_checkpoint", checkpoint)
        with overridden(trainer._checkpoint_connector, _loaded_checkpoint=checkpoint):
            trainer._checkpoint_connector.restore_datamodule()
            trainer._checkpoint_connector.restore_callbacks()

    def _load_progress(self, progress: Mapping[str, Any]) -> None:
        """Set the counters, without Lightning's guesses about where in a step they were saved."""
        fit = self._trainer.fit_loop
        epoch = fit.epoch_loop
        fit.load_state_dict(dict(progress))
        for loop in (fit, epoch, epoch.val_loop, epoch.automatic_optimization, epoch.manual_optimization):
            loop.on_iteration_done()
