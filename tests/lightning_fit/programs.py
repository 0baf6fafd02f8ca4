"""Small Lightning programs. As a script it runs one: `programs.py <case> <folder> <options as JSON>`."""

import json
import random
import sys
import time
from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import lightning as L
import numpy as np
import pytest
import torch
import torchmetrics
from lightning.pytorch import callbacks
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, Dataset, IterableDataset, random_split

from framework.embedded.lightning import fit

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


class Rows(Dataset):
    def __init__(self, count=20, noise=0.1):
        self.x = torch.randn(count, 4, generator=torch.Generator().manual_seed(count))
        self.noise = noise

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        x = self.x[index]
        return x + self.noise * (torch.randn(4) + random.random() + np.random.rand()), (x.sum() > 0).long()


class Stream(IterableDataset):
    def __init__(self, noise=0.1):
        self.rows = Rows(noise=noise)

    def __iter__(self):
        order = list(range(len(self.rows)))
        if self.rows.noise:
            random.shuffle(order)
        return (self.rows[index] for index in order)


class PlacedStream(Stream):
    """A stream that states its position."""

    done = 0

    def __iter__(self):
        while self.done < len(self.rows):
            self.done += 1
            yield self.rows[self.done - 1]
        self.done = 0

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.done = state["done"]


class Net(L.LightningModule):
    def __init__(self, lr=0.05, dropout=0.2, schedule=None, gamma=0.9, extra=None):
        super().__init__()
        self.save_hyperparameters("dropout", "extra")
        self.backbone = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(dropout))
        self.head = nn.Linear(8, 2)
        self.lr, self.schedule, self.gamma = lr, schedule, gamma

    def forward(self, x):
        return self.head(self.backbone(x))

    def loss(self, batch):
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def training_step(self, batch, number):
        loss = self.loss(batch)
        self.log("train/loss", loss, on_step=True, on_epoch=True)
        self.log("train/worst", loss, on_step=False, on_epoch=True, reduce_fx=max)
        return loss

    def validation_step(self, batch, number, dataloader_idx=0):
        self.log("valid/loss", self.loss(batch))

    def test_step(self, batch, number):
        self.log("test/loss", self.loss(batch))

    def configure_optimizers(self):
        optimizer = torch.optim.Adam([each for each in self.parameters() if each.requires_grad], self.lr)
        match self.schedule:
            case "step" | "epoch":
                config = {"scheduler": lr_scheduler.StepLR(optimizer, 1, self.gamma), "interval": self.schedule}
            case "cycle":
                steps = self.trainer.estimated_stepping_batches
                config = {"scheduler": lr_scheduler.OneCycleLR(optimizer, 0.1, steps), "interval": "step"}
            case "lambda":
                config = {"scheduler": lr_scheduler.LambdaLR(optimizer, lambda n: self.gamma**n), "interval": "step"}
            case "plateau":
                scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0, threshold=0.5)
                config = {"scheduler": scheduler, "monitor": "valid/loss"}
            case _:
                return optimizer
        return {"optimizer": optimizer, "lr_scheduler": config}


class Manual(Net):
    """Two optimisers, of which one gathers the gradients of three batches."""

    def __init__(self, **options):
        super().__init__(**options)
        self.automatic_optimization = False

    def training_step(self, batch, number):
        slow, fast = self.optimizers()
        fast.zero_grad()
        self.manual_backward(super().training_step(batch, number))
        fast.step()
        if number % 3 == 2:
            slow.step()
            slow.zero_grad()
            self.lr_schedulers().step()

    def configure_optimizers(self):
        slow = torch.optim.SGD(self.backbone.parameters(), self.lr, momentum=0.9)
        return [slow, torch.optim.Adam(self.head.parameters(), self.lr)], [lr_scheduler.StepLR(slow, 1, 0.5)]


class Meter:
    def __init__(self):
        self.total = 0.0


class Forgetful(Net):
    """Keeps all kinds of things where Lightning's own checkpoint does not look."""

    def __init__(self, **options):
        super().__init__(**options)
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=2)
        kinds = {"f1": torchmetrics.F1Score, "recall": torchmetrics.Recall, "auc": torchmetrics.AUROC}
        self.scores = torchmetrics.MetricCollection({name: kind("binary") for name, kind in kinds.items()})
        self.register_buffer("mean", torch.zeros(()), persistent=False)
        self.outputs = []
        self.by_parity = defaultdict(list)
        self.is_first = False
        self.meter = Meter()
        self.center = torch.zeros(2)

    def on_train_start(self):
        self.own_scheduler = lr_scheduler.StepLR(self.trainer.optimizers[0], 4, 0.5)
        self.anchor = self.head.weight.detach().clone()

    def on_train_epoch_start(self):
        self.is_first = True
        self.backbone[3].p *= 0.5
        self.meter = Meter()
        if self.current_epoch == 0:
            self.trainer.train_dataloader.dataset.noise *= 2

    def on_train_batch_end(self, *_):
        self.own_scheduler.step()

    def training_step(self, batch, number):
        logits = self(batch[0]) - self.center
        self.center.data.add_(logits.detach().mean(0), alpha=0.1)
        loss = nn.functional.cross_entropy(logits, batch[1]) * (2 if self.is_first else 1 + self.mean)
        self.is_first = False
        self.mean = 0.9 * self.mean + 0.1 * loss.detach()
        self.outputs.append(loss.detach())
        self.meter.total += loss.item()
        self.by_parity[number % 2].append(loss.item())
        self.accuracy(logits, batch[1])
        self.scores.update(logits.softmax(1)[:, 1].detach(), batch[1])
        self.log("train/accuracy", self.accuracy, on_step=True, on_epoch=True)
        self.log_dict(self.scores, on_step=False, on_epoch=True)
        if number == 1:
            self.log("rare", loss)
        return loss + (self.head.weight - self.anchor).square().sum()

    def on_train_epoch_end(self):
        self.log_dict({"mean": torch.stack(self.outputs).mean(), "odd": sum(self.by_parity[1])})
        self.log("total", self.meter.total)
        self.outputs.clear()


class Saving(Net):
    """Carries an object over in its own hooks, and ends each epoch after three batches."""

    def __init__(self, **options):
        super().__init__(**options)
        self.temperature = SimpleNamespace(value=1.0)

    def on_train_batch_start(self, batch, number):
        return -1 if number == 3 else None

    def training_step(self, batch, number):
        self.temperature.value *= 0.9
        return super().training_step(batch, number) * self.temperature.value

    def on_save_checkpoint(self, checkpoint):
        checkpoint["temperature"] = self.temperature.value

    def on_load_checkpoint(self, checkpoint):
        assert checkpoint["hyper_parameters"]["dropout"] == self.hparams.dropout
        self.temperature.value = checkpoint.pop("temperature")


class OwnAverage(L.Callback):
    """A callback that puts its stored state to use in `on_fit_start`, as Lightning's order of hooks demands."""

    stored = None

    def on_fit_start(self, trainer, module):
        self.average = deepcopy(module.head)
        if self.stored:
            self.average.load_state_dict(self.stored)

    def on_train_batch_end(self, trainer, module, *_):
        self.average.weight.data.lerp_(module.head.weight.data, 0.1)

    def on_train_end(self, trainer, module):
        module.head.load_state_dict(self.average.state_dict())

    def state_dict(self):
        return self.average.state_dict()

    def load_state_dict(self, state):
        self.stored = state


class Decay(L.Callback):
    """A callback that counts, and declares no state."""

    def __init__(self):
        self.count = 0

    def on_train_batch_end(self, trainer, module, *_):
        self.count += 1
        trainer.optimizers[0].param_groups[0]["lr"] = 0.05 / self.count


class Journal(L.Callback):
    """Writes the hooks that it sees to a file. It waits in a validation for as long as the file `slow` exists."""

    def __init__(self, folder):
        self.file = Path(folder) / "journal"

    def note(self, text):
        with self.file.open("a") as file:
            print(text, file=file)

    def on_sanity_check_start(self, trainer, module):
        self.note("sanity")

    def on_validation_batch_start(self, trainer, module, *_):
        while trainer.current_epoch == 1 and self.file.with_name("slow").exists():
            print("validating", file=sys.stderr, flush=True)
            time.sleep(60)

    def on_validation_end(self, trainer, module):
        if not trainer.sanity_checking:
            self.note(f"validated {trainer.global_step}")

    def on_train_epoch_end(self, trainer, module):
        self.note(f"ended {trainer.current_epoch}")


class Data(L.LightningDataModule):
    """Splits its rows by chance, and makes smaller batches in later epochs."""

    def __init__(self, noise=0.1, num_workers=0):
        super().__init__()
        self.save_hyperparameters()

    def setup(self, stage):
        self.rows, self.held_out = random_split(Rows(32, self.hparams.noise), [24, 8])

    def train_dataloader(self):
        return DataLoader(self.rows, 8 - 2 * self.trainer.current_epoch, shuffle=bool(self.hparams.noise))

    def val_dataloader(self):
        return DataLoader(self.held_out, 4 + self.trainer.current_epoch)


@dataclass
class Case:
    """A program: the options of its module, its Trainer and its data."""

    net: dict = field(default_factory=dict)
    trainer: dict = field(default_factory=dict)
    kind: type = Net
    callbacks: object = list
    data: type = Rows

    def build(self, *, by_chance=True, workers=0, batch_size=4, seed=1, net=None, more=(), **options):
        """The arguments for `fit`. Unless it is `by_chance`, training draws nothing."""
        torch.manual_seed(seed)
        noise = 0.1 if by_chance else 0.0
        module = self.kind(**{"dropout": 2 * noise, **self.net, **(net or {})})
        options = {**QUIET, "max_epochs": 3, "callbacks": [*self.callbacks(), *more], **self.trainer, **options}
        trainer = L.Trainer(**{"accelerator": "cpu", **options})
        if self.data is Data:
            return trainer, module, Data(noise)
        shuffle = by_chance and self.data is Rows
        train = DataLoader(self.data(noise=noise), batch_size, shuffle=shuffle, num_workers=workers)
        held_out = DataLoader(Rows(8, noise), 4, num_workers=workers, persistent_workers=workers > 0)
        return trainer, module, train, held_out


def stopping():
    return [callbacks.EarlyStopping("valid/loss", min_delta=10, patience=2)]


CASES = {
    "accumulation": Case({"schedule": "step"}, {"accumulate_grad_batches": 2, "gradient_clip_val": 0.5}),
    "epoch scheduler": Case({"schedule": "epoch"}, {"check_val_every_n_epoch": 2}),
    "plateau": Case({"schedule": "plateau"}, {"val_check_interval": 2}),
    "validation by steps": Case({"schedule": "lambda"}, {"val_check_interval": 4, "check_val_every_n_epoch": None}),
    "max_steps": Case({"schedule": "epoch"}, {"max_epochs": None, "max_steps": 7, "accumulate_grad_batches": 2}),
    "limit": Case({"schedule": "cycle"}, {"limit_train_batches": 3}),
    "manual": Case(kind=Manual),
    "manual max_steps": Case(trainer={"max_steps": 10}, kind=Manual),
    "bf16": Case(trainer={"precision": "bf16-mixed", "accumulate_grad_batches": 3}),
    "early stop": Case(trainer={"max_epochs": 9}, callbacks=stopping),
    "early stop in an epoch": Case(trainer={"max_epochs": -1, "val_check_interval": 2}, callbacks=stopping),
    "average": Case(callbacks=lambda: [callbacks.EMAWeightAveraging(decay=0.8)]),
    "stochastic average": Case(
        {"schedule": "epoch"}, callbacks=lambda: [callbacks.StochasticWeightAveraging(0.01, 2, 3, device="cpu")]
    ),
    "finetuning": Case(callbacks=lambda: [callbacks.BackboneFinetuning(1, train_bn=False)]),
    "scheduled accumulation": Case(callbacks=lambda: [callbacks.GradientAccumulationScheduler({1: 2, 2: 3})]),
    "own callbacks": Case(callbacks=lambda: [OwnAverage(), Decay()]),
    "fields": Case(kind=Forgetful),
    "checkpoint hooks": Case(kind=Saving),
    "stream": Case({"schedule": "epoch"}, {"accumulate_grad_batches": 2}, data=Stream),
    "limited stream": Case(trainer={"limit_train_batches": 3}, data=Stream),
    "placed stream": Case(trainer={"max_epochs": None, "max_steps": 12}, data=PlacedStream),
    "data module": Case(data=Data),
    "reloaded": Case(trainer={"reload_dataloaders_every_n_epochs": 1}, data=Data),
    "reloaded seldom": Case(trainer={"reload_dataloaders_every_n_epochs": 2}, data=Data),
}


def sabotaged(action, step):
    """The settings that stop a run at a step."""
    hook = {"type": "saboteur", "action": action, "step": step, "drained": True}
    return {"custom_imports": "devtools.saboteur", **{f"hooks.saboteur.{key}": value for key, value in hook.items()}}


def train(case, name="run", settings=None, **options):
    arguments = CASES[case].build(**options)
    fit(*arguments, storage_url="runs", run_name=name, settings=settings)
    return arguments[1]


def stop(case, step, name="run", settings=None, **options):
    with pytest.raises(SystemExit) as stopped:
        train(case, name, sabotaged("SIGTERM", step) | (settings or {}), **options)
    assert stopped.value.code == 143


def assert_same(weights, expected):
    torch.testing.assert_close(dict(weights), dict(expected), rtol=0, atol=0)


if __name__ == "__main__":
    options = json.loads(sys.argv[3])
    settings = options.pop("settings", {})
    arguments = CASES[sys.argv[1]].build(more=[Journal(".")], **options)
    fit(*arguments, storage_url=sys.argv[2], run_name="run", settings=settings)
    print("returned")
