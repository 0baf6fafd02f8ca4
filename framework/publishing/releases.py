"""Gathers what is known about a stored model, for publishing it without its run at hand."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

from framework.contracts import Job, Model, ModelFiles, Release, Setup, Source
from framework.contracts.facts import Facts
from framework.contracts.model import SCHEMA_FILE
from framework.contracts.settings import DataSettings
from framework.core.errors import CannotScoreError, ConfigError
from framework.core.scratch import temporary_folder
from framework.core.validation import construct
from framework.models.model_files import CARD, is_generated_card, with_names_listed, with_usual_names
from framework.models.reference import HUB_SCHEME, find, load_files
from framework.models.versions.registered_model import SCHEME, locate
from framework.runs import identity, layout, provenance, status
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
    found = find(reference, job.storage, "task.model", may_be_any_folder=reference != job.run.name)
    files = found.files
    name = found.winner.name if found.winner else reference.rstrip("/").rpartition("/")[2]
    release = Release(name.partition("@")[0], with_usual_names(files))
    runs = []
    if reference.startswith(SCHEME):
        registered, number = locate(reference, job.storage.root, "task.model")
        version = registered.version(number)
        release = replace(release, name=registered.name, metrics=version["metrics"], facts=version["facts"])
        if version["run"]:
            runs = [job.storage.root / version["run"]]
    elif found.winner:
        runs = [found.winner]
    elif not reference.startswith((HUB_SCHEME, "http")):
        runs = _possible_runs(reference, job.storage)
    run = next((run for run in runs if _has_exported(run, release.files)), None)
    if run:
        release = _with_run(release, run)
        if not reference.startswith(SCHEME):
            release = replace(release, name=run.name)
    if not reference.startswith(SCHEME):
        release = replace(release, files=with_names_listed(release.files))  # a checkpoint's files have no list yet

    # A model that is known not to score needs no loading, and so goes out even where its trainer is not installed.
    model = _scoring_model(files) if Facts.of(release.facts).can_score else None
    if not model:
        release = replace(release, facts={**release.facts, "can_score": False})
        is_folder = not run and not reference.startswith((SCHEME, HUB_SCHEME, "http"))
        return _as_in_its_folder(release, found.winner or job.storage.open(reference)) if is_folder else release

    facts = {"problem": model.problem, "classes": list(model.classes), "label": model.label, **release.facts}
    if job.data.valid:
        given = _read_once(model, job.source(job.data.valid, "data.valid"))
        return replace(release, held_out=given, facts={**facts, "split": None})
    held_out = _held_out(run, release.settings, model, job) if run and is_judged else None
    return replace(release, held_out=held_out, facts=facts)


def _as_in_its_folder(release: Release, folder: Store) -> Release:
    """A model that cannot score, with its folder's real name and the card that someone wrote for it there."""
    files = release.files
    if CARD not in files and (card := folder.get(CARD)) and not is_generated_card(card):
        files |= {CARD: card}
    return replace(release, name=folder.name.partition("@")[0], files=files)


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


def _with_run(release: Release, run: Store) -> Release:
    """The release with what its run has stored."""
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
        versions=provenance.versions_at(run, ledger.result.step) or {},
    )


def _held_out(run: Store, settings: Mapping[str, Any], model: Model, job: Job) -> Any:
    """A reader of a table run's own validation rows. None unless its data is still there, and unchanged."""
    from framework.data.conventions import inheriting
    from framework.data.dataset import load_dataset
    from framework.data.model import TableModel

    if not isinstance(model, TableModel) or "data" not in settings:
        return None
    log.info("Reading the data of %s again, for its held-out rows.", run.name)
    try:
        data = construct(DataSettings, {**settings["data"], "test": None, "options": job.data.options}, "data")
        with temporary_folder() as scratch:
            setup = Setup(inheriting(data, model.schema.conventions), job.storage, scratch)
            dataset = load_dataset(setup, base=model.schema)
    except ConfigError as error:
        log.warning("%s", error)
        return None
    then = identity.decode(run, run.get(layout.IDENTITY) or b"")
    is_unchanged = all(dataset.identity.get(key) == then.get(key) for key in ("data.train", "data.valid"))
    return dataset.held_out if is_unchanged else None
