"""Gathers what is known about a stored model, for publishing it without its run at hand."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

from framework.contracts import Job, Model, ModelFiles, Release, Setup, Source
from framework.contracts.model import SCHEMA_FILE
from framework.contracts.settings import DataSettings
from framework.core.errors import CannotScoreError, ConfigError
from framework.core.scratch import temporary_folder
from framework.core.validation import construct
from framework.models.model_files import with_usual_names
from framework.models.reference import HUB_SCHEME, load_files, resolve
from framework.models.versions.registered_model import SCHEME, locate
from framework.runs import identity, layout, status
from framework.runs.ledger import Ledger
from framework.storage import Storage, Store

if TYPE_CHECKING:
    import pyarrow as pa

log = logging.getLogger(__name__)


def stored_release(reference: str, job: Job, is_judged: bool) -> Release:
    """The model that a reference names, with what its version and its run know about it.

    With `is_judged` it has held-out rows: `data.valid`, or else its run's own, where those are still there.
    """
    # `task.model` defaults to `run.name`, which never means a folder that merely has the run's name.
    files = resolve(reference, job.storage, "task.model", may_be_any_folder=reference != job.run.name)
    model = _scoring_model(files)
    files = with_usual_names(files)
    name = reference.rstrip("/").rpartition("/")[2].partition("@")[0]
    release = Release(name, files)
    if model:
        release = replace(
            release, facts={"problem": model.problem, "classes": list(model.classes), "label": model.label}
        )

    runs = []
    if reference.startswith(SCHEME):
        registered, number = locate(reference, job.storage.root, "task.model")
        version = registered.version(number)
        facts = {**release.facts, **version["facts"]}
        release = replace(release, name=registered.name, metrics=version["metrics"], facts=facts)
        if version["run"]:
            runs = [job.storage.root / version["run"]]
    elif not reference.startswith((HUB_SCHEME, "http")):
        runs = _possible_runs(reference, job.storage)
    if run := next((run for run in runs if _has_exported(run, files)), None):
        release = _with_run(release, run, model if is_judged and not job.data.valid else None, job)
        if not reference.startswith(SCHEME):
            release = replace(release, name=run.name)

    if not model:
        return replace(release, facts={**release.facts, "can_score": False})
    if job.data.valid:
        held_out = _read_once(model, job.source(job.data.valid, "data.valid"))
        return replace(release, held_out=held_out, facts={**release.facts, "split": None})
    return release


def _scoring_model(files: ModelFiles) -> Model | None:
    """The loaded model, or None if it is one that cannot score. A damaged one raises, and so is never published."""
    try:
        return load_files(files)
    except CannotScoreError:
        return None
    except ConfigError as error:
        if SCHEMA_FILE in files:
            raise
        raise ConfigError(f"{error}\nIf it is not XGBoost's, name the folder that its library saved.") from error


def _possible_runs(reference: str, storage: Storage) -> list[Store]:
    """The folders that could be the run which a path or URL means."""
    location = storage.open(reference)
    runs = [storage.root / reference] if "/" not in reference else []
    runs.append(location)
    if location.name == layout.MODEL:
        runs.append(location.parent)
    return runs


def _read_once(model: Model, source: Source) -> Callable[[], Iterator[pa.Table]]:
    """A reader of a private copy, so that both models get the same rows even if the files change in between."""
    from framework.data.held_out import HeldOut
    from framework.data.model import TableModel, read_as_written
    from framework.data.spool import Spool

    @cache
    def copy() -> Spool:
        with temporary_folder() as folder:
            spool = Spool(folder)
            for batch in read_as_written(model, source):
                spool.add(batch)
        return spool

    def batches() -> Iterator[pa.Table]:
        return iter(copy())

    return HeldOut.of_model(model.schema, batches) if isinstance(model, TableModel) else batches


def _has_exported(run: Store, files: ModelFiles) -> bool:
    exported = Ledger.latest(run).model_hashes
    return all(name in exported and exported[name] == files.sha256(name) for name in files)


def _with_run(release: Release, run: Store, to_judge: Model | None, job: Job) -> Release:
    """The release with what its run has stored. Held-out rows are read only for a model `to_judge`."""
    ledger = Ledger.latest(run)
    settings = status.settings(run)
    return replace(
        release,
        run=run.url,
        metrics=ledger.result.metrics,
        history=status.history(run),
        monitor=status.monitor(settings),
        facts={**release.facts, **ledger.facts},
        settings=settings,
        held_out=_held_out(run, settings, to_judge, job) if to_judge else None,
    )


def _held_out(run: Store, settings: dict[str, Any], model: Model, job: Job) -> Any:
    """A reader of a table run's own validation rows. None unless its data is still there, and unchanged."""
    from framework.data.conventions import inheriting
    from framework.data.dataset import load_dataset
    from framework.data.model import TableModel

    if not isinstance(model, TableModel) or "data" not in settings:
        return None
    log.info("Reading the data of %s again, for its held-out rows.", run.name)
    try:
        data = construct(DataSettings, {**settings["data"], "options": job.data.options}, "data")
        with temporary_folder() as scratch:
            setup = Setup(inheriting(data, model.schema.conventions), job.storage, scratch)
            dataset = load_dataset(setup, base=model.schema)
    except ConfigError as error:
        log.warning("%s", error)
        return None
    then = identity.decode(run, run.get(layout.IDENTITY) or b"")
    is_unchanged = all(dataset.identity.get(key) == then.get(key) for key in ("data.train", "data.valid"))
    return dataset.held_out if is_unchanged else None
