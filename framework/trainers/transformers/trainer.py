"""`trainer=transformers`. The heavy modules are imported inside the methods, so checking settings stays quick."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import PositiveInt

from framework.contracts import Content, Model, Plan, Setup, Source
from framework.contracts.settings import Names
from framework.core.annotations import InputUrl
from framework.core.errors import ConfigError, require_extra
from framework.trainers.torch.trainer import SessionTrainer, is_first_process
from framework.trainers.transformers.settings import Settings

if TYPE_CHECKING:
    import pyarrow as pa


class TransformersTrainer(SessionTrainer):
    """Fine-tunes a pretrained model: a classifier of texts or images, a regressor of texts, or a language model."""

    def __init__(
        self,
        model: InputUrl | None = None,
        revision: str | None = None,
        base_model: InputUrl | None = None,
        epochs: PositiveInt = 3,
        max_length: PositiveInt | None = None,
        augment: Names = (),
        dtype: Literal["float32", "bfloat16"] = "float32",
        args: dict[str, Any] | None = None,
        lora: dict[str, Any] | None = None,
    ) -> None:
        _require("trainer=transformers")
        self.base_model = base_model
        self.leads = is_first_process()
        self._settings = Settings(model, revision, base_model, epochs, max_length, augment, dtype, args or {}, lora)

    def prepare(self, setup: Setup) -> Plan:
        if not (self._settings.model or self.base_model):
            raise ConfigError(
                "trainer.model is required. Add a Hub id or a folder, "
                "such as trainer.model=distilbert/distilbert-base-uncased."
            )
        from framework.trainers.torch import ranks
        from framework.trainers.transformers.fine_tuning import prepared

        ranks.join()
        self.session, plan = prepared(self._settings, setup)
        return plan

    def follow(self, setup: Setup) -> None:
        logging.getLogger("framework").setLevel(logging.ERROR)  # rank 0 says the same about the data and the model
        super().follow(setup)

    @classmethod
    def load(cls, folder: Path) -> Model:
        from framework.trainers.transformers.description import Description

        described = Description.load(folder)
        described.check_scores()
        _require("A model of trainer=transformers")
        from framework.trainers.transformers.model import ImageScorer, TextScorer

        return TextScorer(folder, described) if described.input == "text" else ImageScorer(folder, described)

    @classmethod
    def export_snapshot(cls, folder: Path) -> Mapping[str, Content | Path]:
        _require("A checkpoint of trainer=transformers")
        from framework.trainers.transformers import exports

        return exports.of_snapshot(folder)

    def read(self, source: Source) -> Iterator[pa.Table] | None:
        if source.reading.text or source.reading.format == "lines":
            return None
        from framework.trainers.transformers.pixels import readable_images

        return readable_images(source)

    def close(self) -> None:
        super().close()
        if self.session:
            from framework.trainers.torch import ranks

            ranks.leave()


def _require(what: str) -> None:
    require_extra(what, "transformers", "torch", "transformers", "accelerate", "peft", "PIL", "safetensors")
