"""Builds a `DDPMPipeline` from the settings, and exports one."""

from dataclasses import dataclass
from typing import Any

import torch
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel

from framework.contracts import ModelFiles
from framework.contracts.model import SCHEMA_FILE
from framework.core import records
from framework.core.errors import ConfigError
from framework.core.validation import construct
from framework.trainers.torch import exports
from framework.trainers.torch.seeds import random_state_kept, reseed

_WIDTHS = "block_out_channels"
_DEFAULT_WIDTHS = (32, 64, 64)
_FROM_THE_IMAGES = {"sample_size": "image_size", "in_channels": "channels", "out_channels": "channels"}


@dataclass(frozen=True)
class Blueprint:
    """All of a pipeline but its weights, as plain values that a checkpoint can hold."""

    size: int
    channels: int
    unet: dict[str, Any]
    """The user's arguments for `UNet2DModel`."""
    scheduler: dict[str, Any]
    """The user's arguments for `DDPMScheduler`."""

    def build(self, seed: int = 0) -> Any:
        """A pipeline with fresh weights. Raises ConfigError unless it can denoise an image."""
        for name, instead in _FROM_THE_IMAGES.items():
            if name in self.unet:
                raise ConfigError(f"trainer.unet.{name} follows from the images. Set trainer.{instead}.")
        if str(self.scheduler.get("variance_type")).startswith("learned"):
            raise ConfigError("trainer.scheduler.variance_type: this trainer learns no variance. Choose a fixed one.")
        widths = _widths(self.unet)
        arguments = {
            "sample_size": self.size,
            "in_channels": self.channels,
            "out_channels": self.channels,
            # The library's own blocks fit only a network of four levels.
            "down_block_types": ["DownBlock2D"] * len(widths),
            "up_block_types": ["UpBlock2D"] * len(widths),
            _WIDTHS: widths,
            **self.unet,
        }
        with random_state_kept():
            reseed(seed)
            try:
                unet = construct(UNet2DModel, arguments, "trainer.unet")
                pipeline = DDPMPipeline(unet, construct(DDPMScheduler, self.scheduler, "trainer.scheduler"))
                self._try_out(pipeline)
            except (ArithmeticError, AssertionError, LookupError, RuntimeError, TypeError, ValueError) as error:
                raise ConfigError(
                    f"trainer.unet and trainer.scheduler cannot denoise images of {self.size} by {self.size} pixels: "
                    f"{str(error).rstrip('.')}. Change those settings."
                ) from error
        pipeline.set_progress_bar_config(disable=True)
        return pipeline

    @torch.no_grad()
    def _try_out(self, pipeline: Any) -> None:
        """Many a wrong argument shows only once an image passes through."""
        noise = torch.randn(2, self.channels, self.size, self.size)
        timesteps = torch.tensor([0, len(pipeline.scheduler) - 1])
        predicted = pipeline.unet(pipeline.scheduler.add_noise(noise, noise, timesteps), timesteps).sample
        if predicted.shape != noise.shape or not predicted.isfinite().all():
            raise ValueError("the output is no image of that size with finite values")


def size_unit(unet: dict[str, Any]) -> int:
    """The number of which an image's side must be a multiple, since each level but the last halves it."""
    return 1 << (len(_widths(unet)) - 1)


def files(pipeline: Any) -> ModelFiles:
    """The export of a pipeline: what `save_pretrained` writes, and our schema."""
    return exports.saved_by(pipeline.save_pretrained) | {SCHEMA_FILE: records.encode({"trainer": "diffusers"})}


def _widths(unet: dict[str, Any]) -> list[int]:
    widths = unet.get(_WIDTHS, _DEFAULT_WIDTHS)
    if not (widths and isinstance(widths, list | tuple) and all(type(each) is int and each > 0 for each in widths)):
        raise ConfigError(f"trainer.unet.{_WIDTHS} should list each level's channels, such as [32,64,64].")
    return list(widths)
