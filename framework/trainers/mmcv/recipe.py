"""The MMEngine config that classifies the images of `data.train`, for users who bring no config."""

import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
from mmengine.config import Config

from framework.contracts import Setup, Source
from framework.core.errors import ConfigError
from framework.data import images, split
from framework.data.files import name_of
from framework.data.images import Image
from framework.trainers.mmcv import checksums

log = logging.getLogger(__name__)

_EPOCHS = 10


class Images:
    """The training and validation images, as files on this machine. The validation images are private copies."""

    def __init__(self, setup: Setup, classes: Sequence[str] | None) -> None:
        data = setup.data
        self._scratch = setup.scratch
        if not data.train:
            log.info("data.train is not set, so this run uses the bundled handwritten digits.")
        source = setup.source(data.train or str(images.SAMPLE), "data.train")
        self.name = name_of(source)
        self.train = _labelled(images.find_images(source, setup.scratch / "train"))
        if doubt := images.splits_as_classes(source, self.train):
            log.warning("%s", doubt)
        self.classes = list(classes or sorted({str(image.label) for image in self.train}))
        self._checksums: dict[Path, checksums.Checksum] = {}
        hashes = self._hashes(self.train)
        self.identity: dict[str, Any] = {"data.train": images.digest(self.train, hashes)}
        if data.valid:
            self.valid = _labelled(images.find_images(setup.source(data.valid, "data.valid"), setup.scratch / "valid"))
            self.identity["data.valid"] = images.digest(self.valid, self._hashes(self.valid))
        else:
            sides = list(zip(self.train, split.held_rows(data, hashes, None), strict=True))
            self.train, self.valid = ([image for image, held in sides if held == side] for side in (False, True))
            self.identity |= split.identity(data)
        if len(self.classes) < 2:
            raise ConfigError(f"data.train has only the class '{self.classes[0]}'. Give each class its own subfolder.")
        if unknown := sorted({str(image.label) for image in self.train + self.valid} - set(self.classes)):
            raise ConfigError(f"The model does not know the class '{unknown[0]}'. Remove it, or train anew with it.")
        self.held_out = HeldOut(self.valid, self._checksums, setup.scratch / "held-out")
        self.valid = self.held_out.copies
        self._hashes(self.valid)
        log.info("Read %d training and %d validation images.", len(self.train), len(self.valid))
        log.info("Classes: %s.", images.first_few(self.classes))

    @property
    def facts(self) -> dict[str, Any]:
        problem = "binary" if len(self.classes) == 2 else "multiclass"
        return {"data": self.name, "input": "images", "problem": problem, "validation_rows": len(self.valid)}

    def dataset(self, side: str, pipeline: Sequence[Any]) -> dict[str, Any]:
        """Write the list of the `train` or `valid` images, and return the settings of a data set that reads it."""
        listing = self._scratch / f"{side}.txt"
        numbers = {name: number for number, name in enumerate(self.classes)}
        lines = (f"{numbers[image.label]} {image.file}" for image in getattr(self, side))
        listing.write_text("\n".join(lines), encoding="utf-8")
        checksums.write(listing, [self._checksums[image.file] for image in getattr(self, side)])
        return {"type": "ListedImages", "list_file": str(listing), "classes": self.classes, "pipeline": pipeline}

    def _hashes(self, found: Sequence[Image]) -> split.Hashes:
        """One hash for each image. Its checksum is kept, to notice later changes."""
        self._checksums |= {
            image.file: checksums.of(image.file) for image in found if image.file not in self._checksums
        }
        return np.array([self._checksums[image.file].content for image in found], np.uint64)


class HeldOut:
    """Private copies of the validation images. Whatever happens to the input later, these are the ones scored."""

    def __init__(self, found: Sequence[Image], known: Mapping[Path, checksums.Checksum], folder: Path) -> None:
        self._originals = found
        self._checksums = known
        self._folder = folder
        self.copies = [image._replace(file=folder / f"{n}-{image.file.name[-50:]}") for n, image in enumerate(found)]
        folder.mkdir(parents=True)
        for original, copy in zip(found, self.copies, strict=True):
            with suppress(FileNotFoundError):  # the check names it
                shutil.copyfile(original.file, copy.file)
            checksums.check(original.file, known[original.file])

    def __call__(self) -> Iterator[pa.Table]:
        if self._folder.is_dir():
            return images.as_tables(self.copies)
        for image in self._originals:  # the run has ended, and its scratch folder is gone
            checksums.check(image.file, self._checksums[image.file])
        return images.as_tables(self._originals)


class GateImages:
    """The images of `data.valid`, which only the gate and the report use when a config brings its own data."""

    def __init__(self, source: Source, scratch: Path) -> None:
        self._held_out: HeldOut | ConfigError
        self.facts: dict[str, Any] = {}
        try:
            found = images.find_images(source, scratch / "found")
            self._held_out = HeldOut(
                found, {image.file: checksums.of(image.file) for image in found}, scratch / "held-out"
            )
            self.facts["validation_rows"] = len(found)
        except ConfigError as error:  # it matters only if there is a gate
            log.warning("With trainer.config, data.valid only gives images to the gate and the report. %s", error)
            self._held_out = error

    def read(self) -> Iterator[pa.Table]:
        if isinstance(self._held_out, ConfigError):
            raise self._held_out
        return _decodable(self._held_out())


def config(
    data: Images,
    model: dict[str, Any],
    pipeline: Sequence[Any],
    train_pipeline: Sequence[Any],
    optimizer: dict[str, Any] | None,
    scheduler: dict[str, Any] | None,
    batch_size: int,
    workers: int,
) -> Config:
    """The built-in classifier's MMEngine config, from the trainer's settings."""

    def loader(side: str, steps: Sequence[Any]) -> dict[str, Any]:
        sampler = {"type": "DefaultSampler", "shuffle": side == "train"}
        return {
            "dataset": data.dataset(side, steps),
            "sampler": sampler,
            "batch_size": batch_size,
            "num_workers": workers,
        }

    settings = {
        "model": {**model, "num_classes": len(data.classes)},
        "train_dataloader": loader("train", train_pipeline),
        "train_cfg": {"by_epoch": True, "max_epochs": _EPOCHS},
        "optim_wrapper": {"optimizer": optimizer},
        # Without an end, MMEngine would end it with the run, and a run could not be extended exactly.
        "param_scheduler": scheduler and {"end": 10**9, **scheduler},
    }
    if data.valid:
        settings |= {"val_dataloader": loader("valid", pipeline), "val_evaluator": {"type": "ClassAccuracy"}}
        settings |= {"val_cfg": {}}
    return Config(settings)


def readable_images(source: Source) -> Iterator[pa.Table]:
    """The images of an input as tables. One that cannot be decoded is refused."""
    return _decodable(images.read_images(source))


def _decodable(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """The same tables, with each image decoded once, so that a cut file is refused by name and not in mid-training."""
    for table in tables:
        for name, content in zip(table[images.PATH].to_pylist(), table[images.IMAGE].to_pylist(), strict=True):
            if not content or cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR) is None:
                raise ConfigError(f"{name} is not a readable image. Replace or remove it.")
        yield table


def _labelled(found: list[Image]) -> list[Image]:
    """The same images, once each is known to have a class and a readable format."""
    images.check_labelled(found)
    if broken := next((image for image in found if not cv2.haveImageReader(str(image.file))), None):
        raise ConfigError(f"{broken.name} is not a readable image. Replace or remove it.")
    return found
