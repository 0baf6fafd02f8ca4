"""The state of an object that declares none: those of its fields that change during training."""

from collections.abc import Mapping
from typing import Any

import torch

from framework.core.errors import ConfigError
from framework.trainers.torch import digests, state


class Fields:
    """Saves and loads an object's changed fields, as far as a checkpoint can hold them.

    The others are its settings. They are never stored, so they may be secrets, and a rerun keeps its own.
    """

    def __init__(self, owner: object) -> None:
        self._owner = owner
        self._unchanged = {name: digests.of_state(value) for name, value in self._storable().items()}

    def state_dict(self) -> dict[str, Any]:
        values = self._storable()
        self._unchanged = {
            name: digest
            for name, digest in self._unchanged.items()
            if name in values and digests.of_state(values[name]) == digest
        }
        changed = {name: value for name, value in values.items() if name not in self._unchanged}
        objects = [name for name in changed if _has_state(vars(self._owner)[name])]
        return {"values": changed, "objects": objects}

    def load_state_dict(self, stored: Mapping[str, Any]) -> None:
        fields = vars(self._owner)
        for name, value in stored["values"].items():
            self._unchanged.pop(name, None)
            if name not in stored["objects"]:
                fields[name] = _refilled(fields.get(name), value)
            elif _has_state(fields.get(name)):
                fields[name].load_state_dict(value)
            else:
                raise ConfigError(
                    f"{type(self._owner).__name__}.{name} was made during training, so its state cannot be put back. "
                    "Make it in __init__ or when training begins, or give the class state_dict and load_state_dict."
                )

    def _storable(self) -> dict[str, Any]:
        fields = vars(self._owner).items()
        values = {name: value.state_dict() if _has_state(value) else value for name, value in fields}
        return {name: value for name, value in values.items() if state.fits(value)}


def _has_state(value: Any) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


def _refilled(current: Any, stored: Any) -> Any:
    """The stored value, in the current one's containers and on its device. The program may hold those too."""
    if isinstance(current, torch.Tensor) and isinstance(stored, torch.Tensor) and current.shape == stored.shape:
        with torch.no_grad():
            return current.copy_(stored)
    if isinstance(current, dict) and isinstance(stored, dict):
        code = {key: item for key, item in current.items() if callable(item)}  # a checkpoint leaves it out
        items = {key: _refilled(current.get(key), item) for key, item in stored.items()}
        current.clear()
        current.update(items | code)
        return current
    if isinstance(current, list) and isinstance(stored, list):
        current[:] = map(_refilled, current, stored) if len(current) == len(stored) else stored
        return current
    return stored
