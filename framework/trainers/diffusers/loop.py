"""The training loop of a DDPM. One batch is one step, and all that leaves it uses the averaged weights."""

from copy import deepcopy
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from diffusers.training_utils import EMAModel
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader, DistributedSampler

from framework.contracts import ModelFiles
from framework.core.errors import FrameworkError
from framework.trainers.diffusers import pipelines
from framework.trainers.diffusers.grids import Grids
from framework.trainers.diffusers.images import Images
from framework.trainers.diffusers.pipelines import Blueprint
from framework.trainers.diffusers.settings import Recipe
from framework.trainers.torch import exports, ranks
from framework.trainers.torch.loop import Loop
from framework.trainers.torch.seeds import derived
from framework.trainers.torch.session import stored_state

_LARGEST_GRADIENT_NORM = 1.0


class Denoising(Loop):
    """Teaches a UNet to remove noise, and keeps a moving average of its weights."""

    def __init__(
        self, blueprint: Blueprint, recipe: Recipe, images: Images, grids: Grids, epochs: int, workers: int
    ) -> None:
        self.grids = grids
        self._blueprint = blueprint
        self._recipe = recipe
        self._epochs = epochs
        self._valid = images.valid
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

        # The pipeline has a network of its own, so validation, sampling and exports never touch the one that trains.
        self._pipeline = blueprint.build(recipe.seed).to(self._device)
        self.unet = deepcopy(self._pipeline.unet).train()
        self._pipeline.unet.eval()
        self._average = EMAModel(self.unet.parameters(), decay=recipe.ema_decay)
        self._optimizer = torch.optim.Adam(self.unet.parameters(), recipe.learning_rate)

        train = replace(images.train, flips=recipe.flip)
        self._sampler: DistributedSampler[int] = DistributedSampler(
            train, ranks.count(), ranks.rank(), recipe.shuffle, derived(recipe.seed)
        )
        self.loader = DataLoader(train, recipe.batch_size, sampler=self._sampler, num_workers=workers)
        super().__init__({exports.MODEL: self.unet, "optimizer": self._optimizer}, recipe.seed)
        self.marks = {}  # the identity has every setting

    def run(self) -> None:
        for epoch in self.epochs(self._epochs):
            for batch in self.batches(self.loader):
                self._learn_from(batch.to(self._device))
            # A hook that ends the run in mid-epoch also ends the batches.
            if ranks.is_leader() and not self._is_stopped:
                self._look_at_model(epoch + 1)

    def state(self) -> dict[str, Any]:
        own = {"average": self._average.state_dict(), "grids": self.grids.state_dict()}
        return super().state() | own | {"blueprint": asdict(self._blueprint)}

    def load(self, start: dict[str, Any], *, is_final: bool = True) -> None:
        super().load(start, is_final=is_final)
        self._average.load_state_dict(start["average"])
        self._average.to(self._device)
        self.grids.load_state_dict(start["grids"])

    def model_files(self) -> ModelFiles:
        return pipelines.files(self._averaged())

    def _learn_from(self, images: torch.Tensor) -> None:
        """Add a batch's gradients to those of its group, and update the weights if it is the group's last."""
        recipe = self._recipe
        number = self.position.batch
        timesteps = torch.randint(len(self._pipeline.scheduler), [len(images)], device=self._device)
        loss = self._loss(self.unet, images, torch.randn_like(images), timesteps)
        # An epoch's last group may be short, and is still a mean over its images.
        whole_group = recipe.accumulation * recipe.batch_size
        group = min(whole_group, len(self._sampler) - number // recipe.accumulation * whole_group)
        torch.autograd.backward(loss * (len(images) / group))
        self.log({"train/loss": loss})
        if (number + 1) % recipe.accumulation == 0 or number + 1 == len(self.loader):
            self._update()

    def _update(self) -> None:
        parameters = list(self.unet.parameters())
        _average_over_ranks([each.grad for each in parameters if each.grad is not None])
        if not torch.nn.utils.clip_grad_norm_(parameters, _LARGEST_GRADIENT_NORM).isfinite():
            raise FrameworkError(f"Training has diverged at step {self.step + 1}. Lower trainer.learning_rate.")
        # The rate never depends on the run's length, so that a longer run begins as a shorter one did.
        share = min((self._average.optimization_step + 1) / (self._recipe.warmup + 1), 1)
        self._optimizer.param_groups[0]["lr"] = self._recipe.learning_rate * share
        self._optimizer.step()
        self._optimizer.zero_grad()
        self._average.step(parameters)

    def _look_at_model(self, epochs_done: int) -> None:
        pipeline = self._averaged()
        if self._valid:
            self.log({"valid/loss": self._validation_loss(pipeline.unet)})
        if self.grids.is_due(epochs_done, is_last=epochs_done == self._epochs):
            self.grids.draw(pipeline, epochs_done, self._recipe.batch_size)

    @torch.no_grad()
    def _validation_loss(self, unet: torch.nn.Module) -> float:
        """Each image gets the same noise and timestep in every epoch, and under any seed or batch size."""
        count = len(self._valid)
        generator = torch.Generator().manual_seed(0)
        spread = ((torch.randperm(count, generator=generator).double() + 0.5) / count) * len(self._pipeline.scheduler)
        total = 0.0
        for numbers in torch.split(torch.arange(count), self._recipe.batch_size):
            images = torch.stack([self._valid[number] for number in numbers.tolist()])
            noise = torch.stack([torch.randn(image.shape, generator=generator) for image in images])
            batch = (each.to(self._device) for each in (images, noise, spread[numbers].long()))
            total += self._loss(unet, *batch).item() * len(numbers)
        return total / count

    def _loss(
        self, unet: torch.nn.Module, images: torch.Tensor, noise: torch.Tensor, timesteps: torch.Tensor
    ) -> torch.Tensor:
        scheduler = self._pipeline.scheduler
        predicted = unet(scheduler.add_noise(images, noise, timesteps), timesteps).sample
        if scheduler.config.prediction_type == "v_prediction":
            return mse_loss(predicted, scheduler.get_velocity(images, noise, timesteps))
        return mse_loss(predicted, images if scheduler.config.prediction_type == "sample" else noise)

    def _averaged(self) -> Any:
        """The pipeline, with the average as it is now."""
        self._average.copy_to(self._pipeline.unet.parameters())
        return self._pipeline


def export_of(snapshot: Path) -> ModelFiles:
    """The export that the run would have made at a snapshot's step."""
    stored = stored_state(snapshot)
    pipeline = Blueprint(**stored["blueprint"]).build()
    pipeline.unet.load_state_dict(stored["modules"][exports.MODEL])
    average = EMAModel([])
    average.load_state_dict(stored["average"])
    average.copy_to(pipeline.unet.parameters())
    return pipelines.files(pipeline)


def _average_over_ranks(gradients: list[torch.Tensor]) -> None:
    """Replace each gradient with its mean over the ranks.

    DistributedDataParallel regroups them after a process's first batch. From three ranks on that changes the order of
    the sums, so a resume would not be exact.
    """
    if ranks.count() > 1:
        joined = torch.cat([each.flatten() for each in gradients]) / ranks.count()
        torch.distributed.all_reduce(joined)
        for gradient, mean in zip(gradients, torch.split(joined, [each.numel() for each in gradients]), strict=True):
            gradient.copy_(mean.view_as(gradient))
