"""Training state without pickle: the tensors as safetensors, and the structure around them as JSON."""

import inspect
import json
from collections import Counter, UserDict, deque
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch
from safetensors import safe_open

from framework.core.errors import FrameworkError, check_format

FORMAT = 2
STRUCTURE = "state.json"

_TENSORS_OF_FORMAT_1 = "state.safetensors"
_MAPPINGS = {"dict": dict, "counter": Counter}
_SEQUENCES = {"list": list, "tuple": tuple, "set": set}


class Packed:
    """A state, taken apart. Its tensors are the live ones, by the place where each is first found in it.

    Raises FrameworkError for a value that only pickle could store.
    """

    def __init__(self, state: Any) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        self._names: dict[object, str] = {}
        self.structure = self._pack(state, "")

    def encode(self, files: Sequence[str]) -> bytes:
        """The content of `STRUCTURE`. `files` hold the tensors, and of two with one name the later counts."""
        return json.dumps({"format": FORMAT, "files": files, "state": self.structure}).encode()

    def _pack(self, value: Any, place: str) -> Any:
        """A value as JSON. A value that is not plain becomes an object whose one key says its kind."""
        if isinstance(value, torch.Tensor):
            return self._pack_tensor(value, place)
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            kind = "array" if isinstance(value, np.ndarray) else "scalar"
            return {kind: self._add(torch.from_numpy(np.array(value)), place)}
        if isinstance(value, np.generic):
            return self._pack(value.item(), place)
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, dict | UserDict):  # a tokenizer's output is the latter
            items = [(key, item) for key, item in value.items() if not _is_code(item)]
            pairs = [[self._pack(key, place), self._pack(item, f"{place}[{key!r}]")] for key, item in items]
            return {"counter" if isinstance(value, Counter) else "dict": pairs}
        for kind, container in _SEQUENCES.items():
            if isinstance(value, container):
                return {kind: [self._pack(item, f"{place}[{number}]") for number, item in enumerate(value)]}
        if isinstance(value, deque):
            return {"deque": self._pack([list(value), value.maxlen], place)}
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if isinstance(value, PurePath):
            return {"path": str(value)}
        if isinstance(value, torch.dtype):
            return {"dtype": str(value).removeprefix("torch.")}
        if isinstance(value, torch.device):
            return {"device": str(value)}
        raise FrameworkError(
            f"checkpoint{place} is a {type(value).__name__}, which cannot be stored without pickle. "
            "Keep tensors, numbers, text, lists and dicts there."
        )

    def _pack_tensor(self, tensor: torch.Tensor, place: str) -> Any:
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) and not _has_own_memory(tensor):
            raise FrameworkError(
                f"checkpoint{place} is a {type(tensor).__name__}, which one process cannot store whole. "
                "Use ordinary tensors: no sharding, and lazy layers only after their first batch."
            )
        if tensor.is_sparse:  # as they are, since coalescing would change the order of later sums
            return {"sparse": self._pack([tensor._indices(), tensor._values(), list(tensor.shape)], place)}
        if tensor.is_complex():
            return {"complex": self._add(torch.view_as_real(tensor.detach()), place)}
        name = self._add(tensor.detach(), place)
        if not tensor.is_contiguous():  # a fused optimiser pairs a weight with its moments by their place in memory
            return {"permuted": [name, list(tensor.dim_order())]}
        return {"tensor": name}

    def _add(self, tensor: torch.Tensor, place: str) -> str:
        """Note a tensor, and return its name. Tied weights get one name, and are stored once."""
        memory = (tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
        name = self._names.setdefault(memory, place)
        self.tensors.setdefault(name, tensor)
        return name


def read(folder: Path) -> dict[str, Any]:
    """The state whose files lie in a folder."""
    stored = json.loads((folder / STRUCTURE).read_bytes())
    if "format" not in stored:
        stored = {"format": 1, "files": [_TENSORS_OF_FORMAT_1], "state": stored}
    check_format("The checkpoint's PyTorch state", stored["format"], FORMAT)
    tensors: dict[str, torch.Tensor] = {}
    for file in reversed(stored["files"]):
        with safe_open(folder / PurePath(file).name, "pt") as opened:
            names = set(opened.keys()) - tensors.keys()
            tensors |= {name: opened.get_tensor(name).clone() for name in names}  # the file is soon deleted
    return dict(_unpack(stored["state"], tensors))


def fits(value: Any) -> bool:
    """Whether a checkpoint can hold this value."""
    try:
        Packed(value)
    except (FrameworkError, TypeError):
        return False
    return True


def copied(tensor: torch.Tensor) -> torch.Tensor:
    """A contiguous copy on the CPU, which training no longer changes."""
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)


def _is_code(value: Any) -> bool:
    """Schedulers list their own functions among their state, and already have them when that is loaded."""
    is_function = inspect.isroutine(value) or isinstance(value, type | partial)
    return is_function or (callable(value) and not hasattr(value, "state_dict"))


def _has_own_memory(tensor: torch.Tensor) -> bool:
    try:
        return bool(tensor.data_ptr()) or not tensor.numel()
    except (RuntimeError, ValueError):
        return False


def _unpack(value: Any, tensors: Mapping[str, torch.Tensor]) -> Any:
    if not isinstance(value, dict):
        return value
    [(kind, content)] = value.items()
    if kind in _MAPPINGS:
        return _MAPPINGS[kind]({_unpack(key, tensors): _unpack(item, tensors) for key, item in content})
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](_unpack(item, tensors) for item in content)
    match kind:
        case "tensor":
            return tensors[content]
        case "permuted":
            values = tensors[content[0]]
            return torch.empty_permuted(values.shape, content[1], dtype=values.dtype).copy_(values)
        case "array":
            return tensors[content].numpy()
        case "scalar":
            return tensors[content].numpy()[()]
        case "complex":
            return torch.view_as_complex(tensors[content])
        case "sparse":
            return torch.sparse_coo_tensor(*_unpack(content, tensors), check_invariants=True)
        case "deque":
            return deque(*_unpack(content, tensors))
        case "bytes":
            return bytes.fromhex(content)
        case "path":
            return Path(content)
        case "device":
            return torch.device(content)
        case "dtype" if isinstance(dtype := getattr(torch, content, None), torch.dtype):
            return dtype
    raise FrameworkError(f"The checkpoint holds a value of the unknown kind {kind!r}. Upgrade durable-training.")
