"""The settings of a Runner's built parts, for a Runner that a program has put together itself."""

from collections.abc import Mapping
from typing import Any

import torch
from mmengine.dataset import BaseDataset
from mmengine.hooks import EarlyStoppingHook, EMAHook
from mmengine.runner import Runner

from framework.trainers.mmcv import parts
from framework.trainers.mmcv.values import digest, dotted_name, is_scalar, public_fields

_KERNEL_CHOICES = ("capturable", "differentiable", "foreach", "fused")
_RANK_FIELDS = ("dataset", "data_source", "generator", "indices", "rank", "seed", "sampler")


def settings(runner: Runner) -> dict[str, Any]:
    """Nested. The optimiser and the batches are always described, since a program may change them after a config."""
    config, loop, model = runner.cfg, runner.train_loop, parts.model(runner)
    found: dict[str, Any] = {
        "optimizer": _one_or_all([_optimiser(wrapper, model) for wrapper in parts.optimisers(runner)]),
        "train_dataloader": _loader(loop.dataloader, config.get("train_dataloader")),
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
        found["model"] = {name or "itself": _layer(layer) for name, layer in model.named_modules()}
    if not config.get("param_scheduler"):
        found["param_scheduler"] = [_scheduler(each, runner) for each in parts.schedulers(runner)] or None
    if runner.val_loop:
        found["val_dataloader"] = _loader(runner.val_loop.dataloader, config.get("val_dataloader"))
        found["val_evaluator"] = [type(metric).__name__ for metric in runner.val_loop.evaluator.metrics]
    return found


def _optimiser(wrapper: Any, model: torch.nn.Module) -> dict[str, Any]:
    groups = wrapper.optimizer.param_groups
    names = {id(parameter): name for name, parameter in model.named_parameters()}
    found: dict[str, Any] = {}
    for key in sorted({key for group in groups for key in group} - {"params", *_KERNEL_CHOICES}):
        # A warm-up has already lowered the rate.
        values = [group.get(f"initial_{key}", group.get(key)) for group in groups]
        # Options that are off are left out, so that a release of PyTorch that adds one changes nothing.
        if not key.startswith("initial_") and any(value is not None and value is not False for value in values):
            found[key] = _one_or_all(values)
    return found | {
        "type": type(wrapper.optimizer).__name__,
        "parameters": digest([[names.get(id(parameter)) for parameter in group["params"]] for group in groups]),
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


def _loader(loader: Any, configured: Any) -> dict[str, Any]:
    batches = loader.batch_sampler
    sampler = getattr(batches, "sampler", loader.sampler)
    found = {name: getattr(batches, name, None) for name in ("batch_size", "drop_last")}
    if isinstance(configured, Mapping):
        return found
    return found | {
        "sampler": {**_without(public_fields(sampler), *_RANK_FIELDS), "type": type(sampler).__name__},
        "collate_fn": loader.collate_fn,
        "dataset": _dataset(loader.dataset),
    }


def _dataset(dataset: Any) -> Any:
    if not isinstance(dataset, BaseDataset):
        return dataset
    # Its serialised samples hold this machine's paths. The annotations and the listed files count in their place.
    fields = _without(public_fields(dataset), "data_bytes", "data_address", "data_list", "serialize_data")
    return {**fields, "indices": dataset._indices, "type": dotted_name(dataset)}


def _layer(layer: torch.nn.Module) -> Any:
    name = type(layer).__name__
    if type(layer).__module__.startswith("torch."):
        return f"{name}({layer.extra_repr()})"
    fields = {key: value for key, value in public_fields(layer).items() if key != "training" and _is_setting(value)}
    return {**fields, "type": name}


def _is_setting(value: Any) -> bool:
    """Tensors and other objects in a layer may have been drawn at random, before the Runner set the seed."""
    if isinstance(value, Mapping):
        return all(map(_is_setting, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_setting, value))
    return is_scalar(value) or hasattr(value, "__qualname__") or hasattr(value, "__fspath__")


def _hook(hook: Any) -> dict[str, Any]:
    fields = _without(public_fields(hook), "src_model", "ema_model", "wait_count", "best_score", "priority")
    return {**fields, "type": type(hook).__name__}


def _one_or_all(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values


def _without(fields: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names}
