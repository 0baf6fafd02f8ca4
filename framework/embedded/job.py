"""Does for a call from a user's program what the command does around a training task."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from framework.config import Composer
from framework.config.host import globals_restored
from framework.config.job import build_job, valid_hooks
from framework.contracts import Hook, Job, Trainer
from framework.core import printable
from framework.core.errors import ConfigError, Interrupted, gravest
from framework.training import train

log = logging.getLogger(__name__)

_DECIDED_BY_THE_PROGRAM = ("data", "trainer", "task", "miner")
_PRESETS = ("platform", "experiment")


def run_embedded(
    trainer: Trainer,
    storage_url: str | os.PathLike[str],
    run_name: str,
    settings: Mapping[str, Any],
    call: Mapping[str, Any] | None = None,
    hooks: Mapping[str, Hook] | None = None,
) -> None:
    """Train as the command would with `settings`, around a trainer that wraps the program's own objects.

    `call` describes the program's training, and is stored as the `trainer` section. `hooks` join those of `settings`.
    Afterwards the trainer holds the final state, even if the run was finished before.
    After SIGTERM or SIGINT the run is saved and the program exits with the command's code.
    """
    call = call or {}
    with _warnings_shown():
        job = _build(settings, {"storage.url": os.fspath(storage_url), "run.name": run_name}, call)
        # The defaults of `data` and `trainer` would describe a training that never took place.
        config = {name: section for name, section in job.config.items() if name != "data"}
        config["trainer"] = {**call, "type": job.config["trainer"]["type"]}
        try:
            _train(replace(job, config=config, trainer=trainer, hooks={**job.hooks, **(hooks or {})}))
        except Interrupted as stop:
            raise SystemExit(stop.exit_code) from None


def _build(settings: Mapping[str, Any], place: Mapping[str, str], call: Mapping[str, Any]) -> Job:
    with globals_restored():
        composer = Composer()
        config = composer.settings({**settings, **place})
        unused = _unused_keys(settings, place, call)
        if any(name in settings for name in _PRESETS):
            plain = composer.settings({key: value for key, value in settings.items() if key not in _PRESETS})
            unused += [f"the preset's {name}.*" for name in ("data", "trainer") if config[name] != plain[name]]
    if unused:
        log.warning(
            "These settings have no effect, since your program's own arguments decide: %s. Remove them.",
            ", ".join(unused),
        )
    try:
        return build_job(config)[1]
    except ConfigError as error:
        _tell(valid_hooks(config), None, error)
        raise


def _unused_keys(settings: Mapping[str, Any], place: Mapping[str, str], call: Mapping[str, Any]) -> list[str]:
    def is_unused(key: str, value: object) -> bool:
        if key == "trainer" and isinstance(value, str):
            return bool(value != call.get("type", value))
        return key.partition(".")[0] in _DECIDED_BY_THE_PROGRAM or place.get(key, value) != value

    return [key for key, value in settings.items() if is_unused(key, value)]


def _train(job: Job) -> None:
    try:
        summary = train(job, always_restores=True)
    except BaseException as error:
        _tell(job.hooks.values(), getattr(error, "output", None), error)
        raise
    _tell(job.hooks.values(), summary, None)


def _tell(hooks: Iterable[Hook], result: Any, failure: BaseException | None) -> None:
    """Call every hook's `after_task`. A hook's own error is raised unless it would hide the task's."""
    errors = []
    for hook in hooks:
        try:
            hook.after_task("train", result, failure)
        except Exception as error:
            errors.append(error)
    decisive = gravest(errors) if errors and failure is None else None
    for other in errors:
        if other is not decisive:
            log.error("%s", other)
    if decisive:
        raise decisive


@contextmanager
def _warnings_shown() -> Iterator[None]:
    """Python prints warnings for a program that has no log handler, but the run's log file would count as one."""
    logger, console = logging.getLogger("framework"), logging.StreamHandler()
    console.setLevel(logging.WARNING)
    console.setFormatter(printable.Formatter("%(levelname)s: %(message)s"))
    if not logger.hasHandlers():
        logger.addHandler(console)
    try:
        yield
    finally:
        logger.removeHandler(console)
