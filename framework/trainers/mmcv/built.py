"""The settings of a Runner's built parts, for a Runner that a program has put together itself."""

import logging
from collections.abc import Mapping
from typing import Any

import torch
from mmengine.dataset import DefaultSampler, InfiniteSampler
from mmengine.hooks import EarlyStoppingHook, EMAHook
from mmengine.runner import Runner
from torch.nn.modules.loss import _Loss
from torch.utils.data import BatchSampler

from framework.trainers.mmcv import parts
from framework.trainers.mmcv.fields import Fields
from framework.trainers.mmcv.usage import Usage
from framework.trainers.torch.identity import one_or_all, optimizer_settings, torch_layer
from framework.trainers.torch.values import public_fields

log = logging.getLogger(__name__)

_DESCRIBED_APART = ("dataset", "data_source", "sampler")


def settings(runner: Runner) -> tuple[dict[str, Any], dict[str, Any]]:
    """Two mappings of settings: those that shape the model, nested, and the doubtful ones by dotted key.

    The optimiser and the batches are always described, since a program may change them after a config.
    """
    fields = Fields()
    config = runner.cfg
    loop = runner.train_loop
    model = parts.model(runner)
    found: dict[str, Any] = {
        "optimizer": one_or_all([_optimiser(wrapper, model) for wrapper in parts.optimisers(runner)]),
        "train_dataloader": _loader(loop.dataloader, "train_dataloader", runner, fields),
        "train_cfg": {
            name: getattr(loop, name, None) for name in ("val_begin", "dynamic_intervals", "dynamic_milestones")
        },
        "loop": type(loop).__name__,
        "hooks": [_hook(hook) for hook in runner.hooks if isinstance(hook, EMAHook | EarlyStoppingHook)] or None,
        "frozen": [name for name, parameter in model.named_parameters() if not parameter.requires_grad] or None,
        "randomness": runner._randomness_cfg,
    }
    if runner._load_from != config.get("load_from"):
        found["load_from"] = runner._load_from
    if not isinstance(config.get("model"), Mapping):
        found["model"] = _layers(model, fields)
    if not config.get("param_scheduler"):
        found["param_scheduler"] = [_scheduler(each, runner) for each in parts.schedulers(runner)] or None
    if runner.val_loop:
        found["val_dataloader"] = _loader(runner.val_loop.dataloader, "val_dataloader", runner, fields)
        found["val_evaluator"] = [type(metric).__name__ for metric in runner.val_loop.evaluator.metrics]
    if fields.opaque:
        log.warning(
            "%s cannot be compared between runs. Choose another run name when it changes.", ", ".join(fields.opaque)
        )
    return found, fields.doubtful


def _optimiser(wrapper: Any, model: torch.nn.Module) -> dict[str, Any]:
    names = {id(parameter): name for name, parameter in model.named_parameters()}
    return optimizer_settings(wrapper.optimizer, names) | {
        "wrapper": type(wrapper).__name__,
        "accumulative_counts": getattr(wrapper, "_accumulative_counts", None),
        "clip_grad": getattr(wrapper, "clip_grad_kwargs", None),
        "clip_by": getattr(wrapper, "clip_func", None),
        "dtype": getattr(wrapper, "cast_dtype", None),
    }


def _scheduler(scheduler: Any, runner: Runner) -> dict[str, Any]:
    fields = _without(public_fields(scheduler), "optimizer", "verbose", "base_values", "last_step")
    if fields.get("end") == (runner.max_epochs if scheduler.by_epoch else runner.max_iters):
        del fields["end"]  # MMEngine's default, which must not keep a run from being extended
    return {**fields, "type": type(scheduler).__name__}


def _loader(loader: Any, key: str, runner: Runner, fields: Fields) -> dict[str, Any]:
    batches = loader.batch_sampler
    found = {name: getattr(batches, name, None) for name in ("batch_size", "drop_last")}
    if isinstance(runner.cfg.get(key), Mapping):
        return found
    if type(batches) is not BatchSampler:
        found["batch_sampler"] = fields.shaping(batches, f"{key}.batch_sampler", _DESCRIBED_APART)
    return found | {
        "sampler": _sampler(getattr(batches, "sampler", loader.sampler), f"{key}.sampler", runner, fields),
        "collate_fn": fields.shaping(loader.collate_fn, f"{key}.collate_fn"),
        "dataset": fields.shaping(loader.dataset, f"{key}.dataset"),
    }


def _sampler(sampler: Any, key: str, runner: Runner, fields: Fields) -> Any:
    skipped = ["dataset", "data_source", "epoch"]
    if isinstance(sampler, InfiniteSampler):  # we set both for each epoch
        skipped += ["seed", "indices"]
    elif isinstance(sampler, DefaultSampler):  # it draws a seed if it is given none
        skipped.append("seed")
        if sampler.shuffle and runner._randomness_cfg.get("seed") is not None:  # or else we set it
            fields.doubt(sampler.seed, f"{key}.seed")
    return fields.shaping(sampler, key, skipped)


def _layers(model: torch.nn.Module, fields: Fields) -> dict[str, Any]:
    """Each layer's settings, by its name in the model."""
    found: dict[str, Any] = {}
    usage = Usage()  # it grows from layer to layer, since one may read its parts' fields
    for name, layer in model.named_modules():
        layer_name = name or "itself"
        if type(layer).__module__.startswith("torch."):
            found[layer_name] = torch_layer(layer)
        else:
            usage = usage.with_code_of(type(layer))
            found[layer_name] = fields.of_layer(layer, f"model.{layer_name}", usage)
        for buffer, tensor in layer.named_buffers(recurse=False):
            if isinstance(layer, _Loss):  # its class weights
                found[f"{layer_name}.{buffer}"] = tensor
            elif isinstance(found[layer_name], dict):
                fields.doubt(tensor, f"model.{layer_name}.{buffer}")
    return found


def _hook(hook: Any) -> dict[str, Any]:
    fields = _without(public_fields(hook), "src_model", "ema_model", "wait_count", "best_score", "priority")
    return {**fields, "type": type(hook).__name__}


def _without(fields: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names}
