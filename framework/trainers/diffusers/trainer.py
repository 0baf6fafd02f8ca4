"""`trainer=diffusers`. The heavy modules are imported inside the methods, so checking settings stays quick."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NoReturn

from pydantic import Field, NonNegativeInt, PositiveInt

from framework.contracts import Content, Plan, Setup, Source, StepDone
from framework.core.errors import ConfigError, require_extra
from framework.core.validation import construct
from framework.trainers.diffusers.settings import Recipe, Sampling
from framework.trainers.torch.trainer import SessionTrainer, is_first_process

if TYPE_CHECKING:
    from framework.trainers.diffusers.loop import Denoising


class DiffusersTrainer(SessionTrainer):
    """Trains an unconditional DDPM on the images of `data.train`, and exports it as a `DDPMPipeline`."""

    _loop: Denoising

    def __init__(
        self,
        epochs: PositiveInt = 10,
        batch_size: PositiveInt = 32,
        accumulation: PositiveInt = 1,
        learning_rate: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 0.001,
        warmup: NonNegativeInt = 20,
        ema_decay: Annotated[float, Field(ge=0, lt=1)] = 0.9999,
        image_size: PositiveInt | None = None,
        channels: Literal[1, 3] | None = None,
        shuffle: bool = True,
        flip: bool = False,
        seed: NonNegativeInt = 0,
        workers: NonNegativeInt = 0,
        unet: dict[str, Any] | None = None,
        scheduler: dict[str, Any] | None = None,
        samples: dict[str, Any] | None = None,
    ) -> None:
        _require()
        self.leads = is_first_process()
        self._epochs = epochs
        self._recipe = Recipe(batch_size, accumulation, learning_rate, warmup, ema_decay, shuffle, flip, seed)
        self._image_size = image_size
        self._channels = channels
        self._workers = workers
        self._unet = unet or {}
        self._scheduler = scheduler or {}
        self._sampling = construct(Sampling, samples or {}, "trainer.samples")

    def prepare(self, setup: Setup) -> Plan:
        from framework.trainers.diffusers import pipelines
        from framework.trainers.diffusers.grids import Grids
        from framework.trainers.diffusers.images import Images
        from framework.trainers.diffusers.loop import Denoising
        from framework.trainers.torch import identity, ranks, snapshots

        ranks.join()
        images = Images(setup, self._image_size, self._channels, pipelines.size_unit(self._unet))
        blueprint = pipelines.Blueprint(images.size, images.channels, self._unet, self._scheduler)
        grids = Grids(self._sampling)
        self.session = self._loop = Denoising(blueprint, self._recipe, images, grids, self._epochs, self._workers)

        shaping = asdict(self._recipe) | {"image_size": images.size, "channels": images.channels}
        shaping |= {f"unet.{name}": value for name, value in self._unet.items()}
        shaping |= {f"scheduler.{name}": value for name, value in self._scheduler.items()}
        settings = {f"trainer.{name}": value for name, value in shaping.items()}
        libraries = {name: version(name) for name in ("diffusers", "pillow")}
        return Plan(
            name=images.name,
            total_steps=self._epochs * len(self._loop.loader),
            identity=images.identity | settings | {"processes": ranks.count()},
            metrics=["train/loss", "valid/loss"] if images.valid else ["train/loss"],
            length_key="trainer.epochs",
            environment=identity.environment(self._loop.unet) | libraries,
            snapshot_bytes=snapshots.expected_bytes(self._loop.unet),
            facts={
                "data": images.name,
                "library": "diffusers",
                "training_rows": len(images.train),
                "validation_rows": len(images.valid),
                "settings": {"epochs": self._epochs} | shaping,
                "can_score": False,
            },
        )

    def restore(self, folder: Path) -> None:
        super().restore(folder)
        # Now, since a run that was killed after its last checkpoint does not train again.
        self._loop.load_start()
        self._loop.grids.put_back(self.output_dir)

    def train(self, first_step: int, step_done: StepDone) -> None:
        self._loop.grids.begin(self.output_dir, self._loop.position.epoch)
        super().train(first_step, step_done)

    @classmethod
    def export_snapshot(cls, folder: Path) -> Mapping[str, Content | Path]:
        _require()
        from framework.trainers.diffusers.loop import export_of

        return export_of(folder)

    def read(self, source: Source) -> NoReturn:
        raise ConfigError("task=incremental judges models by their scores, and a DDPM gives none. Use task=train.")

    def close(self) -> None:
        from framework.trainers.torch import ranks

        super().close()
        ranks.leave()


def _require() -> None:
    require_extra("trainer=diffusers", "diffusers", "torch", "diffusers", "safetensors", "PIL")
