"""`framework.train`: the command's `task=train` as a function, which also takes rows from memory."""

import logging
import os
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from framework.config.job import RunnableJob
from framework.contracts import Job
from framework.contracts.trainer import implements
from framework.core import logs
from framework.core.errors import CannotScoreError, ConfigError, FrameworkError, Interrupted, StorageError
from framework.core.scratch import temporary_folder
from framework.core.secrets import redact
from framework.embedded.arguments import IN_MEMORY, read_arguments
from framework.embedded.job import import_path_restored
from framework.hooks.export import Export
from framework.models.predictor import Predictor
from framework.models.reference import load_files
from framework.models.search import model_at
from framework.runs import compat
from framework.storage import Storage
from framework.tasks.execution import Caller, build, executing

log = logging.getLogger(__name__)

_FILE_NAME = "frame.parquet"
"""A default run name begins with its stem."""

_turn = threading.RLock()
"""Held for a whole call. Hydra's settings and the logger that feeds a run's log file are shared by all threads."""


def train(data: Any, settings: Mapping[str, Any] | None = None) -> Predictor:
    """Train as the command does, and return the model as `load` does. The same call again resumes, or only loads.

    `data` is a pandas or Polars frame, an Arrow table, a dict of columns, a list of dicts, or a path or URL.
    `settings` has the command line's keys, as in `{"data.label": "late", "preset": "good"}`. There, `data.valid` and
    `data.test` take whatever `data` does.

    A failure raises FrameworkError or one of its subclasses. A signal first saves the run. Then Ctrl-C raises
    KeyboardInterrupt, and the other signals raise SystemExit with the command's exit code.
    """
    with _turn, logs.warnings_shown(), import_path_restored(), _public_errors():
        composed, frames = read_arguments(data, {} if settings is None else settings)
        job = build(composed.config, own_sections=composed.own_sections)
        with executing(job, Caller.PROGRAM) as execution:
            _check(job)
            with _reading(frames, job) as readable:
                execution.result = job.task.run(readable)
        summary = execution.outcome.unwrap()
        _warn_if_rejected(summary)
        return _loaded(summary["name"], job.storage)


def _check(job: Job) -> None:
    """Refuse, before any training, a job that would end without a model to return or a name to publish it under."""
    if not any(isinstance(hook, Export) for hook in job.hooks.values()):
        raise ConfigError("framework.train returns the exported model, so it needs hooks.export. Leave that hook on.")
    if not implements(type(job.trainer), "load"):
        raise CannotScoreError(
            f"framework.train returns a model to predict with, and the trainer {job.config['trainer']['type']} "
            "loads none. Train with the command: python -m framework."
        )
    if not job.trainer.leads:
        raise ConfigError("framework.train runs in one process. Under torchrun, use the command: -m framework.")
    # Under one default name, the models of unrelated frames would compete for one champion.
    if job.data.train == IN_MEMORY and "registry" in job.publishers and not job.model.name:
        raise ConfigError("A frame has no name for the registry to give its model. Add model.name to the settings.")


@contextmanager
def _reading(frames: Mapping[str, Any], job: RunnableJob) -> Iterator[RunnableJob]:
    """The job with its frames as temporary files. Its `config`, which the run stores, does not get their paths."""
    if not frames:
        yield job
        return
    from framework.data.frames import save

    data = job.data
    if data.format not in (None, "parquet"):
        raise ConfigError(f"data.format={data.format} does not apply to a frame. Remove it.")
    roles = (data.label, data.id, data.time, data.split_by, data.group, data.weight, data.text)
    declared = {*filter(None, roles), *data.drop, *data.text_columns}
    with temporary_folder() as folder:
        paths: dict[str, Any] = {}
        for name, rows in frames.items():
            path = folder / name / _FILE_NAME
            path.parent.mkdir()
            save(rows, path, f"data.{name}", declared)
            paths[name] = os.fspath(path)
        try:
            yield replace(job, data=replace(data, **paths))
        except ConfigError as error:
            message = str(error)
            for path in paths.values():
                message = message.replace(path, "a frame")
            error.args = (message,)  # the caller knows nothing of the files
            raise


def _loaded(name: str, storage: Storage) -> Predictor:
    """A run's model. It is not found by its URL, which is shown without the credentials that `storage.url` may hold."""
    run = storage.root / name
    files = model_at(run)
    if files is None:
        raise StorageError(f"The model of {run.url} has been deleted meanwhile. Call framework.train again.")
    try:
        return Predictor(load_files(compat.with_settings_of_run(files, [run])), storage)
    except CannotScoreError as error:
        raise CannotScoreError(f"The run {run.url} is finished and stored. {error}") from error


def _warn_if_rejected(summary: Mapping[str, Any]) -> None:
    """The command prints the gate's verdict. A program would take the returned model for the champion."""
    version = summary.get("published", {}).get("registry")
    if version and not version["promoted"] and not version["is_champion"]:
        log.warning("The gate rejected %s, so the model that is returned is not the champion.", version["reference"])


@contextmanager
def _public_errors() -> Iterator[None]:
    """Raise only what a program can name: our public errors, and Python's own ways to stop."""
    try:
        yield
    except Interrupted as stop:
        if stop.signal_number == signal.SIGINT:  # a notebook must outlive it
            raise KeyboardInterrupt from None
        raise SystemExit(stop.exit_code) from None
    except FrameworkError:
        raise
    except Exception as error:
        raise FrameworkError(redact(f"{type(error).__name__}: {error}")) from error
