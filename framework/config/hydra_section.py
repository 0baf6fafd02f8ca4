"""The `hydra` section: which of its keys count here, and where our defaults differ from Hydra's."""

import os
import re
from collections.abc import Iterable

from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError

from framework.config.arguments import is_under
from framework.config.grammar import REMOVED, Setting
from framework.core.errors import ConfigError

SPACE = "hydra.sweeper.params"
UNWANTED_FOLDER = "././"
"""Stands in for a folder that nothing needs. Hydra makes its folders come what may, and this one exists.

It is spelled so that it differs from a user's own choice of the current folder.
"""

_BUILT_IN_PLUGIN = "hydra._internal.core_plugins."
_USUAL_FOLDER = re.compile(r"(outputs|multirun)/\$\{now:%Y-%m-%d}/\$\{now:%H-%M-%S}")
_USUAL_SUBFOLDER = "${hydra.job.num}"
_NAMES_A_FOLDER = re.compile(r"\$\{hydra:\s*(runtime\.output_dir|run\.dir|sweep\.|output_subdir)")

# The log is ours, since it hides secrets. Another working directory would move `runs`, and with it every checkpoint.
_NEVER = ("hydra.job.chdir", "hydra.verbose", "hydra.job_logging", "hydra.hydra_logging")
_ALWAYS = ("mode", "searchpath", "callbacks", "output", "output_subdir", "env", "job.env_set", "job.env_copy")


def is_hydras(key: str) -> bool:
    return key.startswith(("hydra.", "hydra/"))


def has_own_launcher(config: DictConfig) -> bool:
    """Whether the launcher is another than Hydra's basic one, which runs each job in this process."""
    return not str(config.hydra.launcher._target_).startswith(_BUILT_IN_PLUGIN)


def has_own_sweeper(config: DictConfig) -> bool:
    """Whether the sweeper is another than Hydra's basic one, which tries every combination."""
    return not str(config.hydra.sweeper._target_).startswith(_BUILT_IN_PLUGIN)


def apply(config: DictConfig, setting: Setting) -> bool:
    """Set one of Hydra's keys, and return whether Hydra has it. An unknown one is only worth a warning."""
    if is_under(setting.key, *_NEVER):
        return True
    parent, _, name = setting.key.rpartition(".")
    try:
        if setting.value is REMOVED:
            del OmegaConf.select(config, parent, default={})[name]
        else:
            OmegaConf.update(config, setting.key, setting.value, force_add=setting.adds)
    except (ConfigAttributeError, ConfigKeyError, KeyError, TypeError):
        return False
    return True


def copy_variables(config: DictConfig) -> None:
    """Do what `hydra.job.env_copy` asks for. Hydra has seen only the files' list, and not the command line's."""
    job = config.hydra.job
    for name in job.env_copy:
        if name not in os.environ:
            raise ConfigError(f"hydra.job.env_copy names {name}, which is not set. Set it, or remove it there.")
        job.env_set[name] = os.environ[name].replace("${", "\\${")


def check(config: DictConfig) -> None:
    """Raise ConfigError for the mistakes that Hydra would answer with a traceback, or with warnings alone."""
    for name, callback in config.hydra.callbacks.items():
        if not (isinstance(callback, DictConfig) and "_target_" in callback):
            raise ConfigError(f"hydra.callbacks.{name} names no class. Add hydra.callbacks.{name}._target_=<class>.")
    size = config.hydra.sweeper.get("max_batch_size")
    if isinstance(size, int) and size < 1:
        raise ConfigError(f"hydra.sweeper.max_batch_size is {size}, but it should be greater than 0.")


def settle(config: DictConfig, settings: object) -> None:
    """Turn off what stays ours, and Hydra's folders unless something needs them. `settings` are the job's own."""
    hydra = config.hydra
    hydra.job.chdir = False
    hydra.verbose = False
    hydra.job_logging = hydra.hydra_logging = {"root": None}

    is_sweep = hydra.mode == RunMode.MULTIRUN
    section = hydra.sweep if is_sweep else hydra.run
    is_wanted = (
        not _USUAL_FOLDER.fullmatch(str(section._get_node("dir")))
        or (is_sweep and str(section._get_node("subdir")) not in (_USUAL_SUBFOLDER, UNWANTED_FOLDER))
        or hydra.output_subdir not in (".hydra", None)
        or hydra.callbacks
        or _NAMES_A_FOLDER.search(str(settings))
        or (is_sweep and (has_own_launcher(config) or has_own_sweeper(config)))
    )
    if not is_wanted:
        section.dir = UNWANTED_FOLDER
        hydra.output_subdir = None


def without_effect(
    keys: Iterable[str], config: DictConfig, *, sweeps: bool, launches: bool, searches: bool
) -> list[str]:
    """Those of Hydra's keys and groups that do nothing in a command with these settings."""
    used = [*_ALWAYS, "sweeper" if sweeps else "run.dir"]
    if sweeps or launches:
        used.append("launcher")
    if sweeps or (launches and has_own_launcher(config)):
        used += ["sweep.dir", "sweep.subdir", "sweep.mode"]
    if (sweeps or launches) and has_own_launcher(config):
        used.append("job.name")
    if searches or not config.hydra.sweeper.get("params"):
        used.append(SPACE.removeprefix("hydra."))
    text = str(config)
    used += re.findall(r"\$\{hydra:\s*([\w.]+)", text)
    if "job.override_dirname}" in text:
        used.append("job.config")
    return [
        key for key in keys if is_hydras(key) and (is_under(key, *_NEVER) or not is_under(key[len("hydra.") :], *used))
    ]
