"""An exported image classifier, rebuilt from its description."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from mmcv.transforms import BaseTransform
from mmengine.dataset import Compose
from mmengine.device import get_device
from mmengine.registry import FUNCTIONS, MODELS, DefaultScope
from mmengine.utils import get_object_from_string
from numpy.typing import NDArray

from framework.contracts import Model, Source
from framework.data import images
from framework.errors import ConfigError
from framework.scratch import temporary_folder
from framework.trainers.mmcv import classifier, exports

_BATCH = 64


class ImageModel(Model):
    def __init__(self, folder: Path) -> None:
        described = exports.Description.load(folder)
        if not described.model:
            raise ConfigError(f"This model was built in code, not from a config. Load its {exports.WEIGHTS} there.")
        if absent := [name for name in described.imports if name not in sys.modules]:
            # A stored file must never decide which code runs.
            raise ConfigError(f"This model needs your own modules. Add custom_imports=[{','.join(absent)}].")
        _refuse_foreign_code([described.model, described.pipeline])
        try:
            with DefaultScope.overwrite_default_scope(described.scope):
                self.network = MODELS.build(dict(described.model)).to(get_device()).eval()
                self._pipeline = Compose(classifier.with_tuples(described.pipeline))
                self._collate = FUNCTIONS.module_dict[(described.collate or {}).get("type", "pseudo_collate")]
        except Exception as error:
            raise ConfigError(f"Cannot rebuild the model: {error}. Install what it was trained with.") from error
        self.network.load_state_dict(exports.weights_for(self.network, folder))
        self.label, self.row_name, self.classes = images.LABEL, images.PATH, described.classes
        if not self.classes:
            self.classes = [str(number) for number in range(self._probabilities([_blank()], ["a blank"]).shape[1])]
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
        samples = []
        with temporary_folder() as folder:  # pipelines begin by reading a file
            for name, content in zip(names, contents, strict=False):
                (path := Path(folder, "image")).write_bytes(content)
                samples.append(classifier.transformed(self._pipeline, {"img_path": str(path), "gt_label": 0}, name))
        try:
            with torch.no_grad():
                scores = _class_scores(self.network.test_step(self._collate(samples))).float().cpu()
        except Exception as error:
            raise ConfigError(
                f"The model gave no class scores for these images ({type(error).__name__}: {error}). Prediction needs "
                "a classifier, and a pipeline in its config's test or validation data set or in trainer.pipeline."
            ) from error
        is_normalised = (scores >= 0).all() and torch.allclose(scores.sum(1), torch.ones(1), atol=1e-3)
        return np.asarray(scores if is_normalised else scores.softmax(1))


def _class_scores(outputs: Any) -> torch.Tensor:
    """From a tensor, a tuple that starts with one, or data samples with `pred_score`."""
    if isinstance(outputs, torch.Tensor):
        scores = outputs
    elif isinstance(outputs[0], torch.Tensor):
        scores = outputs[0] if outputs[0].ndim == 2 else torch.stack(outputs)
    else:
        scores = torch.stack([each["pred_score"] if isinstance(each, Mapping) else each.pred_score for each in outputs])
    if scores.ndim != 2:
        raise ValueError(f"its output has the shape {tuple(scores.shape)}")
    return scores


def _blank() -> bytes:
    return b"P6 32 32 255\n" + bytes(32 * 32 * 3)


def _refuse_foreign_code(settings: Any) -> None:
    """MMEngine calls any dotted name that it finds under `type`."""
    if isinstance(settings, Mapping):
        name, found = settings.get("type"), None
        with suppress(ImportError):
            found = get_object_from_string(name) if isinstance(name, str) and "." in name else None
        if found and not (isinstance(found, type) and issubclass(found, torch.nn.Module | BaseTransform)):
            raise ConfigError(f"The model's {exports.SCHEMA} names '{name}', which is neither a layer nor a transform.")
    for item in settings.values() if isinstance(settings, Mapping) else settings if isinstance(settings, list) else ():
        _refuse_foreign_code(item)
