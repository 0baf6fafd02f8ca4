"""Names, before training, what cannot be resumed exactly."""

import inspect
import logging
from typing import Any

from framework.core.errors import ConfigError
from framework.trainers.lightning.internals import is_a, package_of
from framework.trainers.torch import ranks

log = logging.getLogger(__name__)

_REFUSED_CALLBACKS = {
    "BatchSizeFinder": "depends on the machine. Find the batch size first, and set it",
    "LearningRateFinder": "trains on its own and loads a pickle. Find the rate first, and set it",
    "ModelPruning": "replaces parameters, so a checkpoint would not fit the model. Prune before or after fit",
    "OnExceptionCheckpoint": "resumes from a pickle. Remove it, since fit resumes by itself",
}


def check_call(trainer: Any, module: Any) -> None:
    """Raise ConfigError for a trainer or a module that `fit` cannot take."""
    if not is_a(trainer, "Trainer"):
        raise ConfigError(f"fit takes a Lightning Trainer first, and was given a {type(trainer).__name__}.")
    if not is_a(module, "LightningModule"):
        raise ConfigError(f"fit takes a LightningModule second, and was given a {type(module).__name__}.")
    if package_of(trainer, "Trainer") != package_of(module, "LightningModule"):
        raise ConfigError("Import the Trainer and the LightningModule from one of lightning and pytorch_lightning.")
    if not is_a(trainer.strategy, "SingleDeviceStrategy"):
        raise ConfigError(
            f"fit trains in one process, and cannot resume a {type(trainer.strategy).__name__}. "
            "Give the Trainer devices=1 and no strategy."
        )
    if ranks.launched() > 1:
        raise ConfigError("fit trains in one process, and several were started. Run the program without torchrun.")
    if trainer.fit_loop.epoch_progress.total.ready:
        raise ConfigError("This Trainer has trained before. Make a new one for each call of fit.")
    if trainer.fast_dev_run:
        raise ConfigError("A fast_dev_run would take the run's name. Call trainer.fit for it.")
    if trainer._checkpoint_connector._user_managed:
        raise ConfigError("fit resumes by itself. Leave trainer.ckpt_path unset, and load starting weights yourself.")
    if "dataloader_iter" in inspect.signature(module.training_step).parameters:
        raise ConfigError("fit cannot follow a training_step that takes dataloader_iter. Let it take a batch.")
    for name in ("max_epochs", "max_steps", "limit_train_batches"):
        if getattr(trainer, name) == 0:
            raise ConfigError(f"The Trainer has {name}=0, so there is nothing to train. Raise it.")


def check_callbacks(trainer: Any) -> None:
    """Raise ConfigError for a callback that cannot be resumed. The module's own must have been attached."""
    for callback in trainer.callbacks:
        for name, reason in _REFUSED_CALLBACKS.items():
            if is_a(callback, name):
                raise ConfigError(f"The callback {name} {reason}.")


def warn_of_limits(trainer: Any) -> None:
    """Warn of the settings with which a resumed run may differ from an unbroken one."""
    if any(is_a(each, "Timer") and each.time_remaining() is not None for each in trainer.callbacks):
        log.warning("max_time ends the run for good at a step that depends on the machine. Use max_steps to fix it.")
    if trainer._val_check_time_interval is not None:
        log.warning("A val_check_interval in time validates at other steps in each run. Give it in batches.")
    if trainer.reload_dataloaders_every_n_epochs:
        log.warning(
            "With reload_dataloaders_every_n_epochs a resume asks for the latest loaders again. "
            "It is exact only if they follow from trainer.current_epoch alone."
        )
    if any(is_a(each, "ModelCheckpoint") and each.monitor for each in trainer.callbacks):
        log.warning(
            "ModelCheckpoint's files are not part of the run, so its best one may be lost with this machine. "
            "To keep the best model, put retention=best and monitor.metric in the settings."
        )
