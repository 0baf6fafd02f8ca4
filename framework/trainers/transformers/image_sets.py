"""Turns the `data` settings into training and validation images, with the split and hash that `trainer=mmcv` has."""

import logging
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from framework.contracts import Setup
from framework.core.errors import ConfigError
from framework.data import images, split, suspects
from framework.data.errors import InputError
from framework.data.files import find_files, name_of
from framework.data.image_keys import warn_of_ignored
from framework.data.schema import Schema
from framework.data.spool import Spool
from framework.trainers.transformers import pixels

log = logging.getLogger(__name__)

_TABLES = (".csv", ".tsv", ".jsonl", ".json", ".xlsx", ".gz")
_FOR_TEXT = "For text, add data.text=<column>, or data.format=lines if each line is one."


class ImageSet(torch.utils.data.Dataset[tuple[Image.Image, int]]):
    """A data set of images with their class numbers. Each is checked against its hash whenever it is read."""

    def __init__(
        self, found: Sequence[images.Image], hashes: split.Hashes, classes: Sequence[str], augment: Collection[str] = ()
    ) -> None:
        numbers = {name: number for number, name in enumerate(classes)}
        if unknown := sorted({str(image.label) for image in found} - set(numbers)):
            raise ConfigError(f"The model does not know the class '{unknown[0]}'. Remove it, or train anew with it.")
        self.found = found
        self.labels = np.array([numbers[str(image.label)] for image in found], np.intp)
        self._hashes = hashes
        self._augment = augment

    def __len__(self) -> int:
        return len(self.found)

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        name, _, file = self.found[index]
        content = file.read_bytes() if file.is_file() else b""
        if images.hash_of(content) != self._hashes[index]:
            raise ConfigError(
                f"The image {file} was changed or removed after the run had read it. "
                "Put it back to resume the run, or choose another run.name."
            )
        return pixels.augmented(pixels.decoded(content, name), self._augment), int(self.labels[index])


@dataclass(frozen=True)
class ImageDataset:
    """A run's training and validation images, with what they add to the run's identity and facts."""

    name: str
    schema: Schema
    train: ImageSet
    valid: ImageSet | None
    identity: dict[str, Any]
    held_out: Spool
    """A private copy of the validation images."""

    @property
    def facts(self) -> dict[str, Any]:
        """A summary of the data as JSON values, for the run's records, its report and its model card."""
        found = {"data": self.name, "input": "images", "problem": self.schema.problem, "label": images.LABEL}
        sizes = {"training_rows": len(self.train), "validation_rows": len(self.valid or ())}
        return {**found, **sizes, "classes": list(self.schema.classes)}


def load_images(setup: Setup, base: Schema | None, augment: Collection[str]) -> ImageDataset:
    """Find the images of `data.train` and `data.valid`, and split them. A `base` model's classes are kept."""
    data = setup.data
    if not data.train:
        log.info("data.train is not set, so this run uses the bundled handwritten digits.")
    url = data.train or str(images.SAMPLE)
    found, hashes = _read(setup, url, "data.train")
    if doubt := images.splits_as_classes(setup.source(url, "data.train"), found):
        raise ConfigError(doubt)
    warn_of_ignored(data)
    classes = list(base.classes) if base else sorted({str(image.label) for image in found})
    if len(classes) < 2:
        raise ConfigError(f"data.train has only the class '{classes[0]}'. Give each class its own subfolder.")
    identity = {"data.train": images.digest(found, hashes), "data.classes": classes} | split.identity(data)
    held = split.held_rows(data, hashes, None)
    train = ImageSet([found[n] for n in np.flatnonzero(~held)], hashes[~held], classes, augment)
    valid = ImageSet([found[n] for n in np.flatnonzero(held)], hashes[held], classes)
    notes: list[str] = []
    if data.valid:
        others, their_hashes = _read(setup, data.valid, "data.valid")
        valid = ImageSet(others, their_hashes, classes)
        identity["data.valid"] = images.digest(others, their_hashes)
        notes += suspects.seen_in_training(hashes, their_hashes)

    log.info("Read %s training and %s validation images.", f"{len(train):,}", f"{len(valid):,}")
    log.info("Classes: %s.", images.first_few(classes))
    counts = (np.bincount(side.labels, minlength=len(classes)) for side in (train, valid))
    for note in (*notes, *suspects.unbalanced_classes(classes, *counts)):
        log.warning("%s", note)
    held_out = Spool(setup.scratch)
    for batch in images.as_tables(valid.found):
        held_out.add(batch)
    schema = Schema("binary" if len(classes) == 2 else "multiclass", images.LABEL, classes, [images.IMAGE])
    return ImageDataset(name_of(setup.source(url, "data.train")), schema, train, valid or None, identity, held_out)


def _read(setup: Setup, url: str, key: str) -> tuple[list[images.Image], split.Hashes]:
    """An input's images with their hashes. Each is decoded once, so that a cut file is refused before training."""
    source = setup.source(url, key)
    if all(file.name.lower().endswith(_TABLES) for file in find_files(source)):
        raise ConfigError(f"{key} is a table, and without data.text the input is images. {_FOR_TEXT}")
    try:
        found = images.find_images(source, setup.scratch / key)
    except InputError as error:
        raise ConfigError(f"{error} {_FOR_TEXT}") from error
    images.check_labelled(found)

    def hash_of(image: images.Image) -> int:
        content = image.file.read_bytes()
        pixels.decoded(content, image.name)
        return images.hash_of(content)

    with ThreadPoolExecutor() as pool:
        return found, np.array(list(pool.map(hash_of, found)), np.uint64)
