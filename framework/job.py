"""Checks a configuration and builds its components, before any input is read or anything is stored."""

import importlib
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from framework.contracts import Hook, Job, Task
from framework.errors import ConfigError, suggest
from framework.registry import HOOKS, RETENTION, TASKS, TRAINERS
from framework.secrets import mask, remember_environment
from framework.settings import DataSettings, ModelSettings, MonitorSettings, RunSettings
from framework.storage import Storage
from framework.validation import Faults, construct


def build_job(config: Mapping[str, Any], sweep: Counter[str] | None = None) -> tuple[Task, Job]:
    """Raises one ConfigError that lists every fault found."""
    remember_environment()
    mask(config)
    _import_custom_modules(config.get("custom_imports"))

    faults, parts = Faults(), {}
    known = [*_SECTIONS, *_OTHER_SECTIONS]
    for key in config:
        if key not in known:
            faults.add(f"{key}: no such setting. {suggest(key, known)}")
    for key, build in _SECTIONS.items():
        with faults.gathered():
            parts[key] = build({} if config.get(key) is None else config[key], key)
    faults.raise_any()
    task, job = parts.pop("task"), Job(config=config, sweep=sweep, **parts)
    for hook in job.hooks.values():
        hook.bind(job)
    return task, job


def sound_hooks(config: Mapping[str, Any]) -> list[Hook]:
    """The hooks that can be built from settings that have faults, so that they can tell of the failure."""
    hooks, settings = [], config.get("hooks")
    for hook in settings.values() if isinstance(settings, Mapping) else ():
        with suppress(ConfigError):
            hooks.append(HOOKS.build(hook))
    return hooks


def _build_hooks(settings: object, key: str) -> dict[str, Hook]:
    if not isinstance(settings, Mapping):
        raise ConfigError(f"{key}: expected hooks by name, such as {key}.<name>.type=<type>.")
    faults, hooks = Faults(), {}
    for name, hook in settings.items():
        if isinstance(hook, Mapping) and "type" not in hook:
            others = [other for other in settings if other != name]
            faults.add(f"{key}.{name}: no such hook. {suggest(name, others)} A new one needs {key}.{name}.type=<type>.")
        elif hook is not None:
            with faults.gathered():
                hooks[name] = HOOKS.build(hook, f"{key}.{name}")
    faults.raise_any()
    return hooks


def _import_custom_modules(setting: Any) -> None:
    """Run the modules in which a user registers components. As in mmcv, the list may sit under `imports`."""
    names = setting.get("imports") if isinstance(setting, Mapping) else setting
    for name in names if isinstance(names, list) else filter(None, [names]):
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        try:
            importlib.import_module(name)
        except Exception as error:
            raise ConfigError(f"custom_imports: cannot import '{name}': {type(error).__name__}: {error}") from error


_SECTIONS: dict[str, Callable[[Any, str], Any]] = {
    "task": TASKS.build,
    "run": partial(construct, RunSettings),
    "data": partial(construct, DataSettings),
    "trainer": TRAINERS.build,
    "storage": partial(construct, Storage),
    "retention": RETENTION.build,
    "model": partial(construct, ModelSettings),
    "monitor": partial(construct, MonitorSettings),
    "hooks": _build_hooks,
}
# Hooks and tasks take these by interpolation, and check them.
_OTHER_SECTIONS = ("custom_imports", "gate", "miner", "publishing", "vars")
