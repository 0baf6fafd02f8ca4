"""The grids of sample images, which go to the synced folder as `samples/epoch-<number>.png`.

The report finds them there by that name.
"""

import math
from collections import deque
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import torch

from framework.trainers.diffusers.settings import Sampling

_FOLDER = "samples"
_CARRIED = 3
_GAP = 1
_GAP_COLOUR = (128, 128, 128)


class Grids:
    """Draws grids, always from the same noise, so that they show what training has changed.

    The newest ride in each checkpoint, since a kill may come after that is stored and before they are synced.
    """

    def __init__(self, sampling: Sampling) -> None:
        self._sampling = sampling
        self._newest: deque[tuple[int, bytes]] = deque(maxlen=_CARRIED)
        self._output: Path | None = None

    def begin(self, output: Path, epochs_done: int) -> None:
        """Draw into this folder from now on. Grids of later epochs go, as they may be a deleted run's of this name."""
        self._output = output
        for file in (output / _FOLDER).glob("epoch-*.png"):
            number = file.stem.removeprefix("epoch-")
            if number.isdecimal() and int(number) > epochs_done:
                file.unlink(missing_ok=True)

    def put_back(self, output: Path) -> None:
        """Write the grids that the checkpoint has brought."""
        for epoch, content in self._newest:
            _write(output, epoch, content)

    def is_due(self, epochs_done: int, is_last: bool) -> bool:
        return bool(self._sampling.count) and (is_last or epochs_done % self._sampling.every_n_epochs == 0)

    def draw(self, pipeline: Any, epochs_done: int, batch_size: int) -> None:
        """Write a grid. It leaves the global generators alone."""
        assert self._output
        generators = [torch.Generator().manual_seed(number) for number in range(self._sampling.count)]
        steps = min(self._sampling.steps, len(pipeline.scheduler))
        pictures = []
        for start in range(0, len(generators), batch_size):
            some = generators[start : start + batch_size]
            pictures += pipeline(len(some), generator=some, num_inference_steps=steps).images
        content = _tiled(pictures)
        self._newest.append((epochs_done, content))
        _write(self._output, epochs_done, content)

    def state_dict(self) -> dict[int, Any]:
        # As arrays, which are stored once for as long as they stay the same.
        return {epoch: np.frombuffer(content, np.uint8) for epoch, content in self._newest}

    def load_state_dict(self, stored: dict[int, Any]) -> None:
        self._newest = deque(((epoch, array.tobytes()) for epoch, array in stored.items()), _CARRIED)


def _tiled(pictures: list[PIL.Image.Image]) -> bytes:
    """One PNG with the pictures in rows."""
    columns = math.ceil(math.sqrt(len(pictures)))
    rows = math.ceil(len(pictures) / columns)
    pitch = pictures[0].width + _GAP
    grid = PIL.Image.new("RGB", (columns * pitch - _GAP, rows * pitch - _GAP), _GAP_COLOUR)
    for number, picture in enumerate(pictures):
        grid.paste(picture, (number % columns * pitch, number // columns * pitch))
    grid.save(file := BytesIO(), "PNG")
    return file.getvalue()


def _write(output: Path, epoch: int, content: bytes) -> None:
    (output / _FOLDER).mkdir(parents=True, exist_ok=True)
    (output / _FOLDER / f"epoch-{epoch:04}.png").write_bytes(content)
