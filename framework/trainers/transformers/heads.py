"""Gives a pretrained network the head that its task needs, and its LoRA adapter. Both draw from the global seed."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

import peft
import torch
from numpy.typing import NDArray
from peft.utils import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING
from transformers.pytorch_utils import Conv1D

from framework.core.errors import ConfigError
from framework.data.schema import Schema
from framework.trainers.transformers import loading, regression
from framework.trainers.transformers.arguments import checked
from framework.trainers.transformers.pretrained import Pretrained

log = logging.getLogger(__name__)

_SPREAD = 0.02  # of a new layer's weights, as in most of Transformers' configs


def predictor(
    kind: str, base: Pretrained, dtype: str, schema: Schema, labels: NDArray[Any], keeps_head: bool
) -> tuple[Any, list[str]]:
    """A classifier or regressor of the Auto class `kind`, and the names of the modules that make its head."""
    names = [str(value) for value in schema.classes] or [str(schema.label)]
    model, new = loading.network(
        kind,
        base.folder,
        base.name,
        dtype,
        id2label=dict(enumerate(names)),
        label2id={name: number for number, name in enumerate(names)},
        problem_type="single_label_classification" if schema.classes else "regression",
    )
    head = [name for name, part in model.named_children() if part is not model.base_model and list(part.parameters())]
    # A model that was pretrained on masked words may come without the layer that pools them.
    head += sorted({key.rpartition(".")[0] for key in new if ".pooler." in key})
    _check_whole(base, new if keeps_head else [key for key in new if not key.startswith(tuple(head))])
    if not keeps_head:
        _renew_output(model, head, len(names))
        if not schema.classes:
            regression.start_at(model, labels)
    return model, head


def language_model(base: Pretrained, dtype: str) -> Any:
    """A network that predicts each token from those before it."""
    model, new = loading.network("AutoModelForCausalLM", base.folder, base.name, dtype)
    # An encoder loads here too. It sees the token that it is to predict, so its loss falls and it learns nothing.
    with torch.no_grad(), loading.explained(f"Cannot run {base.name}"):
        one, other = (model(input_ids=torch.tensor([[5, 6, last]])).logits[0, :2] for last in (7, 8))
    if not torch.allclose(one, other, rtol=0, atol=1e-6):
        raise ConfigError(
            f"data.label is not set, which asks for a language model, but {base.name} reads in both directions. "
            "Add data.label=<column>, or choose a model such as distilbert/distilgpt2."
        )
    _check_whole(base, new)
    return model


def with_lora(model: Any, given: Mapping[str, Any], task: str | None, head: Collection[str]) -> Any:
    """The network with only an adapter and its `head` left to train. `task` is peft's name for what it does."""
    values = checked(peft.LoraConfig, given, "trainer.lora")
    values["modules_to_save"] = list(dict.fromkeys([*head, *(values.get("modules_to_save") or ())])) or None
    if model.config.model_type not in TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING:
        values["target_modules"] = values.get("target_modules") or "all-linear"
    values.setdefault("fan_in_fan_out", any(isinstance(layer, Conv1D) for layer in model.modules()))
    _check_names(model, values)
    if values.get("target_modules") == "all-linear":
        _check_has_linear(model, head)
    with loading.explained("trainer.lora"):
        adapted = peft.get_peft_model(model, peft.LoraConfig(task_type=task, **values))
    log.info("LoRA trains %s of %s parameters.", *(f"{count:,}" for count in adapted.get_nb_trainable_parameters()))
    return adapted


def _check_names(model: Any, values: Mapping[str, Any]) -> None:
    """Refuse a module that the network lacks. peft does so only if it finds none of a list."""
    layers = {f".{name}": layer for name, layer in model.named_modules()}
    for key in ("target_modules", "modules_to_save"):
        for name in values[key] if isinstance(values.get(key), list) else ():
            if not any(path.endswith(f".{name}") for path in layers):
                linear = {
                    p.rpartition(".")[2] for p, one in layers.items() if isinstance(one, torch.nn.Linear | Conv1D)
                }
                raise ConfigError(
                    f"trainer.lora.{key}: the model has no '{name}'. Its linear layers are {', '.join(sorted(linear))}."
                )


def _check_has_linear(model: Any, head: Collection[str]) -> None:
    """Refuse to adapt the linear layers of a network that has them only in its head, as a ResNet does."""
    in_head = tuple(f"{name}." for name in head)
    body = {path: layer for path, layer in model.named_modules() if not f"{path}.".startswith(in_head)}
    if not any(isinstance(layer, torch.nn.Linear | Conv1D) for layer in body.values()):
        names = sorted({path.rpartition(".")[2] for path, layer in body.items() if isinstance(layer, torch.nn.Conv2d)})
        raise ConfigError(
            "trainer.lora: the model has no linear layer to adapt outside its head. "
            f"Set trainer.lora.target_modules=[{','.join(names) or '<layer>'}], or remove trainer.lora."
        )


def _check_whole(base: Pretrained, absent: Collection[str]) -> None:
    """Refuse a model of which weights would start at random although they should be pretrained."""
    if absent:
        raise ConfigError(
            f"{base.name} lacks {len(absent)} weights that its config.json calls for, such as {min(absent)}, or has "
            "them in another shape. Choose a model that was pretrained for this, or save it again."
        )


def _renew_output(model: Any, head: Collection[str], width: int) -> None:
    """Draw the last layer anew, since a pretrained one of the same width stands for other classes."""
    for name in head:
        layers = [layer for layer in model.get_submodule(name).modules() if isinstance(layer, torch.nn.Linear)]
        if layers and (last := layers[-1]).out_features == width:
            torch.nn.init.normal_(last.weight, std=_SPREAD)
            if last.bias is not None:
                torch.nn.init.zeros_(last.bias)
