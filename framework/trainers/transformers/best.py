"""The best step's weights, for `load_best_model_at_end` and for an export that merges adapters."""

from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from transformers import Trainer

from framework.contracts import ModelFiles
from framework.trainers.torch import ranks
from framework.trainers.torch.exports import unwrapped
from framework.trainers.torch.state import copied
from framework.trainers.transformers.exports import has_adapters

_FILE = "best.safetensors"


class BestWeights:
    """Keeps them on rank 0, in place of the Trainer's own checkpoint folder."""

    def __init__(self, trainer: Trainer) -> None:
        self.files = ModelFiles()
        """The weights as a lasting file of the checkpoints."""
        self._trainer = trainer
        self.weights: dict[str, torch.Tensor] = {}

    def keep(self) -> None:
        """Copy the weights as they are now. Of a peft model, as in the Trainer, that is all but the frozen base."""
        if not ranks.is_leader():
            return
        model = unwrapped(self._trainer.model)
        parameters = model.named_parameters(remove_duplicate=False) if has_adapters(model) else []
        frozen = {name for name, parameter in parameters if not parameter.requires_grad}
        weights = model.state_dict().items()
        self._set({name: each for name, each in weights if isinstance(each, torch.Tensor) and name not in frozen})

    def restore(self, folder: Path) -> None:
        """Take them from a snapshot's files, if it has any."""
        if (folder / _FILE).exists():
            self._set(load_file(folder / _FILE))

    def put_back(self) -> None:
        """Load them into the model. All ranks must call it together."""
        if weights := ranks.from_leader(self.weights):
            unwrapped(self._trainer.model).load_state_dict(weights, strict=False)

    def _set(self, weights: dict[str, torch.Tensor]) -> None:
        self.weights = {name: copied(tensor) for name, tensor in weights.items()}
        self.files = ModelFiles({_FILE: partial(save_file, self.weights)})
