"""Turns a composed configuration into plain values, and into a copy that is safe to show."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from framework.config import limits, sealing, targets
from framework.config.explaining import explained
from framework.config.job import import_custom_modules
from framework.config.kinds import Kinds
from framework.core.errors import ConfigError
from framework.core.secrets import mask


def unresolved(config: DictConfig) -> dict[str, Any]:
    """The job's own settings as plain values, with their interpolations as they were written."""
    nodes = {str(key): config._get_node(key) for key in config if key != "hydra"}
    return {key: _written(node) for key, node in nodes.items()}


def resolved(config: DictConfig) -> dict[str, Any]:
    """The job's own settings as plain values. They hold secrets. `${hydra:...}` reads Hydra's current job."""
    own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    if "experiment" in own:
        raise ConfigError("The experiment's first line must be '# @package _global_', or its keys reach nothing.")
    OmegaConf.copy_cache(config, own)  # so that ${now:...} is one moment for all jobs
    sealing.remember_variables(own)
    with explained(), limits.bounded_interpolation():
        plain: Any = OmegaConf.to_container(own, resolve=True, throw_on_missing=True)
    OmegaConf.copy_cache(own, config)
    targets.replace_with_types(plain)
    return dict(plain)


@contextmanager
def as_job(config: DictConfig, number: int = 0) -> Iterator[None]:
    """Within this block, `${hydra:...}` reads this configuration as it will once its job has been launched."""
    if "${hydra:" not in str(unresolved(config)):
        yield
        return
    hydras = HydraConfig.instance()
    earlier = hydras.cfg
    config = config.copy()
    hydra = config.hydra
    hydra.job.id = str(number)
    hydra.job.num = number
    try:
        with explained():
            is_sweep = hydra.mode == RunMode.MULTIRUN
            parts = [hydra.sweep.dir, hydra.sweep.subdir] if is_sweep else [hydra.run.dir]
            hydra.runtime.output_dir = os.path.abspath(os.path.join(*map(str, parts)))  # noqa: PTH100, PTH118
        hydras.set_config(config)
        yield
    finally:
        hydras.cfg = earlier


def learn_secrets(config: DictConfig) -> None:
    """Remember the configuration's secrets, including those that only an interpolation or an annotation shows."""
    settings = unresolved(config)
    with suppress(ConfigError), as_job(config):  # building the job reports it
        settings = resolved(config)
    masked(settings)


def masked(config: Mapping[str, Any]) -> Any:
    """A copy of a configuration that is safe to show, although its job has not been built.

    The components' classes are imported, since their annotations say which values are secret.
    """
    with redirect_stdout(sys.stderr):  # what a module prints on import must not end up among the settings
        with suppress(ConfigError):
            import_custom_modules(config.get("custom_imports"))
        Kinds(config).remember_secrets()
    return mask(config)


def _written(node: Any) -> Any:
    return OmegaConf.to_container(node) if OmegaConf.is_config(node) else node._value()
