"""Sorts the fields of a program's own objects into those that shape the model and those that only may.

A field shapes the model if the object's code reads it during training, and it is no path, time or generated name.
Another value there is refused. Any other field is doubtful, and another value there gets a warning.
"""

import logging
import os
import re
from collections.abc import Collection, Iterator, Mapping
from datetime import date
from numbers import Real
from typing import Any

import torch
from mmengine.dataset import BaseDataset
from torch.utils.data import Dataset, Sampler

from framework.trainers.mmcv.usage import Usage
from framework.trainers.torch.values import detailed, dotted_name, is_scalar

_MAX_DEPTH = 8
_MAX_ITEMS = 32
_INCIDENTAL_TEXT = re.compile(r"/|\.[A-Za-z]\w*$|\d{5}|\d:\d\d|\d{4}-\d\d-\d\d|[0-9a-f]{8}|^(cpu|cuda|mps)\b")
"""A path, a time, a generated id or a device."""
_CLOCK_UNITS = (1, 1e3, 1e6, 1e9)
_INPUT_FIELDS = ("ann_file", "data_prefix", "data_root")
# A BaseDataset's serialised samples hold this machine's paths. Its annotations and listed files count in their place.
_SERIALISED = ("data_address", "data_bytes", "data_list", "serialize_data", "_fully_initialized")
_MODULE_FIELDS = (*vars(torch.nn.Module()), "_is_init")


class Fields:
    """Describes objects as JSON, and collects on the side the fields that are doubtful or cannot be compared."""

    def __init__(self) -> None:
        self.doubtful: dict[str, Any] = {}
        """JSON values by dotted key."""
        self.opaque: list[str] = []
        """The keys of values that are in use, and that show nothing to compare."""

    def shaping(self, value: Any, key: str, skipped: Collection[str] = ()) -> Any:
        """The part of a value that shapes the model, as JSON. The rest is noted under `key`."""
        if _has_fields(value):
            return self._of_object(value, key, Usage(), (), skipped)
        return self._of_value(value, key, Usage(), ())

    def of_layer(self, layer: torch.nn.Module, key: str, usage: Usage) -> dict[str, Any]:
        """The fields of a user's layer that shape the model.

        Tensors and other objects in a layer are doubtful: they may be drawn before the Runner sets the seed.
        """
        found = {}
        for name, value in vars(layer).items():
            if name in _MODULE_FIELDS:
                continue
            if name in ("init_cfg", "pretrained") and _is_plain(value):
                found[name] = detailed(value)
            elif usage.is_setting(name) and _is_plain(value):
                found[name] = self._of_value(value, f"{key}.{name}", usage, ())
            else:
                self.doubt(value, f"{key}.{name}")
        return {**found, "type": type(layer).__name__}

    def doubt(self, value: Any, key: str) -> None:
        """Record a value as doubtful."""
        self.doubtful[key] = self._detailed(value, key)

    def _of_object(
        self, value: Any, key: str, usage: Usage, parents: tuple[int, ...], skipped: Collection[str] = ()
    ) -> dict[str, Any]:
        usage = usage.with_code_of(type(value))
        found = {}
        is_mmengines = isinstance(value, BaseDataset)
        for name, item in vars(value).items():
            # The private fields of other objects are often a library's, and differ from process to process.
            is_own = isinstance(value, Dataset | Sampler) or not parents or not name.startswith("_")
            if name in skipped or (is_mmengines and name in _SERIALISED):
                continue
            if isinstance(value, torch.nn.Module) and name in _MODULE_FIELDS and name != "_modules":
                continue
            if is_mmengines and name in _INPUT_FIELDS:
                found[name] = detailed(item)
            elif usage.is_setting(name) and is_own:
                found[name] = self._of_value(item, f"{key}.{name}", usage, (*parents, id(value)))
            else:
                self.doubt(item, f"{key}.{name}")
        return {**found, "type": dotted_name(value)}

    def _of_value(self, value: Any, key: str, usage: Usage, parents: tuple[int, ...]) -> Any:
        if id(value) in parents or len(parents) > _MAX_DEPTH or isinstance(value, logging.Logger):
            return None
        if _has_fields(value):
            return self._of_object(value, key, usage, parents)
        inside = (*parents, id(value))
        if isinstance(value, Mapping) and len(value) <= _MAX_ITEMS:
            return {str(name): self._of_value(item, f"{key}.{name}", usage, inside) for name, item in value.items()}
        if isinstance(value, list | tuple) and len(value) <= _MAX_ITEMS and any(map(_has_fields, value)):
            return [self._of_value(item, f"{key}.{number}", usage, inside) for number, item in enumerate(value)]
        details = self._detailed(value, key)
        if _is_incidental(value) or any(map(_is_location, _texts(details))):
            self.doubtful[key] = details
            return None
        if _is_opaque(value, details):
            self.opaque.append(key)
        return details

    def _detailed(self, value: Any, key: str) -> Any:
        if isinstance(value, date | torch.device):
            return str(value)
        if isinstance(value, torch.Generator):
            return value.initial_seed()
        try:
            return None if isinstance(value, logging.Logger) else detailed(value)
        except Exception:  # any object may be here, and none may keep the program from training
            self.opaque.append(key)
            return None


def _has_fields(value: Any) -> bool:
    """Whether it is an ordinary object, and no container, array or function."""
    is_data = isinstance(value, Mapping | list | tuple | torch.Tensor | os.PathLike) or hasattr(value, "__array__")
    is_named = hasattr(value, "__qualname__") or type(value).__module__ == "functools" or hasattr(value, "_value_")
    return bool(getattr(value, "__dict__", None)) and not (is_data or is_named or isinstance(value, logging.Logger))


def _is_plain(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return all(map(_is_plain, value.values() if isinstance(value, Mapping) else value))
    return is_scalar(value) or hasattr(value, "__qualname__") or isinstance(value, os.PathLike)


def _is_incidental(value: Any) -> bool:
    """Whether a value looks like a path, a time, a generated id or a device, which differ between attempts."""
    if isinstance(value, str):
        return bool(_INCIDENTAL_TEXT.search(value))
    if isinstance(value, Real):  # a clock's reading between 2017 and 2065
        return any(1.5e9 * unit < float(value) < 3e9 * unit for unit in _CLOCK_UNITS)
    return isinstance(value, os.PathLike | date | torch.device | torch.Generator)


def _is_location(text: str) -> bool:
    """Whether a text is an absolute path that names no file.

    The files in a list count by their content, but such a path says only where things lie.
    """
    return os.path.isabs(text) and not os.path.isfile(text)  # noqa: PTH113, PTH117


def _is_opaque(value: Any, details: Any) -> bool:
    """Whether only its class is known, as of a connection. An object with an empty `__dict__` has nothing to hide."""
    is_bare = not (hasattr(value, "__qualname__") or hasattr(value, "__dict__") or type(value).__module__ == "_thread")
    return is_bare and details == dotted_name(value)


def _texts(details: Any) -> Iterator[str]:
    if isinstance(details, dict | list):
        for item in details.values() if isinstance(details, dict) else details:
            yield from _texts(item)
    elif isinstance(details, str):
        yield details
