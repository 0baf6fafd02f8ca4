"""The plain attributes that training changes, which no `state_dict` holds.

Programs keep much there: a callback's counts, the outputs of an epoch's steps, the sums of a torchmetrics object, or a
weight that a hook anneals.
Only what differs from the start is stored, since the same program makes the rest again.
"""

import logging
import os
import random
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from framework.core.secrets import mask
from framework.trainers.torch import digests
from framework.trainers.torch.owners import Owners, is_helper
from framework.trainers.torch.state import fits
from framework.trainers.torch.values import is_scalar

log = logging.getLogger(__name__)

_SEQUENCES = (list, tuple, set, deque)
_MAPPINGS = (dict, Counter, OrderedDict, defaultdict)
_MOST_ITEMS = 10**5  # a longer collection is taken for data, and is known by its length alone
_MAX_DEPTH = 8

_Place = tuple[str, str]
"""The name of an object, and of one of its fields."""


class _Seen(NamedTuple):
    """A field as it once was."""

    signature: object
    value: Any


class Fields:
    """Finds, saves and loads the changed fields of the objects that `walk` lists.

    `model` gives the network, whose weights are stored elsewhere. `remedy` says how a program can carry a field over.
    """

    def __init__(self, walk: Callable[[], Owners], model: Callable[[], torch.nn.Module], remedy: str) -> None:
        self._walk = walk
        self._model = model
        self._remedy = remedy
        self._at_start = self._survey()
        self._after_hooks = self._at_start
        self._named: set[str] = set()

    def note_hooks(self) -> None:
        """Note what the hooks before training have made. A resume runs them too, so it need not be storable."""
        self._after_hooks = self._survey()

    def state(self) -> dict[str, Any]:
        owners = self._walk()
        weights = self._weights()
        changed, left = {}, []
        for place, value in _fields(owners):
            if _is_as_in(self._at_start, place, value, weights):
                continue
            if not _is_path(value) and _is_storable(value, weights) and not _holds_secret(place[1], value):
                is_on_device = any(isinstance(each, torch.Tensor) and not each.is_cpu for each in _leaves(value))
                changed[place] = (value, is_on_device)
                continue
            left.append(place)
            if not (_is_path(value) or _is_as_in(self._after_hooks, place, value, weights)):
                self._warn(".".join(map(str, place)))
        kept = {name: keeper.state_dict() for name, keeper in owners.keepers.items()}
        for name in [name for name, each in kept.items() if not fits(each) or _holds_secret(name, each)]:
            del kept[name]
            self._warn(name)
        return {"changed": changed, "left": left, "kept": kept}

    def load(self, stored: Mapping[str, Any], device: torch.device) -> None:
        owners = self._walk()
        weights = self._weights()
        known = {*stored["changed"], *stored["left"]}
        # The hooks that a resume runs again may have changed a field that the run had since set back.
        for place, value in list(_fields(owners)):
            if place in self._at_start and place not in known and not _is_as_in(self._at_start, place, value, weights):
                _put(owners.found[place[0]].fields, place[1], _copied(self._at_start[place].value))
        for (owner, name), (value, is_on_device) in stored["changed"].items():
            if owner in owners.found:
                moved = _copied(value, lambda tensor: tensor.to(device)) if is_on_device else value
                _put(owners.found[owner].fields, name, moved)
        for name in stored["kept"].keys() & owners.keepers.keys():
            owners.keepers[name].load_state_dict(stored["kept"][name])

    def _survey(self) -> dict[_Place, _Seen]:
        weights = self._weights()
        fields = _fields(self._walk())
        return {place: _Seen(_of_field(value, weights), _copied(value)) for place, value in fields}

    def _weights(self) -> set[int]:
        """The memory of the tensors that `state_dict` holds. A copy must never take the place of one of those."""
        tensors = self._model().state_dict().values()
        return {_memory(tensor) for tensor in tensors if isinstance(tensor, torch.Tensor)} - {0}

    def _warn(self, name: str) -> None:
        if name not in self._named:
            self._named.add(name)
            log.warning(
                "%s changes in training, and a checkpoint cannot hold it. If it shapes the model or a metric, "
                "a resume is exact only if %s carry it over.",
                name,
                self._remedy,
            )


def _fields(owners: Owners) -> Iterator[tuple[_Place, Any]]:
    for owner, (fields, names) in owners.found.items():
        yield from (((owner, name), fields[name]) for name in names)


def _is_as_in(survey: Mapping[_Place, _Seen], place: _Place, value: Any, weights: set[int]) -> bool:
    return place in survey and survey[place].signature == _of_field(value, weights)


def _of_field(value: Any, weights: set[int]) -> object:
    """A field's signature. What a helper or a network holds is an owner of its own."""
    return type(value) if is_helper(value) or isinstance(value, torch.nn.Module) else _signature(value, weights)


def _signature(value: Any, weights: set[int], depth: int = 0) -> object:
    """Something that is equal for a value only as long as that has not changed."""
    if is_scalar(value) or isinstance(value, np.generic):
        return repr(value)
    if isinstance(value, torch.Tensor):
        if _memory(value) in weights:
            return "weight"
        sample = digests.sample_of(value) if _memory(value) else None  # the counter misses writes through `.data`
        return id(value), value.is_inference() or value._version, sample
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size <= _MOST_ITEMS * 100:
        return digests.of_state(value)
    if isinstance(value, (*_SEQUENCES, dict)):
        if len(value) > _MOST_ITEMS or depth > _MAX_DEPTH:
            return id(value), len(value)
        items = value.items() if isinstance(value, dict) else value
        return [_signature(item, weights, depth + 1) for item in items]
    if isinstance(value, torch.nn.Module):  # in a plain list, it may be no layer of the model
        return _signature([*value.parameters(), *value.buffers()], weights, depth + 1)
    if is_helper(value):
        return [_signature(item, weights, _MAX_DEPTH) for item in vars(value).values() if not is_helper(item)]
    return _draws(value) or id(value)


def _draws(value: Any) -> str | None:
    """Where a random generator stands."""
    if isinstance(value, torch.Generator):
        return digests.of_tensor(value.get_state())
    if isinstance(value, np.random.Generator):
        return digests.of_state(value.bit_generator.state)
    if isinstance(value, np.random.RandomState):
        return digests.of_state(value.get_state())
    return repr(value.getstate()) if type(value) is random.Random else None


def _is_storable(value: Any, weights: set[int], depth: int = 0) -> bool:
    """Whether a checkpoint would give this value back as it is. Only a field itself keeps its kind of dict."""
    if isinstance(value, torch.Tensor):
        return type(value) is torch.Tensor and value.layout is torch.strided and _memory(value) not in weights
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    if type(value) in (*_SEQUENCES, *(_MAPPINGS[:2] if depth else _MAPPINGS)):
        items = value.items() if isinstance(value, dict) else value
        return depth <= _MAX_DEPTH and all(_is_storable(item, weights, depth + 1) for item in items)
    return value is None or type(value) in (bool, int, float, str, bytes, torch.dtype, torch.device)


def _is_path(value: Any) -> bool:
    """Whether a value is a place on this machine, which the next one must choose for itself."""
    return isinstance(value, os.PathLike) or (isinstance(value, str) and Path(value).is_absolute())


def _holds_secret(name: str, value: Any) -> bool:
    """Whether a field may hold a secret. Any URL may be one, as a webhook's is."""
    found = [leaf for leaf in _leaves(value) if isinstance(leaf, str)]
    if not found:
        return False
    texts = {name: _texts(value)}
    return any("://" in text for text in found) or bool(mask(texts) != texts)


def _texts(value: Any) -> Any:
    """A value as JSON, with nothing left but its keys and its text."""
    if isinstance(value, dict):
        return {str(key): _texts(item) for key, item in value.items()}
    if isinstance(value, _SEQUENCES):
        return [_texts(item) for item in value]
    return value if isinstance(value, str) else None


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, (*_SEQUENCES, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


def _copied(value: Any, convert: Callable[[torch.Tensor], torch.Tensor] | None = None, depth: int = 0) -> Any:
    """A value in new collections. Its tensors are the same ones, unless `convert` gives others."""
    if isinstance(value, torch.Tensor):
        return convert(value) if convert else value
    if type(value) not in (*_SEQUENCES, *_MAPPINGS) or len(value) > _MOST_ITEMS or depth > _MAX_DEPTH:
        return value
    if isinstance(value, dict):
        result = copy(value)
        for key, item in value.items():
            result[key] = _copied(item, convert, depth + 1)
        return result
    items = [_copied(item, convert, depth + 1) for item in value]
    return deque(items, value.maxlen) if isinstance(value, deque) else type(value)(items)


def _put(fields: MutableMapping[str, Any], name: str, value: Any) -> None:
    """Set a field. A list or a dict is filled where it is, since others may share it and it may be a defaultdict."""
    current = fields.get(name)
    if current is value:
        return
    if isinstance(current, list) and isinstance(value, list):
        current[:] = value
    elif isinstance(current, dict) and isinstance(value, dict):
        current.clear()
        for key, item in value.items():
            current[key] = item
    else:
        fields[name] = value


def _memory(tensor: torch.Tensor) -> int:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout is torch.strided
    return tensor.untyped_storage().data_ptr() if is_plain else 0
