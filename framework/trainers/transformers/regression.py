"""Trains a regressor as if its label were standardised, while the network itself predicts in the label's own unit.

So one learning rate suits prices and probabilities alike, and plain `from_pretrained` needs nothing to convert with.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import Trainer

from framework.core.errors import ConfigError


class RegressionTrainer(Trainer):  # type: ignore[misc]
    """A Trainer whose loss is a share of the label's variance, and whose last layer takes steps of the label's size."""

    def __init__(self, labels: NDArray[Any], **arguments: Any) -> None:
        super().__init__(**arguments)
        if self.args.label_smoothing_factor:
            raise ConfigError(
                "trainer.args.label_smoothing_factor is for classes, and this is a regression. Remove it."
            )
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


def _output_layer(model: Any) -> Any:
    """The last layer that is trained and gives one value. Under LoRA, that is a copy beside a frozen one."""
    layers = [layer for layer in model.modules() if isinstance(layer, torch.nn.Linear) and layer.out_features == 1]
    return [layer for layer in layers if layer.weight.requires_grad][-1]


def _centre_and_scale(layer: Any, labels: NDArray[Any]) -> tuple[float, float]:
    """A layer without a bias, as decoders have it, must reach the labels from 0."""
    values = labels.astype(np.float64)
    centre = 0.0 if layer.bias is None else float(values.mean())
    return centre, float(np.sqrt(np.mean((values - centre) ** 2))) or 1.0
