"""Exports a network: as plain weights, or as the folder that its own library saves."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from framework.contracts import Content, ModelFiles
from framework.contracts.model import SCHEMA_FILE
from framework.core import records
from framework.core.scratch import temporary_folder
from framework.models.model_files import copy_of
from framework.trainers.torch.session import stored_state
from framework.trainers.torch.state import copied

WEIGHTS = "model.safetensors"
MODEL = "model"
"""The name of the network to export, among the `modules` of a session's state."""


def unwrapped(model: torch.nn.Module) -> torch.nn.Module:
    """The network inside `torch.compile` and the parallel wrappers, whose weights have their plain names."""
    while True:
        if isinstance(model, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel):
            model = model.module
        elif "_orig_mod" in model._modules:
            model = model.get_submodule("_orig_mod")
        else:
            return model


def weight_files(weights: Mapping[str, Any]) -> dict[str, Content]:
    """An export of plain weights, copied now. `load_state_dict` takes them as safetensors loads them."""
    tensors = {name: copied(value) for name, value in weights.items() if isinstance(value, torch.Tensor)}
    return {WEIGHTS: partial(save_file, tensors), SCHEMA_FILE: records.encode({"trainer": "torch"})}


def of_snapshot(folder: Path) -> dict[str, Content]:
    """The export of plain weights that a snapshot's files hold."""
    return weight_files(stored_state(folder)["modules"][MODEL])


def saved_by(save: Callable[[Path], object]) -> ModelFiles:
    """The files that a function such as `save_pretrained` writes into a folder."""
    with temporary_folder() as folder:
        save(folder)
        return copy_of(ModelFiles.in_folder(folder))
