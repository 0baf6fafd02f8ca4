"""Exports a Trainer's model as the folder that `save_pretrained` writes, from memory or from a checkpoint."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import PeftConfig, PeftModel, get_peft_model
from transformers import AutoConfig, PreTrainedModel, PreTrainedTokenizerBase, ProcessorMixin, Trainer
from transformers.utils import logging as transformers_logging

from framework.contracts import ModelFiles
from framework.contracts.model import SCHEMA_FILE
from framework.core import records
from framework.core.errors import ConfigError
from framework.trainers.torch.exports import MODEL, saved_by, unwrapped, weight_files
from framework.trainers.torch.overrides import overridden
from framework.trainers.torch.seeds import random_state_kept
from framework.trainers.torch.session import stored_state

_BESIDE = "beside"
"""A snapshot's folder for the export's files that training does not change, such as the tokenizer."""
_BLUEPRINT = "blueprint"
"""A snapshot's folder for what it takes to build the model again."""
_HOW = "how.json"
_PEFT_CARD = "README.md"  # a form with blanks, which would stand in for our card


class Exporter:
    """Exports one Trainer's model, with its tokenizer or processor."""

    def __init__(self, trainer: Trainer, schema: Mapping[str, Any], merges_adapters: bool) -> None:
        self._trainer = trainer
        self.merges = merges_adapters and has_adapters(unwrapped(trainer.model))
        """Whether adapters are merged into the export."""
        # Saved once and now, since a tokenizer remembers the padding of its last call.
        processor = trainer.processing_class or getattr(trainer.data_collator, "tokenizer", None)
        self._beside = saved_by(processor.save_pretrained) if processor is not None else ModelFiles()
        self._beside |= ModelFiles({SCHEMA_FILE: records.encode({**schema, "trainer": "transformers"})})
        self.companions = _within(_BESIDE, self._beside) | _within(_BLUEPRINT, saved_by(self._write_blueprint))
        """What `of_snapshot` needs beside the weights."""

    def files(self, best: Mapping[str, torch.Tensor]) -> ModelFiles:
        """The export of the model as it is now. One that `merges` takes the `best` weights, if there are any."""
        model: Any = unwrapped(self._trainer.model)
        if self.merges:
            model = deepcopy(model)
            model.load_state_dict(best, strict=False)
            model = model.merge_and_unload()
        return _saved(model) | self._beside

    def facts(self) -> dict[str, Any]:
        model = unwrapped(self._trainer.model)
        base = base_of(model)
        if not isinstance(base, PreTrainedModel):
            return {"library": "pytorch"}
        is_adapter = has_adapters(model) and not self.merges
        return {"library": "peft" if is_adapter else "transformers", "base_model": hub_id(base)}

    def _write_blueprint(self, folder: Path) -> None:
        model: Any = unwrapped(self._trainer.model)
        base = base_of(model)
        is_the_librarys = isinstance(base, PreTrainedModel) and type(base).__module__.startswith("transformers.")
        how = {"class": type(base).__name__ if is_the_librarys else None, "merges_adapters": self.merges}
        (folder / _HOW).write_text(json.dumps(how | {"name": getattr(base, "name_or_path", "")}))
        if isinstance(base, PreTrainedModel):
            base.config.to_json_file(folder / transformers.CONFIG_NAME)
            if base.can_generate():
                base.generation_config.to_json_file(folder / transformers.utils.GENERATION_CONFIG_NAME)
        if has_adapters(model):
            model.active_peft_config.save_pretrained(folder)


def of_snapshot(folder: Path) -> ModelFiles:
    """The export that a snapshot's files hold."""
    stored = stored_state(folder)
    weights = stored["modules"][MODEL]
    blueprint = folder / _BLUEPRINT
    how = json.loads((blueprint / _HOW).read_bytes())
    beside = ModelFiles.in_folder(folder / _BESIDE)
    kind = getattr(transformers, how["class"] or "", None)
    is_adapted = (blueprint / "adapter_config.json").exists()
    if not (isinstance(kind, type) and issubclass(kind, PreTrainedModel)):
        if is_adapted:
            raise ConfigError("This checkpoint adapts a model class of the program's own. Use the run's model instead.")
        files = ModelFiles.in_folder(blueprint)
        return files.only(files.keys() - {_HOW}) | ModelFiles(weight_files(weights)) | beside
    with random_state_kept():
        model = kind(AutoConfig.from_pretrained(blueprint))
        model.name_or_path = model.config.name_or_path = how["name"]
        restore_problem_type(model, stored)
        if model.can_generate():
            model.generation_config = transformers.GenerationConfig.from_pretrained(blueprint)
        if is_adapted:
            model = get_peft_model(model, PeftConfig.from_pretrained(blueprint))
    for name, tensor in model.state_dict(keep_vars=True).items():  # in their stored types, and still tied
        tensor.data = weights[name]
    return _saved(model.merge_and_unload() if is_adapted and how["merges_adapters"] else model) | beside


def restore_problem_type(model: Any, stored: Mapping[str, Any]) -> None:
    """Put the stored `problem_type` into a classifier's config.

    The classifier notes it only at its first batch, and an export without any further batch must have it too.
    """
    if stored["problem_type"]:
        model.config.problem_type = stored["problem_type"]


def has_adapters(model: torch.nn.Module) -> bool:
    return isinstance(model, PeftModel)


def base_of(model: Any) -> Any:
    """The model inside a peft model, or the model itself."""
    return model.get_base_model() if has_adapters(model) else model


def hub_id(model: PreTrainedModel) -> str | None:
    """The name by which a model was loaded from the Hub."""
    name: str = model.name_or_path
    return name if name and not (Path(name).is_absolute() or Path(name).exists()) else None


def has_tokenizer(trainer: Trainer) -> bool:
    is_one = isinstance(trainer.processing_class, PreTrainedTokenizerBase | ProcessorMixin)
    return is_one and hasattr(trainer.model, "config")


def _saved(model: torch.nn.Module) -> ModelFiles:
    if not isinstance(model, PreTrainedModel | PeftModel):
        return ModelFiles(weight_files(model.state_dict()))
    with _without_progress_bars(), _sets_in_order(model):
        files = saved_by(model.save_pretrained)
    return files.only(files.keys() - {_PEFT_CARD})


def _within(folder: str, files: ModelFiles) -> ModelFiles:
    return files.renamed(lambda name: f"{folder}/{name}")


@contextmanager
def _sets_in_order(model: Any) -> Iterator[None]:
    """peft writes a set such as `target_modules` in an order that differs from process to process."""
    with ExitStack() as stack:
        for config in model.peft_config.values() if has_adapters(model) else ():
            ordered = {name: sorted(value) for name, value in vars(config).items() if isinstance(value, set)}
            stack.enter_context(overridden(config, **ordered))
        yield


@contextmanager
def _without_progress_bars() -> Iterator[None]:
    was_enabled = transformers_logging.is_progress_bar_enabled()
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        if was_enabled:
            transformers_logging.enable_progress_bar()
