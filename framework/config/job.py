"""Checks a configuration and builds its components, before any input is read or anything is stored."""

import importlib
import inspect
import pickle
import sys
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from framework.contracts import Gate, Hook, Job, Publisher, Task
from framework.contracts.settings import DataSettings, ModelSettings, MonitorSettings, RunSettings
from framework.core.errors import ConfigError, suggest
from framework.core.secrets import known, mask, remember_environment
from framework.core.validation import Faults, construct, nullable
from framework.registry import GATES, HOOKS, MINERS, PUBLISHERS, RETENTION, TASKS, TRAINERS, TRANSFORMS
from framework.storage import Storage, Store

if TYPE_CHECKING:
    from framework.config.command import Command


class LaunchingTask(Task):
    """A task whose work is several runs, which Hydra's launcher may do in parallel."""

    searches: ClassVar[bool] = False
    """If set, the command's sweep expressions are this task's search space, and start no sweep."""


@dataclass(frozen=True, kw_only=True)
class RunnableJob(Job):
    """A job with its task, which is all that `execute` needs.

    It is pickled as its settings, and built again in the other process. So components need not be picklable, and
    `custom_imports` are imported there too. The pickle holds the job's secrets, and must not be stored.
    """

    task: Task
    as_built: Mapping[str, object] = field(repr=False)
    """The fields as they came from the settings, by which a replaced one is noticed."""
    command: "Command | None" = field(default=None, repr=False)
    """The command, if this job is all of it. A `LaunchingTask` composes and launches its runs from that."""

    def __reduce__(self) -> tuple[object, ...]:
        if replaced := [name for name, built in self.as_built.items() if getattr(self, name) is not built]:
            raise pickle.PicklingError(
                f"This job cannot go to another process, since its settings do not say its {' and '.join(replaced)}."
            )
        return _rebuild, (self.config, self.sweep, set(known.all_secrets), set(known.unmistakable))


def _rebuild(config: Mapping[str, Any], sweep: Counter[str] | None, secrets: set[str], unmistakable: set[str]) -> Job:
    """Unpickle a job. Some secrets are recognised only while the settings are composed, so they come along."""
    known.all_secrets.update(secrets)
    known.unmistakable.update(unmistakable)
    return build_job(config, sweep)


def build_job(
    config: Mapping[str, Any], sweep: Counter[str] | None = None, own_sections: Collection[str] | None = None
) -> RunnableJob:
    """Build a job's components from its resolved settings. Raises one ConfigError that lists every fault found.

    `own_sections` are those of the user's own groups, and any other unknown section is refused.
    None allows them all, for settings that come from a job which has been built before.
    """
    remember_environment()
    mask(config)
    import_custom_modules(config.get("custom_imports"))

    faults = Faults()
    parts: dict[str, Any] = {"config": config}
    sections = [*SECTIONS, *(config if own_sections is None else own_sections)]
    for key in config:
        if key not in sections:
            faults.add(f"{key}: no such setting. {suggest(key, sections)}")
    for key, build in _BUILDERS.items():
        with faults.gathered():
            parts[key] = build({} if config.get(key) is None else config[key], key)
    for number, transform in enumerate(parts["data"].transforms if "data" in parts else ()):
        with faults.gathered():
            TRANSFORMS.build(transform, f"data.transforms[{number}]")
    faults.raise_any()
    parts["publishers"] = parts.pop("publishing")
    job = RunnableJob(sweep=sweep, as_built=parts, **parts)
    for hook in job.hooks.values():
        hook.bind(job)
    for publisher in job.publishers.values():
        publisher.bind(job)
    return job


def valid_hooks(config: Mapping[str, Any]) -> list[Hook]:
    """The hooks that can be built from settings that have faults, so that they can tell of the failure."""
    hooks = []
    settings = config.get("hooks")
    for hook in settings.values() if isinstance(settings, Mapping) else ():
        with suppress(ConfigError):
            hooks.append(HOOKS.build(hook))
    return hooks


def source_of(job: Job) -> Store | None:
    """The folder of the run from which `run.from` took the job's settings."""
    reference = (job.config.get("run") or {}).get("from")
    return None if reference is None else source_folder(str(reference), job.storage)


def source_folder(reference: str, storage: Storage) -> Store:
    """The folder that `run.from` means: a name in the storage, or with a slash, a path or URL."""
    reference = reference.rstrip("/")
    return storage.open(reference) if "/" in reference else storage.root / reference


def _build_run(settings: object, key: str) -> RunSettings:
    """Build the `run` section. `from` has done its work once the settings are composed."""
    if isinstance(settings, Mapping):
        settings = {name: value for name, value in settings.items() if name != "from"}
    return construct(RunSettings, settings, key)


def _build_hooks(settings: object, key: str) -> dict[str, Hook]:
    if not isinstance(settings, Mapping):
        raise ConfigError(f"{key}: expected hooks by name, such as {key}.<name>.type=<type>.")
    faults = Faults()
    hooks = {}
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
    """Build the publishers that `use` turns on. They share the other keys: each takes those of its constructor."""
    chosen = settings.get("use", {}) if isinstance(settings, Mapping) else None
    if not isinstance(settings, Mapping) or not isinstance(chosen, Mapping):
        raise ConfigError(f"{key}: expected a group of settings. Choose one with {key}=<option>.")
    faults = Faults()
    publishers = {}
    taken = {"use"}
    for name in filter(chosen.get, chosen):
        with faults.gathered():
            parameters = set(inspect.signature(PUBLISHERS.get(name)).parameters)
            taken |= parameters
            own = {parameter: settings[parameter] for parameter in parameters & set(settings)}
            publishers[name] = PUBLISHERS.build({"type": name} | own, key)
    for name in settings.keys() - taken:
        fix = suggest(name, sorted(taken)) if chosen else f"Turn on the publisher that takes it with {key}=<option>."
        faults.add(f"{key}.{name}: no such setting. {fix}")
    faults.raise_any()
    return publishers


def _build_gate(settings: Any, key: str) -> Gate:
    """Build the gate. Null leaves a default in place, and another type does not inherit an empty `conditions`."""
    given = dict(settings) if isinstance(settings, Mapping) else {}
    with suppress(ConfigError):  # building reports an unknown type
        kind = GATES.get(str(given.get("type")))
        names = {"conditions", *inspect.signature(kind).parameters} - nullable(kind)
        given = {name: value for name, value in given.items() if value is not None or name not in names}
    gate: Gate = GATES.build(given, key)
    return gate


def custom_modules(setting: Any) -> list[str]:
    """The modules that `custom_imports` names. As in mmcv, the list may sit under `imports`."""
    names = setting.get("imports") if isinstance(setting, Mapping) else setting
    return names if isinstance(names, list) else list(filter(None, [names]))


def import_custom_modules(setting: Any, key: str = "custom_imports") -> None:
    """Run the modules in which a user defines components. Errors name the setting by `key`."""
    for name in custom_modules(setting):
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        try:
            importlib.import_module(name)
        except Exception as error:
            raise ConfigError(f"{key}: cannot import '{name}': {type(error).__name__}: {error}") from error


PLAIN_SECTIONS: dict[str, Callable[..., Any]] = {
    "run": RunSettings,
    "data": DataSettings,
    "storage": Storage,
    "model": ModelSettings,
    "monitor": MonitorSettings,
}
"""The sections that have no `type`, each with its constructor."""

_BUILDERS: dict[str, Callable[[Any, str], Any]] = {
    "task": TASKS.build,
    **{key: partial(construct, factory) for key, factory in PLAIN_SECTIONS.items()},
    "run": _build_run,
    "trainer": TRAINERS.build,
    "retention": RETENTION.build,
    "hooks": _build_hooks,
    "publishing": _build_publishers,
    "gate": _build_gate,
    "miner": lambda settings, key: MINERS.build(settings, key) if settings else None,
}
SECTIONS = (*_BUILDERS, "custom_imports", "vars")
"""All sections of ours. `vars` is for users' own values, to refer to as ${vars.name}."""
