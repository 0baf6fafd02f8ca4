"""Does for a call from a user's program what the command does around a training task."""

import logging
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from framework.config import Composer
from framework.config.host import globals_restored
from framework.contracts import Hook, Trainer
from framework.core import logs
from framework.core.errors import ConfigError, Interrupted
from framework.embedded.monitoring import monitored_by_default
from framework.tasks.execution import Caller, Execution, build, executing
from framework.training import attempt, follow, plan

log = logging.getLogger(__name__)

_DECIDED_BY_THE_PROGRAM = ("data", "trainer", "task", "miner", "hydra")
_PRESETS = ("platform", "experiment")


def run_embedded(
    trainer: Trainer,
    storage_url: str | os.PathLike[str],
    run_name: str,
    settings: Mapping[str, Any],
    call: Mapping[str, Any] | None = None,
    hooks: Mapping[str, Hook] | None = None,
    monitor: str | None = None,
) -> None:
    """Train as the command would with `settings`, around a trainer that wraps the program's own objects.

    Afterwards the trainer holds the final state, even if the run was finished before.
    """
    with embedded(trainer, storage_url, run_name, settings, call, hooks, monitor) as execution:
        if not trainer.leads:
            follow(execution.job)
            return
        with plan(execution.job) as planned, attempt(planned, restore_if_finished=True) as step_done:
            if step_done:
                trainer.train(planned.run.step, step_done)
        execution.result = planned.run.summary()


@contextmanager
def embedded(
    trainer: Trainer,
    storage_url: str | os.PathLike[str],
    run_name: str,
    settings: Mapping[str, Any],
    call: Mapping[str, Any] | None = None,
    hooks: Mapping[str, Hook] | None = None,
    monitor: str | None = None,
) -> Iterator[Execution]:
    """A training job with these settings and this trainer, whose task is the body of the block.

    `call` describes the program's training, and is stored as the `trainer` section. `hooks` join those of `settings`.
    `monitor` is the default metric, for a trainer that cannot list its metrics in advance.
    After a signal to stop, the run is saved and the program exits with the command's code.
    """
    call = call or {}
    location = {"storage.url": os.fspath(storage_url), "run.name": run_name}
    with logs.warnings_shown(), import_path_restored():
        job = build(_compose(settings, location, call))
        # The defaults of `data` and `trainer` would describe a training that never took place.
        config = {name: section for name, section in job.config.items() if name != "data"}
        config["trainer"] = {**call, "type": call.get("type", job.config["trainer"]["type"])}
        config["task"] = {**job.config["task"], "type": "train"}
        job = replace(job, config=config, trainer=trainer, hooks={**job.hooks, **(hooks or {})})
        if monitor:
            job = monitored_by_default(job, monitor)
        try:
            with executing(job, Caller.PROGRAM) as execution:
                yield execution
            execution.outcome.unwrap()
        except Interrupted as stop:
            raise SystemExit(stop.exit_code) from None


@contextmanager
def import_path_restored() -> Iterator[None]:
    """`custom_imports` adds the current folder to the import path, which belongs to the program."""
    folder = str(Path.cwd())
    was_there = folder in sys.path
    try:
        yield
    finally:
        if not was_there and folder in sys.path:
            sys.path.remove(folder)


def _compose(settings: Mapping[str, Any], location: Mapping[str, str], call: Mapping[str, Any]) -> dict[str, Any]:
    """The resolved configuration. It warns of settings that the program's own arguments overrule."""
    if settings.get("preset") not in (None, "none"):
        raise ConfigError("preset sets data.* and trainer.*, which your program's own arguments decide. Remove it.")
    with globals_restored():
        composer = Composer()
        config = composer.settings({**settings, **location})
        unused = _unused_keys(settings, location, call)
        if any(name in settings for name in _PRESETS):
            plain = composer.settings({key: value for key, value in settings.items() if key not in _PRESETS})
            unused += [f"the preset's {name}.*" for name in ("data", "trainer") if config[name] != plain[name]]
    if unused:
        log.warning(
            "These settings have no effect, since your program's own arguments decide: %s. Remove them.",
            ", ".join(unused),
        )
    return config


def _unused_keys(settings: Mapping[str, Any], location: Mapping[str, str], call: Mapping[str, Any]) -> list[str]:
    def is_unused(key: str, value: object) -> bool:
        if key == "trainer" and isinstance(value, str):
            return bool(value != call.get("type", value))
        return key.partition(".")[0] in _DECIDED_BY_THE_PROGRAM or location.get(key, value) != value

    return [key for key, value in settings.items() if is_unused(key, value)]
