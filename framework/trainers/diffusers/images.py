"""The training and validation images: found, hashed, split, and decoded to one size."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageOps
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset

from framework.contracts import Setup
from framework.core.errors import ConfigError
from framework.data import images, split
from framework.data.files import name_of
from framework.data.image_keys import warn_of_ignored
from framework.data.images import Image

log = logging.getLogger(__name__)

_LARGEST_DEFAULT_SIZE = 64
_DECODED_AT_ONCE = 256


@dataclass(frozen=True)
class Pixels(Dataset[torch.Tensor]):
    """A data set of decoded images, with values from -1 to 1. They lie in one private file, so none can change."""

    file: Path
    shape: tuple[int, int, int]
    """One image's channels, height and width."""
    numbers: NDArray[np.intp]
    """The places in the file of this set's images."""
    flips: bool = False

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: int) -> torch.Tensor:
        size = int(np.prod(self.shape))
        values = np.fromfile(self.file, np.uint8, size, offset=size * int(self.numbers[index]))
        image = torch.from_numpy(values).reshape(self.shape) / 127.5 - 1
        return image.flip(-1) if self.flips and torch.rand(()) < 0.5 else image


class Images:
    """The images of `data.train` and `data.valid`. A size or a number of channels that is None follows from the first.

    The size is a multiple of `unit`.
    """

    def __init__(self, setup: Setup, size: int | None, channels: int | None, unit: int) -> None:
        if size and size % unit:
            raise ConfigError(
                f"trainer.image_size is {size}, but the levels of trainer.unet.block_out_channels need a multiple of "
                f"{unit}. Set it to {size + -size % unit}."
            )
        data = setup.data
        warn_of_ignored(data, "trainer=diffusers learns from the images alone.", classifies=False)
        if not data.train:
            log.info("data.train is not set, so this run uses the bundled handwritten digits.")
        source = setup.source(data.train or str(images.SAMPLE), "data.train")
        self.name = name_of(source)
        found = images.find_images(source, setup.scratch / "train")
        if not (size and channels):
            sides, are_grey = zip(*map(_outline, found), strict=True)
            size = size or max(min(median_low(sides), _LARGEST_DEFAULT_SIZE) // unit, 1) * unit
            channels = channels or (1 if all(are_grey) else 3)
        self.size: int = size
        self.channels: int = channels

        self.train, hashes = self._decoded(found, setup.scratch / "train.pixels")
        self.identity: dict[str, Any] = {"data.train": _digest(hashes), **split.identity(data)}
        if data.valid:
            found = images.find_images(setup.source(data.valid, "data.valid"), setup.scratch / "valid")
            self.valid, hashes = self._decoded(found, setup.scratch / "valid.pixels")
            self.identity["data.valid"] = _digest(hashes)
        else:
            held = split.held_rows(data, hashes, None)
            self.train, self.valid = (replace(self.train, numbers=np.flatnonzero(side)) for side in (~held, held))
        log.info(
            "Read %d training and %d validation images, as %d by %d pixels in %s.",
            *(len(self.train), len(self.valid), size, size, "grey" if channels == 1 else "colour"),
        )

    def _decoded(self, found: Sequence[Image], target: Path) -> tuple[Pixels, split.Hashes]:
        """Decode the images into one file. Each hash is of the very bytes that were decoded."""
        decode = partial(_hash_and_pixels, size=self.size, channels=self.channels)
        hashes = []
        with target.open("wb") as file, ThreadPoolExecutor() as pool:
            for start in range(0, len(found), _DECODED_AT_ONCE):
                for digest, pixels in pool.map(decode, found[start : start + _DECODED_AT_ONCE]):
                    hashes.append(digest)
                    file.write(pixels)
        return Pixels(target, (self.channels, self.size, self.size), np.arange(len(found))), np.array(hashes, np.uint64)


def _outline(image: Image) -> tuple[int, bool]:
    """An image's shorter side, and whether it is stored in grey. Only its header is read."""
    with _refused_by_name(image), PIL.Image.open(image.file) as picture:
        return min(picture.size), picture.mode != "P" and PIL.Image.getmodebase(picture.mode) == "L"


def _hash_and_pixels(image: Image, size: int, channels: int) -> tuple[int, bytes]:
    """A file's hash, and the middle square of its image, scaled to `size`, one channel after the other."""
    with _refused_by_name(image):
        content = image.file.read_bytes()
        picture = _in_8_bits(PIL.ImageOps.exif_transpose(PIL.Image.open(BytesIO(content))), image.name)
        if picture.has_transparency_data:  # hidden pixels may have any colour
            picture = PIL.Image.alpha_composite(PIL.Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
        square = PIL.ImageOps.fit(picture.convert("L" if channels == 1 else "RGB"), (size, size))
    return images.hash_of(content), b"".join(band.tobytes() for band in square.split())


def _in_8_bits(picture: PIL.Image.Image, name: str) -> PIL.Image.Image:
    """Scale 16-bit grey down. Pillow would cut it off at 255, which turns nearly all of it white."""
    if not picture.mode.startswith(("I", "F")):
        return picture
    values = np.asarray(picture)
    if picture.mode == "F" or values.min() < 0 or values.max() >= 2**16:
        raise ConfigError(f"{name} has 32-bit pixels, whose range is not known. Save it with 8 or 16 bits.")
    return PIL.Image.fromarray((values >> 8).astype(np.uint8))


@contextmanager
def _refused_by_name(image: Image) -> Iterator[None]:
    try:
        yield
    except (OSError, SyntaxError, ValueError, PIL.Image.DecompressionBombError) as error:
        raise ConfigError(f"{image.name} is not a readable image. Replace or remove it.") from error


def _digest(hashes: split.Hashes) -> str:
    return f"{len(hashes)} images, {sha256(hashes.astype('<u8').tobytes()).hexdigest()[:32]}"
