"""Sees whether a checkpoint's tensors arrive in the model. MMEngine trains on if not one of them does."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from torch import Tensor, nn

from framework.core.errors import ConfigError

_BATCH_COUNTER = "num_batches_tracked"  # batch normalisation supplies its own if a checkpoint has none


@dataclass
class Load:
    """What became of one checkpoint."""

    name: str
    offered: set[int] = field(default_factory=set)
    """The `id` of each tensor of the layers that it was offered to."""
    filled: set[int] = field(default_factory=set)
    """Those of them for which it had values."""
    their_key: str | None = None
    our_key: str | None = None
    """It stays None if the checkpoint is never offered to a layer. The model's own code may copy from it by hand."""

    def note(self, layer: nn.Module, weights: Mapping[str, Any], prefix: str) -> None:
        """Note that a layer was offered these weights."""
        if not self.their_key and weights:
            self.their_key = _shown(*next(iter(weights.items())))
        for name, ours in chain(layer.named_parameters(recurse=False), layer.named_buffers(recurse=False)):
            if name == _BATCH_COUNTER or nn.parameter.is_lazy(ours):
                continue
            self.our_key = self.our_key or _shown(prefix + name, ours)
            theirs = weights.get(prefix + name)
            self.offered.add(id(ours))
            if isinstance(theirs, Tensor) and theirs.shape == ours.shape:
                self.filled.add(id(ours))

    def check(self, later: Sequence["Load"] = ()) -> None:
        """Raise ConfigError if nothing in the checkpoint fitted, unless `later` ones fill all that it was meant for."""
        left_random = self.offered.difference(*(load.filled for load in later))
        if left_random and not self.filled:
            raise ConfigError(
                f"No tensor of {self.name} fits the model, so it would train from random weights. "
                f"The checkpoint has {self.their_key or 'no keys'}, and the model has {self.our_key}. "
                "Save the weights under the model's keys, or give a Pretrained init_cfg the right prefix."
            )


@contextmanager
def observed(loads: list[Load]) -> Iterator[None]:
    """Within this block, what a layer is offered counts for the latest of `loads`.

    We listen at the layers, since some backbones rename a checkpoint's keys and load it without MMEngine.
    """
    original = nn.Module._load_from_state_dict
    earlier = len(loads)

    def load_layer(layer: nn.Module, weights: Any, prefix: str, *arguments: Any, **options: Any) -> None:
        original(layer, weights, prefix, *arguments, **options)  # first, since its hooks may rename keys
        if len(loads) > earlier:
            loads[-1].note(layer, weights, prefix)

    nn.Module._load_from_state_dict = load_layer  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        nn.Module._load_from_state_dict = original  # type: ignore[method-assign]


def _shown(key: str, value: Any) -> str:
    return f"{key!r} of shape {tuple(value.shape)}" if isinstance(value, Tensor) else repr(key)
