"""The gradients that a checkpoint needs, which are those that a later optimiser step may still use."""

import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.optim import Optimizer


class Gradients:
    """Finds the gradients of an accumulation that is under way.

    Many loops clear their gradients just before the next backward pass, so spent ones are still there between steps.
    Those are left out once the loop has been seen to drop them, which makes a checkpoint up to half as large.
    """

    def __init__(self, optimizers: Iterable[Optimizer]) -> None:
        self._spent: dict[torch.Tensor, tuple[weakref.ref[torch.Tensor], int]] = {}
        """Each parameter's gradient at its last optimiser step, with that tensor's count of changes."""
        self._is_dropped: dict[torch.Tensor, bool] = {}
        stepping = (getattr(each, "optimizer", each) for each in optimizers)  # inside a wrapper such as Accelerate's
        hookable = (each for each in stepping if hasattr(each, "_optimizer_step_post_hooks"))
        self._hooks = [optimizer.register_step_post_hook(self._after_step) for optimizer in hookable]

    def needed(self, parameters: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        found = {name: parameter.grad for name, parameter in parameters.items() if not self._is_useless(parameter)}
        return {name: gradient for name, gradient in found.items() if gradient is not None}

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _is_useless(self, parameter: torch.Tensor) -> bool:
        if parameter.grad is None or not self._is_dropped.get(parameter):
            return False
        spent, version = self._spent[parameter]
        return parameter.grad is spent() and parameter.grad._version == version

    def _after_step(self, optimizer: Optimizer, *_: Any) -> None:
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                if parameter in self._spent:
                    is_new = parameter.grad is not self._spent[parameter][0]()
                    self._is_dropped[parameter] = is_new and self._is_dropped.get(parameter, True)
                self._spent[parameter] = (weakref.ref(parameter.grad), parameter.grad._version)


def restore(parameters: Mapping[str, torch.Tensor], gradients: Mapping[str, torch.Tensor]) -> None:
    """Give each parameter its stored gradient, or none."""
    for name, parameter in parameters.items():
        stored = gradients.get(name)
        if stored is None:
            parameter.grad = None
        elif stored.is_sparse:
            parameter.grad = stored.to(parameter.device, copy=True)
        else:  # in the parameter's own memory layout, as a backward pass makes it
            parameter.grad = torch.empty_like(parameter, dtype=stored.dtype).copy_(stored)
