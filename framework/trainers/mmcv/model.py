"""An exported image classifier, rebuilt from its description."""

import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
from mmengine.device import get_device
from mmengine.registry import MODELS, DefaultScope
from numpy.typing import NDArray

from framework.contracts import Model, Source
from framework.core.errors import ConfigError
from framework.data import images
from framework.trainers.mmcv import classifier, exports, guard, inference, outputs, pipelines
from framework.trainers.torch.seeds import random_state_kept

log = logging.getLogger(__name__)

_BATCH = 64


class ImageModel(Model):
    """Scores images with a network that `trainer=mmcv` exported. Raises CannotScoreError for any but a classifier."""

    def __init__(self, folder: Path) -> None:
        described = exports.Description.load(folder)
        exports.check_weights(folder)  # first, so that a damaged model does not pass for one that cannot score
        inference.check_rebuildable(described)
        guard.check(described)
        if described.withheld:
            log.warning(
                "The model is rebuilt without %s, which was taken for a credential and not exported. "
                "If it shapes the model, give the key another name and train again.",
                ", ".join(described.withheld),
            )
        self._kind = outputs.declared(described.outputs)
        self._has_binary_loss = described.binary_loss
        with random_state_kept():  # new layers draw their first weights
            self.network, pipeline = _rebuild(described)
            self._images = inference.ImageNetwork(self.network, pipeline, described)
            self.network.load_state_dict(exports.weights_for(self.network, folder))
            self.classes = self._images.classes()
        self.label = images.LABEL
        self.row_name = images.PATH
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
        given = outputs.class_outputs(self._images.run(contents, names))
        if given.shape != (len(contents), len(self.classes)):
            raise ConfigError(
                f"The model gave {tuple(given.shape)} scores for {len(contents)} images and {len(self.classes)} "
                "classes. List its classes in the metainfo of its training data set."
            )
        if not self._kind:
            probes = inference.probes(_shape_of(contents[0]))  # of that shape, since a pipeline need not resize
            probe = partial(self._images.run, probes, ["a test image"] * len(probes))
            self._kind = outputs.kind_of(self.network, probe, self._has_binary_loss)
        if self._kind == "probabilities" and not outputs.is_bounded(given):
            raise ConfigError(f"The model gave scores outside 0 to 1. {outputs.HOW_TO_DECLARE}")
        return np.asarray(outputs.TO_SCORES[self._kind](given))


def _rebuild(described: exports.Description) -> tuple[Any, pipelines.Pipeline]:
    """The network, still without its trained weights, and its pipeline."""
    try:
        with classifier.registered(), DefaultScope.overwrite_default_scope(described.scope):
            network = MODELS.build(dict(described.model or {})).to(get_device()).eval()
            return network, pipelines.build(described.pipeline)
    except Exception as error:
        raise ConfigError(f"Cannot rebuild the model: {error}. Install what it was trained with.") from error


def _shape_of(content: bytes) -> tuple[int, ...]:
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    return inference.PROBE_SHAPE if pixels is None else tuple(pixels.shape)
