"""MMEngine configs: reading a user's, fitting one to a durable run, and building its Runner."""

import logging
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import torch
from mmengine.config import Config
from mmengine.runner import Runner

from framework.core.errors import ConfigError, suggest
from framework.trainers.mmcv import credentials, identity, ignored, starting_weights
from framework.trainers.mmcv.arrivals import Load
from framework.trainers.torch import ranks

log = logging.getLogger(__name__)

_PYTHON_VALUE = re.compile(r"None|\(.*,.*\)")
_OLD_KEYS = ("optimizer_config", "lr_config", "checkpoint_config", "total_epochs", "log_config", "workflow")
_OTHER_KEYS = "default_hooks env_cfg log_level log_processor model_wrapper_cfg compile visualizer"


def read(path: Path) -> Config:
    """Read a user's config file. One for mmcv 1.x is refused."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # for its custom_imports
    with _explained(f"trainer.config: cannot read {path}"):
        config = Config.fromfile(str(path))
    if "train_dataloader" not in config and (old := [key for key in _OLD_KEYS if key in config]):
        raise ConfigError(
            f"{path} is an mmcv 1.x config: it sets {', '.join(old)}. Migrate it to MMEngine's train_dataloader, "
            "optim_wrapper, param_scheduler and train_cfg."
        )
    return config


def adjust(config: Config, options: Mapping[str, Any], epochs: int | None, seed: int | None, work_dir: Path) -> None:
    """Apply the trainer's settings to a config in place, and turn off MMEngine's own checkpoints and resuming."""
    known = [*config, *identity.KEYS, *_OTHER_KEYS.split()]
    for key in options:
        if key.partition(".")[0] not in known:
            raise ConfigError(f"trainer.cfg_options.{key}: the config has no such key. {suggest(key, known)}")
    with _explained("trainer.cfg_options"):
        config.merge_from_dict(dict(options))
    with _explained("trainer.config"):
        credentials.mask_secrets(config)
    before = dict(config.items())
    if missing := [key for key in ("model", "train_dataloader", "train_cfg", "optim_wrapper") if not config.get(key)]:
        raise ConfigError(f"trainer.config has no {missing[0]}, which MMEngine needs for training. Add it.")
    if epochs and "max_iters" in config.train_cfg:
        raise ConfigError("This config counts iterations. Set trainer.cfg_options.train_cfg.max_iters, not epochs.")
    if epochs:
        config.train_cfg.max_epochs = epochs
    randomness = config.get("randomness") or {}
    config.randomness = {**randomness, "seed": (randomness.get("seed") or 0) if seed is None else seed}
    config.default_hooks = {**(config.get("default_hooks") or {}), "checkpoint": None}
    config.work_dir = str(work_dir)
    config.resume = False
    config.launcher = "pytorch" if ranks.count() > 1 else "none"
    if ranks.count() > 1 and not torch.cuda.is_available():  # MMEngine would name a GPU
        wrapper = {"broadcast_buffers": False, "find_unused_parameters": config.get("find_unused_parameters", False)}
        config.model_wrapper_cfg = {**wrapper, **(config.get("model_wrapper_cfg") or {}), "device_ids": None}
    config.experiment_name = uuid4().hex  # or two jobs that start in one second would share a logger
    config.log_level = options.get("log_level", "WARNING")
    if ranks.is_leader():
        ignored.overridden_keys(before, config)
        _warn_of_python_values(options, "trainer.cfg_options")


def build_runner(config: Config) -> Runner:
    """Build a config's Runner.

    It also builds the parts that MMEngine would leave until training, so that their faults come first.
    """
    with _explained("MMEngine cannot build this configuration"):
        loads: list[Load] = []
        with starting_weights.weights_only(loads):  # some layers read theirs as they are built
            runner = Runner.from_cfg(config)
        if loads:  # their URLs are in a log file that did not exist before
            credentials.scrub_work_dir(runner)
        starting_weights.load_safely(runner, loads)
        _ = next(iter(runner.train_loop.dataloader.dataset)), runner.val_loop
        runner.optim_wrapper = runner.build_optim_wrapper(runner.optim_wrapper)
    return runner


def _warn_of_python_values(value: Any, key: str) -> None:
    """Warn of text such as `None` or `(1,2)`, which MMEngine's own --cfg-options would take for a Python value."""
    if isinstance(value, Mapping | list):
        for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            _warn_of_python_values(item, f"{key}.{name}")
    elif isinstance(value, str) and _PYTHON_VALUE.fullmatch(value):
        log.warning("%s is the text '%s'. Write null for None, and [1,2] for a tuple.", key, value)


@contextmanager
def _explained(what: str) -> Iterator[None]:
    """Turn any error into a ConfigError that begins with `what`."""
    try:
        yield
    except ConfigError:
        raise
    except Exception as error:
        reason = str(error).partition("More details can be found")[0].strip()[:500]
        raise ConfigError(f"{what}: {type(error).__name__}: {reason}") from error
