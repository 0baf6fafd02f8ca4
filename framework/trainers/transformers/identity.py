"""What shapes the model that a Trainer makes, as the flat keys of a run's identity."""

from collections.abc import Mapping
from dataclasses import MISSING, fields
from enum import Enum
from importlib.metadata import version
from typing import Any
from weakref import WeakSet

import torch
from torch.optim.lr_scheduler import LRScheduler
from transformers import PreTrainedModel, Trainer, TrainingArguments

from framework.core.secrets import without_credentials
from framework.trainers.torch import digests, identity
from framework.trainers.torch.exports import unwrapped
from framework.trainers.torch.values import detailed, digest, public_fields
from framework.trainers.transformers.exports import base_of, has_adapters, hub_id
from framework.trainers.transformers.subclasses import added_fields

_MAIN = ("learning_rate", "per_device_train_batch_size", "gradient_accumulation_steps", "lr_scheduler_type", "seed")
_LENGTH = ("num_train_epochs", "max_steps")
# Where things go, what is shown, and how memory and time are spent.
_WITHOUT_EFFECT = (
    *("output_dir", "run_name", "project", "report_to", "trackio_", "hub_", "push_to_hub", "save_", "local_rank"),
    *("log_level", "log_on_each_node", "disable_tqdm", "debug", "skip_memory_metrics", "do_", "use_cpu", "ddp_"),
    *("dataloader_num_workers", "dataloader_p", "dataloader_multiprocessing_context", "torch_empty_cache_steps"),
    *("per_device_eval_batch_size", "eval_accumulation_steps", "activation_checkpointing", "gradient_checkpointing"),
    *("resume_from_checkpoint", "ignore_data_skip", "restore_callback_states_from_checkpoint", "accelerator_config"),
)
_ENDLESS_SCHEDULES = ("constant", "constant_with_warmup", "inverse_sqrt", "reduce_lr_on_plateau")
_SHARES_OF_THE_LENGTH = ("warmup_steps", "logging_steps", "eval_steps")
# Saving or training sets these.
_NOT_SETTINGS = ("_name_or_path", "architectures", "dtype", "transformers_version", "use_cache")
_NOT_ADAPTER_SETTINGS = ("auto_mapping", "base_model_name_or_path", "inference_mode", "peft_version", "revision")


made_by_trainers: WeakSet[Any] = WeakSet()
"""The optimisers that followed from a Trainer's arguments. In a second call they must not pass for the program's."""


def of_trainer(trainer: Trainer) -> dict[str, Any]:
    found = _under("args", _arguments(trainer)) | _of_model(unwrapped(trainer.model)) | _of_optimizer(trainer)
    collator = trainer.data_collator
    found |= _under("data_collator", {key: each for key, each in public_fields(collator).items() if _is_number(each)})
    found |= {
        "processes": trainer.args.world_size,
        "devices": max(trainer.args.n_gpu, 1),
        "class": type(trainer).__name__,
        "compute_loss_func": detailed(trainer.compute_loss_func),
    }
    return dict(without_credentials(found, ""))


def marks(trainer: Trainer) -> dict[str, Any]:
    """The validation data, and the numbers and tensors of a subclass. Those may be settings, or may be incidental."""
    datasets = trainer.eval_dataset if isinstance(trainer.eval_dataset, dict) else {"": trainer.eval_dataset}
    found: dict[str, Any] = {"the validation data": list(map(identity.samples_of, datasets.values()))}
    for name, value in added_fields(trainer).items():
        if not isinstance(value, str):
            content = value.state_dict() if isinstance(value, torch.nn.Module) else value
            found[f"{type(trainer).__name__}.{name}"] = digests.of_data(content)
    return found


def shown(trainer: Trainer) -> dict[str, Any]:
    """The arguments for the card."""
    return {name: _value(getattr(trainer.args, name)) for name in _MAIN}


def versions(trainer: Trainer) -> dict[str, str]:
    names = ["transformers", "accelerate", *(["peft"] if has_adapters(trainer.model) else [])]
    return {name: version(name) for name in names}


def _arguments(trainer: Trainer) -> dict[str, Any]:
    """The training arguments that shape the model.

    Those at their default are left out, so that a release of Transformers that adds one changes nothing.
    """
    args = trainer.args
    found = {}
    for field in fields(args):
        default = field.default if field.default_factory is MISSING else field.default_factory()
        value = getattr(args, field.name)
        is_set = value != default and (value or default or value == 0) and not field.name.startswith(_WITHOUT_EFFECT)
        if field.name in _MAIN or (is_set and field.name not in _LENGTH):
            found[field.name] = value
    found |= {name: value for name, value in added_fields(args).items() if _is_number(value)}
    if _length_shapes_steps(args, has_own_schedule=_has_own_scheduler(trainer)):
        found |= {"max_steps": args.max_steps} if args.max_steps > 0 else {"num_train_epochs": args.num_train_epochs}
    return found


def _length_shapes_steps(args: TrainingArguments, has_own_schedule: bool) -> bool:
    """Whether a longer run would have differed from its start, so that this one cannot be extended."""
    is_endless = has_own_schedule or args.lr_scheduler_type in _ENDLESS_SCHEDULES
    return not is_endless or any(0 < (getattr(args, name) or 0) < 1 for name in _SHARES_OF_THE_LENGTH)


def _of_model(model: Any) -> dict[str, Any]:
    base = base_of(model)
    if not isinstance(base, PreTrainedModel):
        return identity.of_module("model", model)
    parameters = [[name, list(each.shape), str(each.dtype)] for name, each in model.named_parameters()]
    trained = [name for name, each in model.named_parameters() if each.requires_grad]
    found = {
        "model": type(base).__name__,
        "model.name": hub_id(base),
        "model.parameters": f"{len(parameters)} tensors, {digest(parameters)[:12]}",
        "model.trained": f"{len(trained)} tensors, {digest(trained)[:12]}",
    }
    config = _without(base.config.to_diff_dict(), _NOT_SETTINGS)
    if config.get("problem_type") == "single_label_classification":  # the model notes it at its first batch
        del config["problem_type"]
    found |= _under("config", config)
    for name, adapter in model.peft_config.items() if has_adapters(model) else ():
        given = {key: value for key, value in _without(adapter.to_dict(), _NOT_ADAPTER_SETTINGS).items() if value}
        found |= _under("peft" if name == "default" else f"peft.{name}", given)
    return found


def _of_optimizer(trainer: Trainer) -> dict[str, Any]:
    """The optimiser and the scheduler that the program has made itself."""
    found: dict[str, Any] = {}
    if trainer.optimizer is not None and trainer.optimizer not in made_by_trainers:
        names = {id(parameter): name for name, parameter in trainer.model.named_parameters()}
        found |= identity.of_optimizer("optimizer", trainer.optimizer, names)
    if trainer.optimizer_cls_and_kwargs:
        found["optimizer_cls_and_kwargs"] = detailed(trainer.optimizer_cls_and_kwargs)
    if _has_own_scheduler(trainer):
        found |= identity.of_scheduler("scheduler", trainer.lr_scheduler)
    return found


def _has_own_scheduler(trainer: Trainer) -> bool:
    return isinstance(trainer.lr_scheduler, LRScheduler) and not trainer._created_lr_scheduler


def _without(settings: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {
        key: _without(value, names) if isinstance(value, dict) else value
        for key, value in settings.items()
        if key not in names
    }


def _under(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}.{name}": _value(value) for name, value in values.items()}


def _value(value: Any) -> Any:
    return detailed(value.value if isinstance(value, Enum) else value)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)
