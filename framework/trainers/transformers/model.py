"""Exported classifiers and regressors, loaded to score rows."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from framework.contracts import Model, Source
from framework.core.errors import ConfigError, DamageError
from framework.data import images
from framework.data.text_model import TextModel
from framework.trainers.torch.seeds import random_state_kept
from framework.trainers.transformers import loading, pixels, tokens
from framework.trainers.transformers.description import Description

_NAME = "the model"
_BATCH = 32
_TEXTS_AT_ONCE = 4096


class TextScorer(TextModel):
    """Scores texts with a network that `trainer=transformers` exported."""

    def __init__(self, folder: Path, described: Description) -> None:
        assert described.schema and described.max_length
        super().__init__(described.schema)
        self.network = _network("AutoModelForSequenceClassification", folder)
        self._encoder = tokens.Encoder(loading.tokenizer(folder, _NAME), described.max_length)

    def score_texts(self, texts: list[str]) -> NDArray[Any]:
        scores = np.empty((len(texts), len(self.classes) or 1), np.float32)
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            rows = self._encoder.truncated(texts[start : start + _TEXTS_AT_ONCE])
            # Texts of like length need little padding.
            order = np.argsort([len(row["input_ids"]) for row in rows], kind="stable")
            batches = (self._encoder([rows[n] for n in order[at : at + _BATCH]]) for at in range(0, len(rows), _BATCH))
            scores[start + order] = _scores(self.network, batches)
        return scores if self.classes else scores[:, 0]

    def notes(self) -> list[str]:
        count, length = self._encoder.too_long, self._encoder.max_length
        return [*super().notes(), *([f"{count:,} texts were truncated to {length} tokens."] if count else [])]


class ImageScorer(Model):
    """Scores images with a network that `trainer=transformers` exported."""

    def __init__(self, folder: Path, described: Description) -> None:
        assert described.schema
        self.problem = described.schema.problem
        self.classes = described.schema.classes
        self.label = images.LABEL
        self.row_name = images.PATH
        self.network = _network("AutoModelForImageClassification", folder)
        self._processor = pixels.Processor(loading.image_processor(folder, _NAME), self.network.config)

    def read(self, source: Source) -> Iterator[pa.Table]:
        return images.read_images(source)

    def scores(self, rows: pa.Table) -> NDArray[Any]:
        if images.IMAGE not in rows.column_names:
            raise ConfigError(f"This model takes images: a path, or a column '{images.IMAGE}' of encoded bytes.")
        return _scores(self.network, (self._inputs(rows[at : at + _BATCH]) for at in range(0, len(rows), _BATCH)))

    def _inputs(self, rows: pa.Table) -> Mapping[str, torch.Tensor]:
        names = rows[images.PATH].to_pylist() if images.PATH in rows.column_names else ["A row"] * len(rows)
        return self._processor(list(map(pixels.decoded, rows[images.IMAGE].to_pylist(), names)))


def _network(kind: str, folder: Path) -> Any:
    with random_state_kept():  # a hook may load a model while training goes on
        network, absent = loading.network(kind, folder, _NAME)
    if absent:
        raise DamageError(f"The model's weights lack {min(absent)}. Export or copy the model again.")
    return network.to("cuda" if torch.cuda.is_available() else "cpu").eval()


def _scores(network: Any, batches: Iterable[Mapping[str, torch.Tensor]]) -> NDArray[np.float32]:
    """A column of probabilities for each class, or the one column of a regressor."""
    parts = [np.empty((0, network.config.num_labels), np.float32)]
    with torch.inference_mode():
        for batch in batches:
            logits = network(**{name: values.to(network.device) for name, values in batch.items()}).logits
            parts.append((logits.softmax(1) if logits.shape[1] > 1 else logits).cpu().numpy())
    return np.concatenate(parts)
