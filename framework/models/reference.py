"""Model references: a run, one of its checkpoints, a model folder or file, a version in the registry, or the Hub."""

import json
import logging
import re
import time
from collections.abc import Iterator
from pathlib import Path

from framework.contracts import Model
from framework.core.errors import ConfigError, DamageError, require_extra
from framework.core.scratch import temporary_folder
from framework.models.versions.registered_model import SCHEME, Files, digest, is_model_file, locate
from framework.registry import TRAINERS
from framework.runs import compat, layout
from framework.runs.checkpoints import contents
from framework.runs.checkpoints.journal import inside
from framework.runs.checkpoints.manifest import Name
from framework.runs.checkpoints.reader import CheckpointReader
from framework.runs.ledger import Ledger
from framework.storage import Storage, Store

log = logging.getLogger(__name__)


_SCHEMA = "schema.json"
_PLAIN_MODELS = ("model.ubj", "model.json", "xgboost-model")
# A live export replaces the files a moment before their hashes.
_WAITS_FOR_LEDGER = (0.2, 0.5, 1.0)


def resolve(reference: str, storage: Storage, key: str) -> Files:
    """The model's files, checked against their hashes wherever those are recorded."""
    if reference.startswith(SCHEME):
        registered, number = locate(reference, storage.root, key)
        return registered.files(number)
    if reference.startswith("hf://"):
        require_extra(reference, "hub", "huggingface_hub")
        from framework.models.hub import Hub

        return Hub(None, storage.retry_seconds).model_files(reference.removeprefix("hf://"), key)
    place = storage.open(reference)
    files = _at(place)
    if files is None and "/" not in reference:
        files = _at(storage.root / reference)
    if files is None:
        raise ConfigError(f"{key}: no model found at {place.url}. Name a run's URL, a model folder or a model file.")
    return files


def fetch(reference: str, storage: Storage, folder: Path, key: str) -> str:
    """Copy a model's files to `folder`, and return their digest."""
    files = resolve(reference, storage, key)
    _write(compat.with_settings_of_run(files, _runs_behind(reference, storage, key)), folder)
    return digest(files)


def load_model(reference: str, storage: Storage, key: str) -> Model:
    """The model that a reference names, ready to predict."""
    files = resolve(reference, storage, key)
    return load_files(compat.with_settings_of_run(files, _runs_behind(reference, storage, key)))


def load_files(files: Files) -> Model:
    try:
        trainer = json.loads(files[_SCHEMA])["trainer"] if _SCHEMA in files else "xgboost"
    except (ValueError, KeyError, TypeError) as error:
        raise DamageError(f"The model's {_SCHEMA} is damaged. Export or copy the model again.") from error
    with temporary_folder() as folder:
        _write(files, folder)
        model: Model = TRAINERS.get(trainer).load(folder)
        return model


def _runs_behind(reference: str, storage: Storage, key: str) -> Iterator[Store]:
    """The folders in which the run that trained a model may lie."""
    if reference.startswith(SCHEME):
        registered, number = locate(reference, storage.root, key)
        if run := registered.version(number)["run"]:
            yield storage.root / run
    elif not reference.startswith(("hf://", "http")):
        run = re.sub(r"@\d+$|/(model|checkpoints)(/[^/]*)?$", "", reference)
        yield storage.open(run)
        if "/" not in run:
            yield storage.root / run


def _write(files: Files, folder: Path) -> None:
    for name, content in files.items():
        inside(folder, name).write_bytes(content)


def _at(place: Store) -> Files | None:
    if (name := Name.parse(place.name)) and name.is_manifest and place.parent.name == layout.CHECKPOINTS:
        return _of_checkpoint(place.parent.parent, name.step, name.attempt)
    if place.size() is not None:
        return _of_file(place)
    if files := _of_run(place) or _of_folder(place):
        return files
    if found := re.fullmatch(r"(.+)@(\d+)", place.name):
        return _of_checkpoint(place.parent / found[1], int(found[2]))
    if stored := CheckpointReader(place).committed():
        raise ConfigError(
            f"The run {place.url} has exported no model yet. Run its command again to finish it, "
            f"or name its latest checkpoint: {place.url}@{stored[-1].step}"
        )
    return None


def _of_run(run: Store) -> Files | None:
    waits = list(_WAITS_FOR_LEDGER)
    while True:
        ledger = Ledger.latest(run)
        names = [name for name in ledger.files if name.startswith("model/")]
        try:
            files = {name.removeprefix("model/"): ledger.read(run, name) for name in names}
        except DamageError as error:
            if ledger.closed or not waits:
                raise DamageError(f"In {run.url}, {error}. Run its training command again to repair it.") from error
            time.sleep(waits.pop(0))
            continue
        if files and ledger.result.status != "finished":
            log.warning("The run %s is %s, so this is not its final model.", run.url, ledger.result.status)
        return files or None


def _of_folder(folder: Store) -> Files | None:
    if folder.name == "model" and (files := _of_run(folder.parent)):
        return files
    if folder.size(_SCHEMA) is not None:
        names = [entry.name for entry in folder.files() if is_model_file(entry.name)]
        if len(names) > 1:
            return {name: folder.get(name) or b"" for name in names}
    return next((_of_file(folder / name) for name in _PLAIN_MODELS if folder.size(name) is not None), None)


def _of_file(file: Store) -> Files:
    if file.protocol.startswith("http"):
        return {file.name: file.get() or b""}
    if file.parent.name == "model" and file.name in (files := _of_run(file.parent.parent) or {}):
        return files
    schema = file.parent.get(_SCHEMA)
    return {file.name: file.get() or b""} | ({_SCHEMA: schema} if schema else {})


def _of_checkpoint(run: Store, step: int, attempt: int | None = None) -> Files | None:
    reader = CheckpointReader(run)
    if not (stored := reader.committed()):
        return None
    if not (names := [name for name in stored if name.step == step and attempt in (None, name.attempt)]):
        steps = ", ".join(str(name.step) for name in stored[-20:])
        raise ConfigError(f"The run {run.url} keeps no checkpoint of step {step}. It has: {steps}.")
    with temporary_folder() as scratch:
        folder = Path(scratch, "checkpoint")
        try:
            reader.unpack(names[-1], folder, Path(scratch, "journal"))
        except DamageError as error:
            raise DamageError(f"The checkpoint of step {step} is damaged: {error}. Choose another.") from error
        trainer = TRAINERS.get(contents.lines(folder / contents.ATTEMPTS)[-1]["trainer"])
        return dict(trainer.export_snapshot(folder / contents.TRAINER))
