"""Hashes that tell whether tensors have changed. They read the content, since PyTorch's own counter misses writes."""

import json
from typing import Any

import torch
import xxhash

from framework.trainers.torch.state import Packed, copied, fits

_SAMPLED_VALUES = 64


def of_tensor(tensor: torch.Tensor) -> str:
    """A hash of a tensor's type, shape and values."""
    hashed = xxhash.xxh3_128(f"{tensor.dtype} {tuple(tensor.shape)}".encode())
    if tensor.numel():
        values = tensor.detach().reshape(-1).cpu()
        hashed.update((values if values.stride() == (1,) else copied(values)).view(torch.uint8).numpy().data)
    return hashed.hexdigest()


def sample_of(tensor: torch.Tensor) -> tuple[object, ...]:
    """A tensor's type and shape, with a few values from all over it. Nearly any change by training shows in them."""
    values = tensor.reshape(-1)[:: (tensor.numel() // _SAMPLED_VALUES) | 1]
    return tensor.dtype, tensor.shape, copied(values).view(torch.uint8).numpy().tobytes() if len(values) else b""


def of_data(data: Any) -> str | None:
    """A hash of a batch or some samples, or None if a checkpoint could not hold them."""
    return of_state(data) if data is not None and fits(data) else None


def of_state(state: Any) -> str:
    """A hash of anything that a checkpoint can hold."""
    packed = Packed(state)
    parts = [packed.structure, list(map(of_tensor, packed.tensors.values()))]
    return xxhash.xxh3_128_hexdigest(json.dumps(parts).encode())
