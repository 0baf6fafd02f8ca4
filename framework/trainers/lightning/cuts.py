"""Keeps an earlier state beside the last one, at the cost of only the tensors that differ.

Where `max_steps` falls within an epoch, Lightning ends that epoch there. A run that is extended later must go on from
before the hooks of that end.
"""

from collections import Counter, deque
from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
import torch

from framework.trainers.torch import digests
from framework.trainers.torch.state import Packed, copied


def copy_of(state: dict[str, Any]) -> dict[str, Any]:
    """A state that training no longer changes. Tensors that were one and the same still are."""
    copies: dict[object, torch.Tensor] = {}

    def once(tensor: torch.Tensor) -> torch.Tensor:
        key = _memory(tensor)
        if key not in copies:
            copies[key] = copied(tensor)
        return copies[key]

    return dict(_with_tensors(state, once))


def sharing(earlier: dict[str, Any], state: dict[str, Any]) -> dict[str, Any]:
    """The earlier state, with the tensors of `state` wherever they are the same."""
    now = Packed(state).tensors
    same = {
        _memory(tensor): now[place]
        for place, tensor in Packed(earlier).tensors.items()
        if place in now and digests.of_tensor(tensor) == digests.of_tensor(now[place])
    }
    return dict(_with_tensors(earlier, lambda tensor: same.get(_memory(tensor), tensor)))


def _with_tensors(value: Any, convert: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """A copy of a state, with other tensors."""
    if isinstance(value, torch.Tensor):
        return convert(value) if value.layout is torch.strided else value.detach().clone()
    if isinstance(value, dict):
        items = {key: _with_tensors(item, convert) for key, item in value.items()}
        return Counter(items) if isinstance(value, Counter) else items
    if isinstance(value, deque):
        return deque((_with_tensors(item, convert) for item in value), value.maxlen)
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_with_tensors(item, convert) for item in value)
    return copy(value) if isinstance(value, set | np.ndarray) else value


def _memory(tensor: torch.Tensor) -> object:
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
