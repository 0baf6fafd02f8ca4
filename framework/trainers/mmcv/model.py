"""An exported image classifier, rebuilt from its description."""

import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import torch
from mmengine.dataset import Compose
from mmengine.device import get_device
from mmengine.registry import MODELS, DefaultScope
from numpy.typing import NDArray

from framework.contracts import Model, Source
from framework.core.errors import ConfigError
from framework.core.scratch import temporary_folder
from framework.data import images
from framework.trainers.mmcv import classifier, exports, guard, outputs

log = logging.getLogger(__name__)

_BATCH = 64
_PROBE_SHAPE = (32, 32, 3)


class ImageModel(Model):
    def __init__(self, folder: Path) -> None:
        described = exports.Description.load(folder)
        if not described.model:
            raise ConfigError(f"This model was built in code, not from a config. Load its {exports.WEIGHTS} there.")
        guard.check(described)
        if described.withheld:
            log.warning(
                "The model is rebuilt without %s, which was taken for a credential and not exported. "
                "If it shapes the model, give the key another name and train again.",
                ", ".join(described.withheld),
            )
        self._kind, self._has_binary_loss = outputs.declared(described.outputs), described.binary_loss
        try:
            with DefaultScope.overwrite_default_scope(described.scope):
                self.network = MODELS.build(dict(described.model)).to(get_device()).eval()
                self._pipeline = Compose(classifier.with_tuples(described.pipeline))
        except Exception as error:
            raise ConfigError(f"Cannot rebuild the model: {error}. Install what it was trained with.") from error
        self._collate = guard.collate_function(described.collate)
        self.network.load_state_dict(exports.weights_for(self.network, folder))
        self.label, self.row_name, self.classes = images.LABEL, images.PATH, described.classes
        if not self.classes:
            count = outputs.class_outputs(self._run(_probes(_PROBE_SHAPE)[:1], ["a blank"])).shape[1]
            self.classes = [str(number) for number in range(count)]
        self.problem = "binary" if len(self.classes) == 2 else "multiclass"

    def read(self, source: Source) -> Iterator[pa.Table]:
        return images.read_images(source)

    def scores(self, rows: pa.Table) -> NDArray[Any]:
        if images.IMAGE not in rows.column_names:
            raise ConfigError(f"This model takes images: a path, or a column '{images.IMAGE}' of encoded bytes.")
        contents = rows[images.IMAGE].to_pylist()
        names = rows[images.PATH].to_pylist() if images.PATH in rows.column_names else list(range(len(rows)))
        parts = [self._probabilities(contents[n : n + _BATCH], names[n:]) for n in range(0, len(rows), _BATCH)]
        return np.concatenate(parts) if parts else np.empty((0, len(self.classes)), np.float32)

    def _probabilities(self, contents: list[bytes], names: list[Any]) -> NDArray[Any]:
        given = outputs.class_outputs(self._run(contents, names))
        if given.shape != (len(contents), len(self.classes)):
            raise ConfigError(
                f"The model gave {tuple(given.shape)} scores for {len(contents)} images and {len(self.classes)} "
                "classes. List its classes in the metainfo of its training data set."
            )
        if not self._kind:
            probes = _probes(_shape_of(contents[0]))  # of that shape, since a pipeline need not resize
            probe = partial(self._run, probes, ["a test image"] * len(probes))
            self._kind = outputs.kind_of(self.network, probe, self._has_binary_loss)
        if self._kind == "probabilities" and not outputs.is_bounded(given):
            raise ConfigError(f"The model gave scores outside 0 to 1. {outputs.HOW_TO_DECLARE}")
        return np.asarray(outputs.TO_SCORES[self._kind](given))

    def _run(self, contents: list[bytes], names: list[Any]) -> Any:
        """What the network returns, which is known to hold class outputs."""
        samples = []
        with temporary_folder() as folder:  # pipelines begin by reading a file
            for name, content in zip(names, contents, strict=False):
                (path := Path(folder, "image")).write_bytes(content)
                samples.append(classifier.transformed(self._pipeline, {"img_path": str(path), "gt_label": 0}, name))
        try:
            with torch.no_grad():
                returned = self.network.test_step(self._collate(samples))
            outputs.class_outputs(returned)
        except Exception as error:
            raise ConfigError(
                f"The model gave no class scores for these images ({type(error).__name__}: {error}). Prediction needs "
                "a classifier, and a pipeline in its config's test or validation data set or in trainer.pipeline."
            ) from error
        return returned


def _shape_of(content: bytes) -> tuple[int, ...]:
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    return _PROBE_SHAPE if pixels is None else tuple(pixels.shape)


def _probes(shape: tuple[int, ...]) -> list[bytes]:
    """A black, a white and some noisy images, always the same."""
    noise = np.random.default_rng(0).integers(0, 256, (4, *shape), np.uint8)
    pictures = [np.zeros(shape, np.uint8), np.full(shape, 255, np.uint8), *noise]
    return [cv2.imencode(".png", picture)[1].tobytes() for picture in pictures]
