"""Checks a configuration and builds its components, before any input is read or anything is stored."""

import importlib
import inspect
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from framework.contracts import Gate, Hook, Job, Publisher, Task
from framework.contracts.settings import DataSettings, ModelSettings, MonitorSettings, RunSettings
from framework.core.errors import ConfigError, suggest
from framework.core.secrets import mask, remember_environment
from framework.core.validation import Faults, construct, nullable
from framework.registry import GATES, HOOKS, MINERS, PUBLISHERS, RETENTION, TASKS, TRAINERS
from framework.storage import Storage


def build_job(config: Mapping[str, Any], sweep: Counter[str] | None = None) -> tuple[Task, Job]:
    """Raises one ConfigError that lists every fault found."""
    remember_environment()
    mask(config)
    import_custom_modules(config.get("custom_imports"))

    faults, parts = Faults(), {}
    known = [*_SECTIONS, *_OTHER_SECTIONS]
    for key in config:
        if key not in known:
            faults.add(f"{key}: no such setting. {suggest(key, known)}")
    for key, build in _SECTIONS.items():
        with faults.gathered():
            parts[key] = build({} if config.get(key) is None else config[key], key)
    faults.raise_any()
    task, publishers = parts.pop("task"), parts.pop("publishing")
    job = Job(config=config, sweep=sweep, publishers=publishers, **parts)
    for component in (*job.hooks.values(), *publishers.values()):
        component.bind(job)
    return task, job


def valid_hooks(config: Mapping[str, Any]) -> list[Hook]:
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


def _build_publishers(settings: object, key: str) -> dict[str, Publisher]:
    """The publishers under `use` share the other keys. Each takes those that its constructor names."""
    if not isinstance(settings, Mapping) or not isinstance(chosen := settings.get("use", {}), Mapping):
        raise ConfigError(f"{key}: expected a group of settings. Choose one with {key}=<option>.")
    faults, publishers, known = Faults(), {}, {"use"}
    for name in filter(chosen.get, chosen):
        with faults.gathered():
            known |= (names := set(inspect.signature(PUBLISHERS.get(name)).parameters))
            publishers[name] = PUBLISHERS.build({"type": name} | {n: settings[n] for n in names & set(settings)}, key)
    for name in settings.keys() - known:
        fix = suggest(name, sorted(known)) if chosen else f"Turn on the publisher that takes it with {key}=<option>."
        faults.add(f"{key}.{name}: no such setting. {fix}")
    faults.raise_any()
    return publishers


def _build_gate(settings: Any, key: str) -> Gate:
    """Another type of gate does not inherit the built-in one's empty setting, and null leaves a default in place."""
    given = dict(settings) if isinstance(settings, Mapping) else {}
    with suppress(ConfigError):  # building reports an unknown type
        kind = GATES.get(str(given.get("type")))
        names = {"conditions", *inspect.signature(kind).parameters} - nullable(kind)
        given = {name: value for name, value in given.items() if value is not None or name not in names}
    gate: Gate = GATES.build(given, key)
    return gate


def import_custom_modules(setting: Any) -> None:
    """Run the modules in which a user registers components. As in mmcv, the list may sit under `imports`."""
    names = setting.get("imports") if isinstance(setting, Mapping) else setting
    for name in names if isinstance(names, list) else filter(None, [names]):
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        try:
            importlib.import_module(name)
        except Exception as error:
            raise ConfigError(f"custom_imports: cannot import '{name}': {type(error).__name__}: {error}") from error


PLAIN_SECTIONS: dict[str, Callable[..., Any]] = {
    "run": RunSettings,
    "data": DataSettings,
    "storage": Storage,
    "model": ModelSettings,
    "monitor": MonitorSettings,
}
"""The sections that have no `type`, each with its constructor."""

_SECTIONS: dict[str, Callable[[Any, str], Any]] = {
    "task": TASKS.build,
    **{key: partial(construct, factory) for key, factory in PLAIN_SECTIONS.items()},
    "trainer": TRAINERS.build,
    "retention": RETENTION.build,
    "hooks": _build_hooks,
    "publishing": _build_publishers,
    "gate": _build_gate,
    "miner": lambda settings, key: MINERS.build(settings, key) if settings else None,
}
# `vars` is for users' own values, to refer to as ${vars.name}.
_OTHER_SECTIONS = ("custom_imports", "vars")
