"""The state of a Trainer's callbacks. Few of them declare one, so their fields are watched."""

import logging
from collections import Counter
from typing import Any

from transformers import Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_callback import ExportableState

from framework.core.secrets import without_credentials
from framework.trainers.torch.exports import unwrapped
from framework.trainers.torch.fields import Fields
from framework.trainers.torch.owners import LAYER_FIELDS, Owners
from framework.trainers.torch.values import detailed, has_state
from framework.trainers.transformers.subclasses import added_fields

log = logging.getLogger(__name__)


class Callbacks:
    """The program's own callbacks, and those of Transformers that have a state."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        seen: Counter[str] = Counter()
        self._callbacks: dict[str, TrainerCallback] = {}
        for callback in trainer.callback_handler.callbacks:
            if isinstance(callback, ExportableState) or not type(callback).__module__.startswith("transformers."):
                name = type(callback).__name__
                seen[name] += 1
                self._callbacks[name if seen[name] == 1 else f"{name} {seen[name]}"] = callback
        for name, callback in self._callbacks.items():
            if type(callback).on_save is not TrainerCallback.on_save:
                log.warning("%s.on_save is never called, since the Trainer writes no checkpoints of its own.", name)

    def identity(self) -> dict[str, Any]:
        """The arguments of the callbacks that declare them, such as the patience of early stopping."""
        declared = {name: each.state()["args"] for name, each in self._callbacks.items() if _is_exportable(each)}
        found = {f"callbacks.{name}.{key}": value for name, args in declared.items() for key, value in args.items()}
        return dict(without_credentials(detailed(found), ""))

    def marks(self) -> dict[str, Any]:
        """Which callbacks there are, and their numbers. Whether they shape the model is not known."""
        found: dict[str, Any] = {"the callbacks": list(self._callbacks)}
        for name, callback in self._callbacks.items():
            found |= {f"{name}.{key}": repr(each) for key, each in vars(callback).items() if type(each) in (int, float)}
        return found

    def fields(self) -> Fields:
        """Start to watch the fields of the callbacks, of the model's layers, and of a Trainer's subclass."""
        return Fields(self._owners, lambda: self._trainer.model, "a callback's state_dict and load_state_dict")

    def _owners(self) -> Owners:
        trainer = self._trainer
        saved = [trainer, *trainer.model.modules(), trainer.optimizer, trainer.lr_scheduler, *self._callbacks.values()]
        owners = Owners(saved, _is_the_trainers, LAYER_FIELDS)
        owners.add_network("model", unwrapped(trainer.model))
        owners.add(type(trainer).__name__, trainer, only=added_fields(trainer))
        for name, callback in self._callbacks.items():
            if has_state(callback):
                owners.keepers[name] = callback
            else:
                owners.add(name, callback)
        return owners


def _is_the_trainers(value: Any) -> bool:
    return isinstance(value, Trainer | TrainingArguments) or type(value).__module__.startswith("accelerate.")


def _is_exportable(callback: TrainerCallback) -> bool:
    return isinstance(callback, ExportableState)
