"""The settings of `trainer=diffusers`, as its parts take them. It imports nothing heavy."""

from dataclasses import dataclass

from pydantic import NonNegativeInt, PositiveInt


@dataclass(frozen=True)
class Recipe:
    """How the network is trained. Each field shapes the model, and is named as its setting is."""

    batch_size: int
    accumulation: int
    learning_rate: float
    warmup: int
    ema_decay: float
    shuffle: bool
    flip: bool
    seed: int


@dataclass(frozen=True)
class Sampling:
    """The section `trainer.samples`. Nothing in it changes the model."""

    count: NonNegativeInt = 16
    """The images in a grid. With 0 none is drawn."""
    steps: PositiveInt = 50
    """The denoising steps that make an image."""
    every_n_epochs: PositiveInt = 1
    """Epoch `trainer.epochs` always gets a grid."""
