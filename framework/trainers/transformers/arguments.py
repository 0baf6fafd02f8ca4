"""Turns `trainer.args` into TrainingArguments, which check neither their keys' spelling nor their values' types."""

import dataclasses
import sys
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from transformers import TrainingArguments

from framework.core.errors import ConfigError, nearest
from framework.core.validation import Faults, construct
from framework.trainers.torch import ranks
from framework.trainers.transformers import loading
from framework.trainers.transformers.settings import Settings

_USUAL_NAMES = {
    "lr": "learning_rate",
    "batch_size": "per_device_train_batch_size",
    "workers": "dataloader_num_workers",
    "warmup_ratio": "warmup_steps",
    "rank": "r",
    "alpha": "lora_alpha",
    "dropout": "lora_dropout",
}
_POSITIVE = ("per_device_train_batch_size", "per_device_eval_batch_size", "gradient_accumulation_steps", "max_steps")
_NOT_NEGATIVE = ("learning_rate", "weight_decay", "seed", "dataloader_num_workers")


def training_arguments(settings: Settings, folder: Path, validates: bool) -> Any:
    """The user's arguments over our defaults. `validates` says whether there are validation rows."""
    given = checked(TrainingArguments, settings.args, "trainer.args")
    for name, least in (dict.fromkeys(_POSITIVE, 1) | dict.fromkeys(_NOT_NEGATIVE, 0)).items():
        if given.get(name, least) < least:
            raise ConfigError(f"trainer.args.{name} is {given[name]}, but it should be at least {least}.")
    if not validates and (given.get("eval_strategy", "no") != "no" or given.get("eval_steps")):
        raise ConfigError("trainer.args asks for validation, and there are no rows for it. Set data.valid.")
    has_accelerator = torch.accelerator.is_available() and not given.get("use_cpu")
    defaults = {
        "eval_strategy": "no" if not validates else "steps" if given.get("eval_steps") else "epoch",
        "logging_steps": 1,
        "logging_nan_inf_filter": False,  # it would show a run that has diverged with its last good loss
        "dataloader_pin_memory": has_accelerator,
        "use_cpu": not has_accelerator,  # without it, ranks on a CPU would each train alone
    }
    if ranks.count() > 1 and not has_accelerator:
        defaults["ddp_backend"] = "gloo"
    ours = {
        "output_dir": str(folder),
        "num_train_epochs": settings.epochs,
        "report_to": [],
        "disable_tqdm": True,
        "save_strategy": "no",
        "remove_unused_columns": False,
        "label_names": ["labels"],
    }
    with loading.explained("trainer.args"):
        return TrainingArguments(**defaults | given | ours)


def checked(config: type, given: Mapping[str, Any], key: str) -> dict[str, Any]:
    """The values for the fields of a library's dataclass, in the types that it declares. Null means its default."""
    types = {field.name: field.type for field in dataclasses.fields(config) if field.init}
    faults = Faults()
    values = {}
    for name, value in given.items():
        if name not in types:
            match = _USUAL_NAMES[name] if _USUAL_NAMES.get(name) in types else nearest(name, types)
            hint = f"Did you mean '{match}'?" if match else f"The keys are those of {config.__name__}."
            faults.add(f"{key}.{name}: no such setting. {hint}")
        elif value is not None:
            with faults.gathered():
                one = dataclasses.make_dataclass("One", [(name, _resolved(config, types[name]))])
                values[name] = getattr(construct(one, {name: value}, key), name)
    faults.raise_any()
    return values


def _resolved(config: type, hint: Any) -> Any:
    """A field's annotation as a type. One that names what its module imports only for type checkers allows all."""
    try:
        one = dataclasses.make_dataclass("One", [("value", hint)])
        return typing.get_type_hints(one, vars(sys.modules[config.__module__]))["value"]
    except NameError:
        return Any
