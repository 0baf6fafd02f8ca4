"""Gathers what is known about a stored model, for publishing it without its run at hand."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from framework.contracts import Job, Model, Release, Setup, Source
from framework.contracts.settings import DataSettings
from framework.core.errors import ConfigError
from framework.core.scratch import temporary_folder
from framework.core.validation import construct
from framework.models.reference import load_files, resolve
from framework.models.versions.registered_model import SCHEME, Files, is_model_file, locate
from framework.runs import identity, layout, status
from framework.runs.ledger import Ledger
from framework.storage import Store

if TYPE_CHECKING:
    import pyarrow as pa

log = logging.getLogger(__name__)


def stored_release(reference: str, job: Job, is_judged: bool) -> Release:
    """With `is_judged` it has held-out rows: `data.valid`, or else its run's own, where those are still there."""
    files = resolve(reference, job.storage, "task.model")
    model = load_files(files)
    files = {name if is_model_file(name) else _usual_name(content): content for name, content in files.items()}
    name = reference.rstrip("/").rpartition("/")[2].partition("@")[0]
    facts = {"problem": model.problem, "classes": list(model.classes), "label": model.label}
    release, runs = Release(name, files, facts=facts), []
    if reference.startswith(SCHEME):
        registered, number = locate(reference, job.storage.root, "task.model")
        version = registered.version(number)
        release = replace(release, name=registered.name, metrics=version["metrics"], facts=facts | version["facts"])
        runs = [job.storage.root / version["run"]] if version["run"] else []
    elif not reference.startswith(("hf://", "http")):
        place = job.storage.open(reference)
        runs = [job.storage.root / reference] if "/" not in reference else []
        runs += [place, *([place.parent] if place.name == "model" else [])]
    if run := next((run for run in runs if _exported(run, files)), None):
        release = _with_run(release, run, model, job, is_judged and not job.data.valid)
        release = release if reference.startswith(SCHEME) else replace(release, name=run.name)
    if job.data.valid:
        release = replace(release, held_out=_read_once(model, job.source(job.data.valid, "data.valid")))
        release = replace(release, facts={**release.facts, "split": None})
    return release


def _read_once(model: Model, source: Source) -> Callable[[], Iterator[pa.Table]]:
    """The candidate and the champion get the same rows, even if the files change between their turns."""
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


def _usual_name(plain_xgboost: bytes) -> str:
    return "model.ubj" if plain_xgboost.startswith(b"{L") else "model.json"


def _exported(run: Store, files: Files) -> bool:
    hashes = Ledger.latest(run).files
    return all(hashes.get(f"model/{name}") == sha256(content).hexdigest() for name, content in files.items())


def _with_run(release: Release, run: Store, model: Model, job: Job, needs_rows: bool) -> Release:
    ledger, settings = Ledger.latest(run), status.settings(run)
    return replace(
        release,
        run=run.url,
        metrics=ledger.result.metrics,
        history=status.history(run),
        monitor=status.monitor(settings),
        facts={**release.facts, **ledger.facts},
        settings=settings,
        held_out=_held_out(run, settings, model, job) if needs_rows else None,
    )


def _held_out(run: Store, settings: dict[str, Any], model: Model, job: Job) -> Any:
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
