"""All that shapes a Runner's model, as flat keys.

A setting keeps its dotted key. If it names an input, it counts by content under `files.`. What the settings of
`_SHAPING` do not show goes under `runner.`.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from typing import Any

from mmengine.runner import Runner

from framework.core.errors import ConfigError
from framework.core.secrets import for_export, without_credentials
from framework.trainers.mmcv import parts
from framework.trainers.mmcv.classifier import ListedImages
from framework.trainers.mmcv.inputs import FileAccess, Inputs
from framework.trainers.mmcv.outputs import SETTING
from framework.trainers.torch.values import detailed, digest, dotted_name, is_scalar

_SHAPING = (
    "auto_scale_lr",
    "custom_hooks",
    "load_from",
    "model",
    "optim_wrapper",
    "param_scheduler",
    "randomness",
    "train_cfg",
    "train_dataloader",
    "val_dataloader",
    "val_evaluator",
)
_ALSO_SHAPING = ("data_preprocessor", "default_scope", "efficient_conv_bn_eval", "sync_bn", "val_cfg", SETTING)
KEYS = (*_SHAPING, *_ALSO_SHAPING)

_LENGTH = ("max_epochs", "max_iters")
_SPEED = ("num_workers", "persistent_workers", "pin_memory", "prefetch_factor")
_NOT_SHAPING = {
    *(f"train_cfg.{name}" for name in _LENGTH),
    *(f"{side}_dataloader.{name}" for side in ("train", "val") for name in _SPEED),
}
_REPORTING_HOOKS = ("checkpoint", "logger", "runtime_info", "timer", "visualization")
_MAX_ITEMS = 32
_LONGEST_VALUE = 400


def identity(runner: Runner, extra: Mapping[str, Any], access: FileAccess) -> dict[str, Any]:
    """A Runner's identity, by dotted key. `extra` are further nested JSON settings, which go under `runner.`."""
    config = runner.cfg
    datasets = {"train_dataloader": runner.train_dataloader.dataset}
    if runner.val_loop:
        datasets["val_dataloader"] = runner.val_loop.dataloader.dataset
    shaping = without_credentials({key: config[key] for key in _SHAPING if config.get(key) is not None})
    others = {key: config.get(key) for key in _ALSO_SHAPING} | {"default_hooks": _shaping_hooks(config)}
    settings = dict(_configured(shaping))
    settings |= _flat(without_credentials(detailed(others) | dict(extra)), "runner")
    for key, dataset in datasets.items():
        if isinstance(dataset, ListedImages):  # a scratch file, whose images count as `data.train` and `data.valid`
            settings.pop(f"{key}.dataset.list_file", None)
            access = replace(access, reads=access.reads and access.reads - dataset.files())

    contents = Inputs(settings, datasets, access).by_content()
    contents = {key.removeprefix("runner."): value for key, value in contents.items()}
    settings = {key: value for key, value in settings.items() if key.removeprefix("runner.") not in contents}
    settings |= {f"files.{key}": value for key, value in contents.items()}
    shapes = [(name, tuple(tensor.shape)) for name, tensor in parts.model(runner).state_dict().items()]
    return {
        "model.shapes": sha256(repr(shapes).encode()).hexdigest()[:16],
        **{key: _shortened(key, value) for key, value in settings.items()},
    }


def marks(doubtful: Mapping[str, Any], access: FileAccess) -> dict[str, str]:
    """A digest for each field that is no part of the identity, by which a checkpoint can tell that it has changed."""
    values = dict(doubtful)
    with suppress(ConfigError):  # a file is gone or unreadable, as may happen in a folder that holds no input
        values |= Inputs(doubtful, {}, replace(access, reads=None)).by_content()
    # No credential leaves even a hash.
    return {key: digest(value) for key, value in values.items() if not _is_credential(key, value)}


def _is_credential(key: str, value: Any) -> bool:
    return not for_export({key.rpartition(".")[2]: value})[0]


def _configured(settings: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A config's settings that shape the model, as pairs of a dotted key and a JSON value."""
    for name, value in settings.items():
        key = f"{prefix}{name}"
        if isinstance(value, list | tuple) and any(isinstance(item, Mapping) for item in value):
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            yield from _configured(value, f"{key}.")
        elif key in _NOT_SHAPING:
            continue
        elif value is None:  # it may turn off what is on by default
            yield f"runner.{key}", "None"
        elif name in (*_LENGTH, *_SPEED):  # here it belongs to a part, such as a hook that anneals a weight
            yield f"runner.{key}", detailed(value)
        else:
            outline = _outlined(value)
            yield key, outline
            details = detailed(value)
            if details != outline and not isinstance(value, float):
                yield from _flat(without_credentials(details, f"{key}."), f"runner.{key}")


def _outlined(value: Any) -> Any:
    """A value as JSON, with objects named by their class alone."""
    if isinstance(value, Mapping):
        return {str(key): _outlined(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_outlined(item) for item in value]
    return value if is_scalar(value) else dotted_name(value)


def _flat(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and len(value) <= _MAX_ITEMS and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _flat(item, f"{key}.{name}")
    elif value is not None:
        yield key, value


def _shaping_hooks(config: Mapping[str, Any]) -> dict[str, Any]:
    hooks = config.get("default_hooks") or {}
    return {name: "None" if hook is None else hook for name, hook in hooks.items() if name not in _REPORTING_HOOKS}


def _shortened(key: str, value: Any) -> Any:
    """A value, or its digest if it is long. A built object may hold a whole data set."""
    is_long = key.startswith(("runner.", "files.")) and len(json.dumps(value)) > _LONGEST_VALUE
    return digest(value) if is_long else value
