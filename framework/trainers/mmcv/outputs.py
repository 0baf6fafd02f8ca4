"""What a classifier's outputs mean, and how they become scores. It is settled once for a model, never by a batch."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from framework.core.errors import ConfigError

SETTING = "model_outputs"
"""The config's key that declares it."""
TO_SCORES: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "probabilities": lambda outputs: outputs,
    "logits": lambda outputs: outputs.softmax(1),
    "multi_label_logits": torch.sigmoid,
}
HOW_TO_DECLARE = (
    f"Set {SETTING} in its config to one of {', '.join(TO_SCORES)}, "
    'or add that value as "outputs" to the schema.json in a copy of the model.'
)
_TOLERANCE = 1e-3


def declared(value: Any) -> str | None:
    """The checked value of `model_outputs`, or None if the config does not set it."""
    if value is not None and value not in list(TO_SCORES):
        raise ConfigError(f"{SETTING} is {value!r}. Choose from: {', '.join(TO_SCORES)}.")
    return value and str(value)


def class_outputs(outputs: Any) -> torch.Tensor:
    """A network's outputs as a matrix with one row a sample and one column a class.

    It takes a tensor, a tuple that starts with one, or data samples with `pred_score`.
    """
    if isinstance(outputs, torch.Tensor):
        found = outputs
    elif isinstance(outputs[0], torch.Tensor):
        found = outputs[0] if outputs[0].ndim == 2 else torch.stack(outputs)
    else:
        found = torch.stack([each["pred_score"] if isinstance(each, Mapping) else each.pred_score for each in outputs])
    if found.ndim != 2 or found.shape[1] < 2:
        raise ValueError(f"its output has the shape {tuple(found.shape)}")
    return found.float().cpu()


def is_bounded(outputs: torch.Tensor) -> bool:
    """Whether all outputs lie between 0 and 1."""
    return not ((outputs < 0) | (outputs > 1 + _TOLERANCE)).any()


def is_normalised(outputs: torch.Tensor) -> bool:
    """Whether each row is a probability distribution."""
    return is_bounded(outputs) and not ((outputs.sum(1) - 1).abs() > _TOLERANCE).any()


def kind_of(network: nn.Module, probe: Callable[[], Any], has_binary_loss: bool) -> str:
    """Whether a model that declares nothing gives probabilities or logits. What stays in doubt is refused.

    `probe` runs the model on fixed images.
    """
    with _linear_outputs(network) as linear:
        returned = probe()
    outputs = class_outputs(returned)
    if is_normalised(outputs):
        return "probabilities"
    is_raw = any(each.numel() == outputs.numel() and torch.equal(each.reshape_as(outputs), outputs) for each in linear)
    if is_raw or not is_bounded(outputs):
        if has_binary_loss:
            raise ConfigError(f"This model gives logits, and was trained with a loss for each label. {HOW_TO_DECLARE}")
        return "logits"
    if not isinstance(returned[0], torch.Tensor):  # OpenMMLab's `pred_score`, here of a multi-label head
        return "probabilities"
    raise ConfigError(f"This model's outputs could be multi-label scores or logits. {HOW_TO_DECLARE}")


class LossWatch(TorchFunctionMode):
    """Notes whether the code inside it scores each label by itself. Softmax would be wrong for such logits."""

    def __init__(self) -> None:
        super().__init__()
        self._called: set[str] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._called.add(getattr(func, "__name__", ""))
        return func(*args, **(kwargs or {}))

    @property
    def is_binary(self) -> bool:
        binary = {"binary_cross_entropy", "binary_cross_entropy_with_logits", "multilabel_soft_margin_loss"}
        return bool(self._called & binary) and not self._called & {"cross_entropy", "log_softmax", "nll_loss"}


@contextmanager
def _linear_outputs(network: nn.Module) -> Iterator[list[torch.Tensor]]:
    """Collect what the linear layers give. Nothing bounds it, however small it happens to be."""
    found: list[torch.Tensor] = []
    with ExitStack() as stack:
        for layer in network.modules():
            if isinstance(layer, nn.Linear):
                stack.enter_context(layer.register_forward_hook(lambda _, __, out: found.append(out.float().cpu() + 0)))
        yield found
