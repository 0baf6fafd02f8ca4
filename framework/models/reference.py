"""Resolves a model reference to a model's files, and loads those to predict with.

A reference names a run, one of its checkpoints, a model folder or file, a version in the registry, or a Hub repo.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from framework.contracts import Model, ModelFiles
from framework.contracts.trainer import implements
from framework.core.errors import CannotScoreError, ConfigError, require_extra
from framework.core.scratch import temporary_folder
from framework.core.secrets import public_url
from framework.models import search
from framework.models.model_files import digest, trainer_of
from framework.models.saved_folders import whole_folder
from framework.models.versions.registered_model import SCHEME, locate
from framework.registry import TRAINERS
from framework.runs import compat, layout
from framework.storage import Storage, Store

HUB_SCHEME = "hf://"

_SAVED_ELSEWHERE = "no installed trainer exported it, and it is no XGBoost file"


def resolve(reference: str, storage: Storage, key: str, *, may_be_any_folder: bool = True) -> ModelFiles:
    """The files of the model that a reference names. Each is checked against its hash, wherever one is recorded.

    `key` is the setting that holds the reference, for error messages. Unless it `may_be_any_folder`, a folder must
    hold an export or an XGBoost file.
    """
    if reference.startswith(SCHEME):
        registered, number = locate(reference, storage.root, key)
        return registered.files(number)
    if reference.startswith(HUB_SCHEME):
        require_extra(reference, "hub", "huggingface_hub")
        from framework.models.hub import Hub

        return Hub(None, storage.retry_seconds).model_files(reference.removeprefix(HUB_SCHEME), key)

    location = storage.open(reference)
    files = search.model_at(location)
    if files is None and "/" not in reference:
        files = search.model_at(storage.root / reference)
    # Last, so that a folder of data never hides the run of the same name. An unset variable gives an empty reference.
    if files is None and may_be_any_folder and reference.strip():
        files = whole_folder(location, storage.root, key)
    if files is None:
        raise ConfigError(f"{key}: no model found at {location.url}. Name a run's URL, a model folder or a model file.")
    return files


def fetch(reference: str, storage: Storage, folder: Path, key: str) -> str:
    """Copy the files of a model to train on from to `folder`, and return their digest."""
    files = resolve(reference, storage, key)
    if trainer_of(files) is None:
        raise ConfigError(
            f"{key}: training cannot go on from {public_url(reference)}, since {_SAVED_ELSEWHERE}. "
            "Name a run, or a model that one exported."
        )
    compat.with_settings_of_run(files, runs_behind(reference, storage, key)).copy_to(folder)
    return digest(files, with_names=False)  # as the identities of stored runs have it


def load_model(reference: str, storage: Storage, key: str) -> Model:
    """The model that a reference names, ready to predict. Raises CannotScoreError if it is none that can."""
    files = resolve(reference, storage, key)
    try:
        return load_files(compat.with_settings_of_run(files, runs_behind(reference, storage, key)))
    except CannotScoreError as error:
        raise CannotScoreError(f"{key} is {public_url(reference)}. {error}") from error


def load_files(files: ModelFiles) -> Model:
    """Have a model's own trainer load it. Raises CannotScoreError if the model cannot predict here."""
    name = trainer_of(files)
    if name is None:
        raise CannotScoreError(
            f"This model cannot predict here, since {_SAVED_ELSEWHERE}. Load it with the library that saved it."
        )
    trainer = TRAINERS.get(name)
    if not implements(trainer, "load"):  # known before a large model is copied for nothing
        raise CannotScoreError(
            f"This model cannot predict here, since its trainer, {name}, loads no models. Use the trainer's library."
        )
    with temporary_folder() as folder:
        files.copy_to(folder)
        model: Model = trainer.load(folder)
        return model


def runs_behind(reference: str, storage: Storage, key: str) -> Iterator[Store]:
    """The folders in which the run that trained a model may lie."""
    if reference.startswith(SCHEME):
        registered, number = locate(reference, storage.root, key)
        if run := registered.version(number)["run"]:
            yield storage.root / run
    elif not reference.startswith((HUB_SCHEME, "http")):
        run = re.sub(rf"@\d+$|/({layout.MODEL}|{layout.CHECKPOINTS})(/[^/]*)?$", "", reference)
        yield storage.open(run)
        if "/" not in run:
            yield storage.root / run
