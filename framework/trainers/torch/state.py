"""An MMEngine checkpoint without pickle: the tensors as safetensors, and the structure around them as JSON."""

import json
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from framework.contracts import Content
from framework.core.errors import FrameworkError

_TENSORS = "state.safetensors"
_STRUCTURE = "state.json"
_MAPPINGS = {"dict": dict, "counter": Counter}
_SEQUENCES = {"list": list, "tuple": tuple, "set": set}


def files(checkpoint: dict[str, Any]) -> dict[str, Content]:
    """A checkpoint as a snapshot's files. The tensors are copied now, and writing them is left to the background."""
    tensors: dict[str, torch.Tensor] = {}
    structure = json.dumps(_pack(checkpoint, "", tensors)).encode()
    return {_STRUCTURE: structure, _TENSORS: partial(save_file, tensors)}


def read(folder: Path) -> dict[str, Any]:
    """The checkpoint that `files` stored in a folder."""
    return dict(_unpack(json.loads((folder / _STRUCTURE).read_bytes()), load_file(folder / _TENSORS)))


def fits(value: Any) -> bool:
    """Whether a checkpoint can hold this value."""
    try:
        _pack(value, "", {})
    except (FrameworkError, TypeError):
        return False
    return True


def copied(tensor: torch.Tensor) -> torch.Tensor:
    """A contiguous copy on the CPU, which training no longer changes."""
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)


def _pack(value: Any, key_path: str, tensors: dict[str, torch.Tensor]) -> Any:
    """A value as JSON, with its tensors moved into `tensors`. `key_path` says where it lies, for errors."""
    if isinstance(value, torch.Tensor | np.ndarray):
        name = str(len(tensors))
        tensors[name] = copied(torch.as_tensor(value))
        return {"tensor" if isinstance(value, torch.Tensor) else "array": name}
    if isinstance(value, dict):
        # Schedulers list their own methods among their state, and already have them when that is loaded.
        items = [(key, item) for key, item in value.items() if not callable(item)]
        pairs = [[_pack(key, key_path, tensors), _pack(item, f"{key_path}[{key!r}]", tensors)] for key, item in items]
        return {"counter" if isinstance(value, Counter) else "dict": pairs}
    for kind, container in _SEQUENCES.items():
        if isinstance(value, container):
            return {kind: [_pack(item, key_path, tensors) for item in value]}
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    raise FrameworkError(
        f"checkpoint{key_path} is a {type(value).__name__}, which cannot be stored without pickle. "
        "Keep tensors, numbers, text, lists and dicts there."
    )


def _unpack(value: Any, tensors: dict[str, torch.Tensor]) -> Any:
    if not isinstance(value, dict):
        return value
    [(kind, content)] = value.items()
    if kind in _MAPPINGS:
        return _MAPPINGS[kind]({_unpack(key, tensors): _unpack(item, tensors) for key, item in content})
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](_unpack(item, tensors) for item in content)
    tensor = tensors.pop(content).clone()  # the loaded one maps a file that is about to be deleted
    return tensor if kind == "tensor" else tensor.numpy()
