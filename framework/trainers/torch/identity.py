"""What shapes a model among PyTorch's own objects, as the flat keys of a run's identity."""

import inspect
import json
from collections.abc import Mapping
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.swa_utils import AveragedModel
from torch.utils.data import DataLoader, IterableDataset

from framework.core.errors import ConfigError
from framework.core.secrets import without_credentials
from framework.trainers.functions.fingerprint import fingerprint
from framework.trainers.torch import digests, feed, samplers
from framework.trainers.torch.owners import is_programs
from framework.trainers.torch.seeds import random_state_kept, reseed
from framework.trainers.torch.values import detailed, digest, is_scalar, public_fields

_KERNEL_CHOICES = ("capturable", "differentiable", "foreach", "fused")
_NOT_SCHEDULER_SETTINGS = {
    "optimizer",
    "verbose",
    "base_lrs",
    "last_epoch",
    "best",
    "num_bad_epochs",
    "cooldown_counter",
}
_SAMPLED = 16
_SAMPLER_SETTINGS = ("batch_size", "drop_last", "num_samples", "replacement", "seed", "shuffle", "weights")


def added_by_program(values: Mapping[str, Any]) -> dict[str, Any]:
    """The values of a program's `identity` argument."""
    described = without_credentials(detailed(values), "identity.")
    return {f"identity.{key}": value for key, value in described.items()}


def environment(model: torch.nn.Module) -> dict[str, str]:
    """What may change the arithmetic without being a setting."""
    parameter = next(model.parameters(), None)
    device = "cpu" if parameter is None else parameter.device.type
    return {"torch": str(torch.__version__), "device": device, "threads": str(torch.get_num_threads())}


def of_module(name: str, module: torch.nn.Module) -> dict[str, Any]:
    """A network's shape: each layer with its settings, and which parameters are trained."""
    found: dict[str, Any] = {}
    for path, layer in module.named_modules(prefix=name):
        is_torchs = type(layer).__module__.startswith("torch.")
        own = [*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)]
        shapes = [f"{key} {list(tensor.shape)} {str(tensor.dtype).removeprefix('torch.')}" for key, tensor in own]
        found[path] = ", ".join([torch_layer(layer) if is_torchs else type(layer).__name__, *shapes])
    if isinstance(module, AveragedModel) and inspect.isfunction(average := module.multi_avg_fn or module.avg_fn):
        captured = inspect.getclosurevars(inspect.unwrap(average)).nonlocals  # such as the decay
        found |= {f"{name}.{key}": value for key, value in captured.items() if isinstance(value, int | float)}
    frozen = [key for key, parameter in module.named_parameters() if not parameter.requires_grad]
    if frozen:
        found[f"{name}: frozen"] = f"{len(frozen)} tensors, {digest(frozen)[:12]}"
    return found


def numbers_in_layers(name: str, module: torch.nn.Module) -> dict[str, Any]:
    """The numbers among the fields of layers that are not PyTorch's own. Some are settings, and some are not."""
    return {
        f"{path}.{key}": value
        for path, layer in module.named_modules(prefix=name)
        if not type(layer).__module__.startswith("torch.")
        for key, value in public_fields(layer).items()
        if isinstance(value, int | float) and key != "training"
    }


def of_optimizer(name: str, optimizer: Optimizer, names: Mapping[int, str]) -> dict[str, Any]:
    """An optimiser's settings. `names` gives each parameter's name by its `id`."""
    if hasattr(optimizer, "consolidate_state_dict"):
        raise ConfigError("A sharded optimiser cannot be saved by one rank. Choose an ordinary one.")
    return {f"{name}.{key}": detailed(value) for key, value in optimizer_settings(optimizer, names).items()}


def optimizer_settings(optimizer: Optimizer, names: Mapping[int, str]) -> dict[str, Any]:
    groups = optimizer.param_groups
    found: dict[str, Any] = {}
    for key in sorted({key for group in groups for key in group} - {"params", *_KERNEL_CHOICES}):
        # A warm-up has already lowered the rate.
        values = [group.get(f"initial_{key}", group.get(key)) for group in groups]
        # Options that are off are left out, so that a release of PyTorch that adds one changes nothing.
        if not key.startswith("initial_") and any(value is not None and value is not False for value in values):
            found[key] = one_or_all(values)
    return found | {
        "type": type(optimizer).__name__,
        "parameters": digest([[names.get(id(parameter)) for parameter in group["params"]] for group in groups]),
    }


def of_scheduler(name: str, scheduler: Any) -> dict[str, Any]:
    """A scheduler's settings. A resume would otherwise overwrite new ones with the stored."""
    fields = public_fields(scheduler)
    found = {f"{name}.{key}": detailed(fields[key]) for key in fields.keys() - _NOT_SCHEDULER_SETTINGS}
    for number, function in enumerate(fields.get("lr_lambdas", ())):
        if inspect.isfunction(function) and is_programs(function.__module__):  # its name says nothing of its numbers
            found[f"{name}.lr_lambdas.{number}"] = f"code {fingerprint(function).digest}"
    for number, inner in enumerate(getattr(scheduler, "_schedulers", ())):
        found |= of_scheduler(f"{name}.{number}", inner)
    for key in ("_milestones", "_schedule_phases"):
        if hasattr(scheduler, key):
            found[f"{name}.{key[1:]}"] = detailed(getattr(scheduler, key))
    return found | {f"{name}.type": type(scheduler).__name__}


def of_loader(loader: Any) -> dict[str, Any]:
    """A loader's shape: how many batches of what size, and in which order. Its content does not count."""
    found: dict[str, Any] = {"batches": feed.length_of(loader)}
    if isinstance(loader, DataLoader):
        found |= {"samples": feed.length_of(loader.dataset), "generator": samplers.own_seed(loader)}
        _, *own, _ = samplers.parts_of(loader)
        for sampler in own:
            found |= {key: detailed(getattr(sampler, key)) for key in _SAMPLER_SETTINGS if hasattr(sampler, key)}
            found["generator"] = found["generator"] or samplers.own_seed(sampler)
        found.pop("num_samples", None)  # the number of batches says it
        if not isinstance(loader.dataset, IterableDataset):
            found["sampler"] = " of ".join(type(each).__name__ for each in own if type(each).__name__ != "BatchSampler")
        if not feed.has_indices(loader):
            found["num_workers"] = loader.num_workers  # each makes its own batches
    shape = {f"loader.{key}": value for key, value in found.items() if value is not None}
    return dict(json.loads(json.dumps(shape)))  # as it will be stored, so that the two compare equal


def sampled(loader: Any) -> str | None:
    """A hash of a few samples from all over a loader's data set, if it has indices and they can be hashed."""
    return samples_of(loader.dataset) if feed.has_indices(loader) else None


def samples_of(dataset: Any) -> str | None:
    length = None if isinstance(dataset, IterableDataset) else feed.length_of(dataset)
    if not length:
        return None
    with random_state_kept():
        reseed(0)
        try:
            return digests.of_data([dataset[index] for index in range(0, length, length // _SAMPLED + 1)])
        except (LookupError, TypeError, NotImplementedError):  # its sampler gives keys of another kind
            return None


def torch_layer(layer: torch.nn.Module) -> str:
    """One of PyTorch's own layers as text, such as `Dropout(p=0.1, inplace=False)`.

    Arguments at their default are left out, so that a release of PyTorch that adds one changes nothing.
    """
    shown = layer.extra_repr()
    arguments = [shown] if shown else []
    for name, parameter in inspect.signature(type(layer).__init__).parameters.items():
        value = vars(layer).get(name, parameter.default)
        is_named = inspect.isroutine(value)
        if (is_scalar(value) or is_named) and value != parameter.default and f"{name}=" not in shown:
            arguments.append(f"{name}={value.__name__ if is_named else value}")
    return f"{type(layer).__name__}({', '.join(arguments)})"


def one_or_all(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values
