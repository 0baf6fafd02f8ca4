"""The objects whose state a program asks us to keep, each under its name."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from framework.core.errors import ConfigError
from framework.trainers.torch import digests, exports, identity
from framework.trainers.torch.session import STARTING_WEIGHTS
from framework.trainers.torch.values import has_state, is_scalar


class Entries:
    """Saves, loads and describes objects that have `state_dict` and `load_state_dict`.

    It also keeps what those leave out and a loop may change: which layers are frozen or in training mode, and which
    parameters an optimiser has been given.
    """

    def __init__(self, objects: Mapping[str, Any]) -> None:
        for name, each in objects.items():
            if not has_state(each):
                raise ConfigError(
                    f"The state's entry '{name}' is a {type(each).__name__}, which lacks state_dict or "
                    "load_state_dict. Wrap it in an object that has both."
                )
        self.modules = {name: exports.unwrapped(each) for name, each in objects.items() if _is_module(each)}
        self.optimizers = {name: each for name, each in objects.items() if isinstance(each, Optimizer)}
        self._others = {name: each for name, each in objects.items() if name not in self.modules | self.optimizers}

    def parameters(self) -> dict[str, torch.Tensor]:
        """Each parameter once, by name. One that only an optimiser knows is named after its place there."""
        found: dict[torch.Tensor, str] = {}
        for name, module in self.modules.items():
            for path, parameter in module.named_parameters(prefix=name):
                found.setdefault(parameter, path)
        for name, optimizer in self.optimizers.items():
            for number, parameter in enumerate(each for group in optimizer.param_groups for each in group["params"]):
                found.setdefault(parameter, f"{name}[{number}]")
        return {name: parameter for parameter, name in found.items()}

    def identity(self) -> dict[str, Any]:
        """The shapes of the networks, and the settings of the optimisers and schedulers."""
        names = {id(parameter): name for name, parameter in self.parameters().items()}
        found: dict[str, Any] = {}
        for name, module in self.modules.items():
            found |= identity.of_module(name, module)
        for name, optimizer in self.optimizers.items():
            found |= identity.of_optimizer(name, optimizer, names)
        for name, other in self._others.items():
            is_scheduler = isinstance(other, LRScheduler)
            found |= identity.of_scheduler(name, other) if is_scheduler else {name: type(other).__name__}
        return found

    def marks(self) -> dict[str, Any]:
        """The starting weights, and the numbers that may be settings or may be incidental."""
        found = {STARTING_WEIGHTS: digests.of_state([module.state_dict() for module in self.modules.values()])}
        for name, module in self.modules.items():
            found |= identity.numbers_in_layers(name, module)
        for name, other in self._others.items():
            if not isinstance(other, LRScheduler) and isinstance(fields := other.state_dict(), Mapping):
                found |= {f"{name}.{key}": repr(value) for key, value in fields.items() if is_scalar(value)}
        return found

    def state(self) -> dict[str, Any]:
        """What all ranks share: the networks and the optimisers."""
        parameters = self.parameters()
        names = {parameter: name for name, parameter in parameters.items()}
        return {
            "modules": {name: module.state_dict() for name, module in self.modules.items()},
            "optimizers": {name: optimizer.state_dict() for name, optimizer in self.optimizers.items()},
            "groups": {
                name: [[names[parameter] for parameter in group["params"]] for group in optimizer.param_groups]
                for name, optimizer in self.optimizers.items()
            },
            "loose": {name: each for name, each in parameters.items() if name.endswith("]")},
            "trained": [name for name, parameter in parameters.items() if parameter.requires_grad],
        }

    def rank_state(self) -> dict[str, Any]:
        """What a rank may have for itself: batch statistics, modes, and the objects that we know nothing about."""
        return {
            "buffers": self._buffers(),
            "evaluating": [path for path, layer in self._layers().items() if not layer.training],
            **{f"entry {name}": other.state_dict() for name, other in self._others.items()},
        }

    def load(self, start: Mapping[str, Any], *, is_final: bool = True) -> None:
        """Put all back.

        Unless it `is_final`, the same state will be loaded again. Then the objects get copies, which they may change,
        and an optimiser that lacks some of its stored groups is left as it is, since the program may add them.
        """
        parameters = self.parameters()
        trained = set(start["trained"])
        for name, module in self.modules.items():
            module.load_state_dict(start["modules"][name])
        with torch.no_grad():
            for name, tensor in [*self._buffers().items(), *parameters.items()]:
                if (stored := start["buffers"].get(name, start["loose"].get(name))) is not None:
                    tensor.copy_(stored)
        for name, parameter in parameters.items():
            parameter.requires_grad_(name in trained)
        evaluating = set(start["evaluating"])
        for path, layer in self._layers().items():
            layer.training = path not in evaluating

        for name, optimizer in self.optimizers.items():
            groups = start["groups"][name]
            if [len(group["params"]) for group in optimizer.param_groups] != list(map(len, groups)):
                if not is_final:
                    continue
                optimizer.param_groups[:] = [{"params": [parameters[each] for each in group]} for group in groups]
            _load_optimizer(optimizer, start["optimizers"][name])
        for name, other in self._others.items():
            stored = start[f"entry {name}"]
            other.load_state_dict(stored if is_final else deepcopy(stored))

    def _layers(self) -> dict[str, torch.nn.Module]:
        return {path: each for name, module in self.modules.items() for path, each in module.named_modules(prefix=name)}

    def _buffers(self) -> dict[str, torch.Tensor]:
        """Those that `state_dict` has too. The others are caches, whose shape may change."""
        return {
            f"{path}.{name}": buffer
            for path, layer in self._layers().items()
            for name, buffer in layer._buffers.items()
            if buffer is not None and name not in layer._non_persistent_buffers_set
        }


def _load_optimizer(optimizer: Optimizer, stored: dict[str, Any]) -> None:
    """Load an optimiser's state in its stored types. PyTorch alone would cast it all to each parameter's type."""
    optimizer.load_state_dict(stored)
    parameters = (parameter for group in optimizer.param_groups for parameter in group["params"])
    numbers = (number for group in stored.get("param_groups", ()) for number in group["params"])
    for parameter, number in zip(parameters, numbers, strict=False):
        loaded = optimizer.state.get(parameter, {})
        for key, value in stored.get("state", {}).get(number, {}).items():
            if isinstance(value, torch.Tensor) and key in loaded and loaded[key].dtype != value.dtype:
                loaded[key] = value.to(loaded[key].device)


def _is_module(value: Any) -> bool:
    return isinstance(value, torch.nn.Module)
