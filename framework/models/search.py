"""Finds the model at a URL, which may name a run, a checkpoint, a folder or a file.

`model_files.py` says which of a folder's files belong to the model.
"""

import logging
import re
import time
from dataclasses import dataclass
from pathlib import Path

from framework.contracts import ModelFiles
from framework.contracts.model import SCHEMA_FILE
from framework.core.errors import ConfigError, DamageError
from framework.core.scratch import temporary_folder
from framework.models import model_files
from framework.models.model_files import Header, as_export
from framework.models.versions import registered_model
from framework.registry import TRAINERS
from framework.runs import layout
from framework.runs.checkpoints import contents
from framework.runs.checkpoints.manifest import Name
from framework.runs.checkpoints.reader import CheckpointReader
from framework.runs.ledger import Ledger
from framework.storage import Store

log = logging.getLogger(__name__)

# A live export replaces the files a moment before their hashes.
_WAITS_FOR_LEDGER = (0.2, 0.5, 1.0)


def model_at(location: Store) -> ModelFiles | None:
    """The export, checkpoint or XGBoost file that a URL names. None if there is none."""
    name = Name.parse(location.name)
    if name and name.is_manifest and location.parent.name == layout.CHECKPOINTS:
        return _of_checkpoint(location.parent.parent, name.step, name.attempt)
    if location.size() is not None:
        return _of_file(location)
    if files := _of_run(location) or _of_folder(location):
        return files
    if found := re.fullmatch(r"(.+)@(\d+)", location.name):
        return _of_checkpoint(location.parent / found[1], int(found[2]))
    if stored := CheckpointReader(location).committed():
        raise ConfigError(
            f"The run {location.url} has exported no model yet. Run its command again to finish it, "
            f"or name its latest checkpoint: {location.url}@{stored[-1].step}"
        )
    return None


def saved_folder(folder: Store, root: Store, key: str) -> ModelFiles | None:
    """A folder that another library has saved, taken whole. None if it is empty, or holds our own records."""
    if folder.protocol.startswith("http") or _is_part_of_storage(folder, root):
        return None
    names, hidden = model_files.saved_in(_StoredFolder(folder))
    if not names or any(f"/{name}".endswith(f"/{layout.claim(1)}") for name in names):
        return None
    if folder.is_local:
        _refuse_unlisted_links(Path(folder.path), key)
    if hidden:
        shown = dict.fromkeys(re.sub(r"((?:^|/)\.[^/]*).*", r"\1", name) for name in hidden)
        log.warning("Hidden files are no part of the model, and are left out: %s.", ", ".join(shown))
    return model_files.with_listing(ModelFiles.stored(folder, dict.fromkeys(names)))


@dataclass(frozen=True)
class _StoredFolder:
    """A folder in a store, as `model_files` looks at it."""

    store: Store

    def has(self, name: str) -> bool:
        return self.store.size(name) is not None

    def read(self, name: str) -> bytes | None:
        return self.store.get(name)

    def names(self) -> list[str]:
        return [entry.name for entry in self.store.files()]


def _of_run(run: Store) -> ModelFiles | None:
    """A run's export. It is fetched at once, since an attempt that is under way may replace it."""
    waits = list(_WAITS_FOR_LEDGER)
    while True:
        ledger = Ledger.latest(run)
        try:
            files = _listed_only(ModelFiles.stored(run / layout.MODEL, ledger.model_hashes, may_change=True))
            files.verify()
        except DamageError as error:
            if ledger.closed or not waits:
                raise DamageError(f"{error} Run the training command of {run.name} again to repair it.") from error
            time.sleep(waits.pop(0))
            continue
        if files and ledger.result.status != "finished":
            log.warning("The run %s is %s, so this is not its final model.", run.url, ledger.result.status)
        return files or None


def _listed_only(files: ModelFiles) -> ModelFiles:
    """Without the files of an earlier export, which stay in the ledger until the newer one is whole."""
    header = Header.of(files.get(SCHEMA_FILE))
    if not header or header.listed is None:
        return files
    return files.only(name for name in files if name == SCHEMA_FILE or name in header.listed)


def _of_folder(folder: Store) -> ModelFiles | None:
    if folder.name == layout.MODEL and (files := _of_run(folder.parent)):
        return files
    names = model_files.declared_in(_StoredFolder(folder))
    return ModelFiles.stored(folder, dict.fromkeys(names)) if names else None


def _of_file(file: Store) -> ModelFiles:
    """One model file with the schema beside it, or the whole model if the schema lists the file."""
    if file.protocol.startswith("http"):
        return ModelFiles({file.name: file.get() or b""})
    folder = file.parent
    if folder.name == layout.MODEL and (files := _of_run(folder.parent)) and file.name in files:
        return files
    schema = folder.get(SCHEMA_FILE)
    header = Header.of(schema)
    is_listed = header is not None and file.name in (header.listed or ())
    if (is_listed or file.name == SCHEMA_FILE) and (files := _of_folder(folder)):
        return files
    if file.name == SCHEMA_FILE or (header and header.listed is not None):
        raise ConfigError(f"{file.url} is not a model, nor a file of one. Name the model's folder.")
    return ModelFiles.stored(folder, {file.name: None}) | ({SCHEMA_FILE: schema} if schema else {})


def _of_checkpoint(run: Store, step: int, attempt: int | None = None) -> ModelFiles | None:
    reader = CheckpointReader(run)
    stored = reader.committed()
    if not stored:
        return None
    names = [name for name in stored if name.step == step and attempt in (None, name.attempt)]
    if not names:
        steps = ", ".join(str(name.step) for name in stored[-20:])
        raise ConfigError(f"The run {run.url} keeps no checkpoint of step {step}. It has: {steps}.")

    with temporary_folder() as scratch:
        folder = scratch / "checkpoint"
        try:
            reader.unpack(names[-1], folder, scratch / "journal")
        except DamageError as error:
            raise DamageError(f"The checkpoint of step {step} is damaged: {error}. Choose another.") from error
        trainer = TRAINERS.get(contents.lines(folder / contents.ATTEMPTS)[-1]["trainer"])
        files = ModelFiles.of(trainer.export_snapshot(folder / contents.TRAINER))
        return as_export(_without_training_state(files, run))


def _without_training_state(files: ModelFiles, run: Store) -> ModelFiles:
    """If the run's export has no subfolders, those of its snapshots hold something else, such as an optimiser."""
    top_level = [name for name in files if "/" not in name]
    if len(top_level) == len(files):
        return files
    exported = Ledger.latest(run).model_hashes
    is_flat = bool(exported) and not any("/" in name for name in exported)
    return files.only(top_level) if is_flat else files


def _is_part_of_storage(folder: Store, root: Store) -> bool:
    """Whether the folder holds the storage, a registered model's records, or a run's own records."""
    registry = root / registered_model.FOLDER
    holds_storage = f"{root.url}/".startswith(f"{folder.url.rstrip('/')}/")
    is_in_registry = registry.url in (folder.url, folder.parent.url, folder.parent.parent.url)
    is_of_run = folder.name in (layout.CHECKPOINTS, layout.ATTEMPTS) and folder.parent.size(layout.IDENTITY) is not None
    return holds_storage or is_in_registry or is_of_run


def _refuse_unlisted_links(folder: Path, key: str) -> None:
    """A listing skips these links, so the model would go out without what they stand for."""
    for path in folder.rglob("*"):
        is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if path.is_symlink() and not path.is_file() and not is_hidden:
            raise ConfigError(
                f"{key}: {path} is a link to a folder or to nothing, so the model would be incomplete. "
                "Put the files themselves there, or remove the link."
            )
