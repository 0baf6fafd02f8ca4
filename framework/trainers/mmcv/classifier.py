"""The default image classifier's parts: a network, a data set and a metric.

Importing them registers nothing, since MMEngine's registries may belong to a user's program that has the same names.
"""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmcv.cnn import ConvModule
from mmengine.evaluator import BaseMetric
from mmengine.model import BaseModel
from mmengine.registry import DATASETS, METRICS, MODELS, Registry
from torch import nn

from framework.trainers.mmcv import checksums, pipelines

_lock = threading.Lock()


class ConvClassifier(BaseModel):  # type: ignore[misc]
    """A small convolutional network, with one convolution and pooling stage for each entry of `channels`.

    It takes images from mmcv's transforms.
    """

    def __init__(self, num_classes: int, channels: Sequence[int] = (32, 64, 128), dropout: float = 0.2) -> None:
        super().__init__()
        stages: list[nn.Module] = []
        for before, after in zip([3, *channels], channels, strict=False):
            stages += [
                ConvModule(before, after, 3, padding=1, norm_cfg={"type": "BN"}),
                nn.MaxPool2d(2, ceil_mode=True),
            ]
        self.backbone = nn.Sequential(*stages, nn.AdaptiveAvgPool2d(4), nn.Flatten())
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(channels[-1] * 16, num_classes))

    def forward(self, img: list[Any], gt_label: list[int], mode: str = "tensor", **_: Any) -> Any:
        device = next(self.parameters()).device
        pixels = torch.from_numpy(np.stack(img)).to(device).float().permute(0, 3, 1, 2)
        logits = self.head(self.backbone(pixels))
        if mode == "loss":
            return {"loss": nn.functional.cross_entropy(logits, torch.tensor(gt_label, device=device))}
        if mode == "predict":
            return [{"pred_score": p, "gt_label": y} for p, y in zip(logits.softmax(1), gt_label, strict=True)]
        return logits


class ListedImages(torch.utils.data.Dataset[Any]):
    """A data set of the images that `list_file` names, with a class number and a path on each line."""

    def __init__(self, list_file: str, classes: Sequence[str], pipeline: Sequence[Any]) -> None:
        self.metainfo = {"classes": classes}
        self._lines = Path(list_file).read_text(encoding="utf-8").split("\n")
        self._checksums = checksums.read(Path(list_file))
        self._pipeline = pipelines.build(pipeline)

    def __len__(self) -> int:
        return len(self._lines)

    def files(self) -> set[Path]:
        return {Path(line.partition(" ")[2]).absolute() for line in self._lines}

    def __getitem__(self, index: int) -> Any:
        number, _, path = self._lines[index].partition(" ")
        try:
            sample = pipelines.transformed(self._pipeline, {"img_path": path, "gt_label": int(number)}, path)
        finally:  # after the reading, so that no change can slip in between
            if self._checksums is not None:
                checksums.check(Path(path), checksums.Checksum(*self._checksums[index].tolist()))
        # Random transforms leave notes whose types differ from image to image, and so cannot be collated.
        return {key: sample[key] for key in ("img", "gt_label")} if "img" in sample else sample


class ClassAccuracy(BaseMetric):  # type: ignore[misc]
    """A metric that reports accuracy and cross-entropy loss."""

    default_prefix = ""

    def process(self, data_batch: Any, data_samples: Sequence[Mapping[str, Any]]) -> None:
        for sample in data_samples:
            scores = sample["pred_score"]
            label = int(sample["gt_label"])
            self.results.append((int(scores.argmax()) == label, -float(scores[label].clamp(min=1e-16).log())))

    def compute_metrics(self, results: list[tuple[bool, float]]) -> dict[str, float]:
        accuracy, loss = np.mean(results, axis=0)
        return {"accuracy": float(accuracy), "loss": float(loss)}


def register() -> list[tuple[Registry, str]]:
    """Let configs name these parts, unless a name is already taken. Returns the entries that it has added."""
    added = []
    for registry, part in ((MODELS, ConvClassifier), (DATASETS, ListedImages), (METRICS, ClassAccuracy)):
        if part.__name__ not in registry.module_dict:
            registry.register_module(module=part)
            added.append((registry, part.__name__))
    return added


@contextmanager
def registered() -> Iterator[None]:
    """As `register`, until the block ends."""
    with _lock:
        added = register()
        try:
            yield
        finally:
            for registry, name in added:
                del registry.module_dict[name]
