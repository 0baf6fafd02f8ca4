"""Turns encoded images into a network's input, in the same way for training and for prediction."""

from collections.abc import Collection, Iterator, Sequence
from io import BytesIO
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from PIL import Image, ImageOps

from framework.contracts import Source
from framework.core.errors import ConfigError
from framework.data import images

_FORMATS = ("BMP", "JPEG", "PNG", "PPM", "TIFF", "WEBP")  # of the others, Pillow hands some to other programs
_SMALLEST_CROP = 0.7  # as a share of each side


def decoded(content: bytes | None, name: object) -> Image.Image:
    """An image in RGB, upright and on white, as a viewer shows it."""
    try:
        image = ImageOps.exif_transpose(Image.open(BytesIO(content or b""), formats=_FORMATS))
        if image.mode.startswith("I"):  # 16 bits, of which converting would clip all values above 255
            image = Image.fromarray((np.asarray(image).clip(0, 2**16 - 1) >> 8).astype(np.uint8))
        if image.has_transparency_data:  # hidden pixels may have any colour
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ConfigError(f"{name} is not a readable image. Replace or remove it.") from error


def readable_images(source: Source) -> Iterator[pa.Table]:
    """The images of an input as tables. One that cannot be decoded is refused."""
    for table in images.read_images(source):
        for name, content in zip(table[images.PATH].to_pylist(), table[images.IMAGE].to_pylist(), strict=True):
            decoded(content, name)
        yield table


def augmented(image: Image.Image, kinds: Collection[str]) -> Image.Image:
    """The image with random changes. They draw from the global generator, which is seeded for each batch."""
    if "crop" in kinds:
        share, left, top = torch.rand(3).tolist()
        width, height = (max(1, round(side * (1 - share * (1 - _SMALLEST_CROP)))) for side in image.size)
        x, y = round(left * (image.width - width)), round(top * (image.height - height))
        image = image.crop((x, y, x + width, y + height)).resize(image.size, Image.Resampling.BILINEAR)
    return ImageOps.mirror(image) if "flip" in kinds and torch.rand(1) < 0.5 else image


class Processor:
    """A model's image processor, with the number of channels that its network takes."""

    def __init__(self, processor: Any, config: Any) -> None:
        self._processor = processor
        self._mode = "L" if getattr(config, "num_channels", 3) == 1 else "RGB"

    def __call__(self, batch: Sequence[Image.Image]) -> dict[str, torch.Tensor]:
        """Images as one batch."""
        return dict(self._processor([image.convert(self._mode) for image in batch], return_tensors="pt"))

    def with_labels(self, rows: Sequence[tuple[Image.Image, int]]) -> dict[str, torch.Tensor]:
        """Images and their class numbers as one batch."""
        batch, labels = zip(*rows, strict=True)
        return self(batch) | {"labels": torch.tensor(labels)}
