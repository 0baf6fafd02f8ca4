"""The values in a config or a built object, as JSON."""

import json
import os
from collections.abc import Mapping, Set
from enum import Enum
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np
import torch
import xxhash

from framework.trainers.functions.fingerprint import fingerprint

_MAX_DEPTH = 8


def plain(value: Any) -> Any:
    """A value as JSON from which a config can be rebuilt.

    A class or function becomes its dotted name, which MMEngine also accepts.
    """
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if is_scalar(value):
        return value
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        return plain(value.tolist())
    return os.fspath(value) if isinstance(value, os.PathLike) else dotted_name(value)


def detailed(value: Any, parents: tuple[int, ...] = ()) -> Any:
    """A value as JSON that tells it from others in every process.

    That is an object's public fields, an array's content, or a lambda's code.
    """
    if is_scalar(value):
        return value
    if id(value) in parents or len(parents) > _MAX_DEPTH:
        return dotted_name(value)
    inner = partial(detailed, parents=(*parents, id(value)))
    if isinstance(value, Mapping):
        return {str(key): inner(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if isinstance(value, Set):
        return sorted(map(inner, value), key=repr)
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        return _of_array(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, bytes):
        return xxhash.xxh3_128_hexdigest(value)
    if isinstance(value, range | slice | complex | Enum | torch.dtype):
        return str(value)
    if isinstance(value, partial):
        return {"function": inner(value.func), "args": inner(value.args), **inner(value.keywords)}
    if isinstance(value, FunctionType) and "<" in value.__qualname__:  # a lambda or closure, whose name says nothing
        return f"code {fingerprint(value).digest}"
    if isinstance(value, type | FunctionType | MethodType):
        return dotted_name(value)
    if hasattr(value, "to_numpy"):  # a data frame or one of its columns
        return _of_array(np.asarray(value))
    fields = public_fields(value)
    return {**inner(fields), "type": dotted_name(value)} if fields else dotted_name(value)


def is_scalar(value: Any) -> bool:
    return value is None or isinstance(value, str | int | float)


def has_state(value: Any) -> bool:
    """Whether an object, or a class, has PyTorch's two methods for its state."""
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


def dotted_name(value: Any) -> str:
    """The dotted name of a class or function, or else of the value's class."""
    kind = value if hasattr(value, "__qualname__") else type(value)
    return f"{kind.__module__}.{kind.__qualname__}"


def public_fields(value: Any) -> dict[str, Any]:
    return {name: item for name, item in getattr(value, "__dict__", {}).items() if not name.startswith("_")}


def digest(value: Any) -> str:
    """A hash of a JSON value."""
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())


def _of_array(array: Any) -> Any:
    """A small array's values, or a large one's shape and hash."""
    if isinstance(array, torch.Tensor) and array.layout is not torch.strided:
        entries = array.to_sparse().coalesce()
        return [_of_array(entries.indices()), _of_array(entries.values())]
    shape = tuple(array.shape)
    if np.prod(shape) <= 16:
        return detailed(array.tolist())
    if isinstance(array, torch.Tensor):
        array = array.detach().cpu().contiguous().view(torch.uint8).numpy()
    if array.dtype.kind in "OU":
        return detailed(array.tolist())
    return f"{shape} values, {xxhash.xxh3_128_hexdigest(np.ascontiguousarray(array).view(np.uint8).data)}"
