"""Trains a regressor as if its label were standardised, while the network itself predicts in the label's own unit.

So one learning rate suits prices and probabilities alike, and plain `from_pretrained` needs nothing to convert with.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from framework.core.errors import ConfigError
from framework.trainers.transformers.validation import FineTuner

_COARSEST_STEP = 0.1  # between two values that the network can give, in the labels' standard deviations
_FARTHEST_MEAN = 10  # from 0, in the same unit, for a last layer without a bias
_REDUCED = {
    "bf16": torch.bfloat16,
    "bf16_full_eval": torch.bfloat16,
    "fp16": torch.float16,
    "fp16_full_eval": torch.float16,
}


class RegressionTrainer(FineTuner):
    """A Trainer whose loss is a share of the label's variance, and whose last layer takes steps of the label's size."""

    def __init__(self, labels: NDArray[Any], **arguments: Any) -> None:
        super().__init__(**arguments)
        if self.args.label_smoothing_factor:
            raise ConfigError(
                "trainer.args.label_smoothing_factor is for classes, and this is a regression. Remove it."
            )
        _check_reach(_output_layer(self.model), self.args, labels)
        _, self._scale = _centre_and_scale(_output_layer(self.model), labels)

    def compute_loss(self, *arguments: Any, **keywords: Any) -> Any:
        found = super().compute_loss(*arguments, **keywords)
        return (found[0] / self._scale**2, found[1]) if isinstance(found, tuple) else found / self._scale**2

    def create_optimizer(self, *arguments: Any, **keywords: Any) -> Any:
        is_new = self.optimizer is None
        optimizer = super().create_optimizer(*arguments, **keywords)
        last = set(_output_layer(self.model).parameters())
        for group in list(optimizer.param_groups) if is_new else ():
            if moved := [parameter for parameter in group["params"] if parameter in last]:
                group["params"] = [parameter for parameter in group["params"] if parameter not in last]
                rates = {"lr": group["lr"] * self._scale, "weight_decay": group["weight_decay"] / self._scale}
                optimizer.add_param_group({"params": moved, **rates})
        return optimizer


def start_at(model: Any, labels: NDArray[Any]) -> None:
    """Move a new output layer to the labels' mean and scale."""
    layer = _output_layer(model)
    centre, scale = _centre_and_scale(layer, labels)
    with torch.no_grad():
        layer.weight *= scale
        if layer.bias is not None:
            layer.bias.fill_(centre)


def _check_reach(layer: Any, args: Any, labels: NDArray[Any]) -> None:
    """Refuse labels that the last layer could not tell apart."""
    mean, spread = float(labels.mean(dtype=np.float64)), float(labels.std(dtype=np.float64))
    if not spread:
        return
    found = f"The labels have a mean of {mean:.6g} and a standard deviation of {spread:.3g}"
    if layer.bias is None and abs(mean) > _FARTHEST_MEAN * spread:
        raise ConfigError(
            f"{found}, and this model's last layer has no bias with which to get there from 0. "
            "Centre the labels by subtracting their mean, or choose an encoder such as BERT."
        )
    reduced = {f"trainer.args.{name}": dtype for name, dtype in _REDUCED.items() if getattr(args, name)}
    if layer.weight.dtype in _REDUCED.values():
        reduced["trainer.dtype"] = layer.weight.dtype
    for key, dtype in reduced.items():
        kind = torch.finfo(dtype)
        if kind.eps * max(abs(mean), kind.tiny) > _COARSEST_STEP * spread or float(np.abs(labels).max()) > kind.max:
            raise ConfigError(
                f"{found}, which the 16 bits of {key} cannot resolve. Remove that setting, or standardise the labels."
            )


def _output_layer(model: Any) -> Any:
    """The last layer that is trained and gives one value. Under LoRA, that is a copy beside a frozen one."""
    layers = [layer for layer in model.modules() if isinstance(layer, torch.nn.Linear) and layer.out_features == 1]
    return [layer for layer in layers if layer.weight.requires_grad][-1]


def _centre_and_scale(layer: Any, labels: NDArray[Any]) -> tuple[float, float]:
    """A layer without a bias, as decoders have it, must reach the labels from 0."""
    values = labels.astype(np.float64)
    centre = 0.0 if layer.bias is None else float(values.mean())
    return centre, float(np.sqrt(np.mean((values - centre) ** 2))) or 1.0
