"""Resolves a model reference to a model's files, and loads those to predict with.

A reference names a run, one of its checkpoints, a model folder or file, a version in the registry, or a Hub repo.
A study's name stands for the run of its best trial.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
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
from framework.models.winners import NamedStudy
from framework.registry import TRAINERS
from framework.runs import compat, layout
from framework.storage import Storage, Store

HUB_SCHEME = "hf://"

_SAVED_ELSEWHERE = "no installed trainer exported it, and it is no XGBoost file"


@dataclass(frozen=True)
class Found:
    """The model that a reference names."""

    files: ModelFiles
    winner: Store | None = None
    """If the reference is to a study: the run, or the step of it, that it stands for."""


def resolve(reference: str, storage: Storage, key: str) -> ModelFiles:
    """The files of the model that a reference names, as `find` gives them."""
    return find(reference, storage, key).files


def find(reference: str, storage: Storage, key: str, *, may_be_any_folder: bool = True) -> Found:
    """The model that a reference names. Each file is checked against its hash, wherever one is recorded.

    `key` is the setting that holds the reference, for error messages. Unless it `may_be_any_folder`, a folder must
    hold an export or an XGBoost file.
    """
    if reference.startswith(SCHEME):
        registered, number = locate(reference, storage.root, key)
        return Found(registered.files(number))
    if reference.startswith(HUB_SCHEME):
        require_extra(reference, "hub", "huggingface_hub")
        from framework.models.hub import Hub

        return Found(Hub(None, storage.retry_seconds).model_files(reference.removeprefix(HUB_SCHEME), key))

    locations = _locations(reference, storage)
    for location in locations:
        if (files := search.model_at(location)) is not None:
            return Found(files)
    # After the runs, so that naming a run costs no request for a study.
    if named := NamedStudy.among(locations):
        return Found(*named.winning_model(key))
    # Last, so that a folder of data never hides the run of the same name. An unset variable gives an empty reference.
    location = locations[0]
    files = whole_folder(location, storage.root, key) if may_be_any_folder and reference.strip() else None
    if files is None:
        raise ConfigError(f"{key}: no model found at {location.url}. Name a run's URL, a model folder or a model file.")
    return Found(files)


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
    return load_resolved(resolve(reference, storage, key), reference, storage, key)


def load_resolved(files: ModelFiles, reference: str, storage: Storage, key: str) -> Model:
    """As `load_model`, for a caller that has resolved the reference to these files."""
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
        locations = _locations(run, storage)
        yield from locations
        if (named := NamedStudy.among(locations)) and (winner := named.study.winner()):
            yield named.study.folder.parent / winner.run


def _locations(reference: str, storage: Storage) -> list[Store]:
    """What a path or URL may mean. A bare name may also be one in the storage."""
    location = storage.open(reference)
    return [location] if "/" in reference else [location, storage.root / reference]
