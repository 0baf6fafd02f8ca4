"""The state of a Trainer's callbacks. Few of them declare one, so their fields are watched."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from transformers import TrainerCallback
from transformers.trainer_callback import ExportableState

from framework.core.secrets import without_credentials
from framework.trainers.torch.fields import Fields
from framework.trainers.torch.values import detailed

log = logging.getLogger(__name__)


class Callbacks:
    """Saves and loads the program's own callbacks, and those of Transformers that have a state."""

    def __init__(self, callbacks: Sequence[TrainerCallback]) -> None:
        seen: Counter[str] = Counter()
        self._callbacks: dict[str, TrainerCallback] = {}
        for callback in callbacks:
            if isinstance(callback, ExportableState) or not type(callback).__module__.startswith("transformers."):
                name = type(callback).__name__
                seen[name] += 1
                self._callbacks[name if seen[name] == 1 else f"{name} {seen[name]}"] = callback
        self._keepers = {name: _keeper(callback) for name, callback in self._callbacks.items()}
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

    def state(self) -> dict[str, Any]:
        return {name: keeper.state_dict() for name, keeper in self._keepers.items()}

    def load(self, state: Mapping[str, Any]) -> None:
        for name in self._keepers.keys() & state.keys():
            self._keepers[name].load_state_dict(state[name])


def _keeper(callback: TrainerCallback) -> Any:
    return callback if hasattr(callback, "state_dict") and hasattr(callback, "load_state_dict") else Fields(callback)


def _is_exportable(callback: TrainerCallback) -> bool:
    return isinstance(callback, ExportableState)
