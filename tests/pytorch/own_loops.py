"""Small training loops under `durable`, which tests run in their own process."""

import random

import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torchmetrics import MeanMetric
from tqdm import tqdm

from framework.embedded.torch import durable
from tests.pytorch.own_loop_program import ROWS

EVERY_STEP = {"hooks.checkpoint.every_n_steps": 1}


def small(url, name, make_loader, settings=None, epochs=3, before=None, after=None, state=None):
    """A loop whose loader, and whose code before and after each epoch's batches, a test chooses."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 4), nn.Dropout(0.2), nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    loader = make_loader()
    objects = {"model": model, "optimizer": optimizer, **(state or {})}
    with durable(url, name, objects, settings={**EVERY_STEP, **(settings or {})}) as run:
        for epoch in run.epochs(epochs):
            if before:
                before(epoch, model, optimizer)
            for rows in run.batches(loader):
                optimizer.zero_grad()
                loss = model(rows).square().mean()
                loss.backward()
                optimizer.step()
                run.log({"train/loss": loss})
            if after and after(epoch, run):
                break
    return model


def shuffled():
    return DataLoader(ROWS[:32], 8, shuffle=True)


class Stream(IterableDataset):
    def __iter__(self):
        worker = get_worker_info()
        for row in ROWS[worker.id : 36 : worker.num_workers] if worker else ROWS[:36]:
            yield row + torch.randn(6) + random.random()


def convolving(url, name, settings=None, make=torch.optim.AdamW, dtype=torch.float32, seed=0, **options):
    """A loop with a channels-last layer, a running mean of torchmetrics, and an attribute that it anneals."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 2), nn.Dropout(0.5)).to(dtype, memory_format=torch.channels_last)
    torch.manual_seed(seed)
    optimizer = make(model.parameters(), lr=0.05)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, warm_up)
    ema = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(options.get("decay", 0.9)))
    mean = MeanMetric()
    loader = DataLoader(ROWS.reshape(-1, 3, 2, 2)[:32].to(dtype), 8, shuffle=True)
    state = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "ema": ema, "mean": mean}
    state.pop(options.get("forgotten"), None)
    with durable(url, name, state, settings=settings) as run:
        for _ in run.epochs(2):
            mean.reset()
            for images in run.batches(tqdm(loader) if options.get("has_bar") else loader):
                optimizer.zero_grad()
                loss = model(images).square().mean()
                loss.backward()
                optimizer.step()
                scheduler.step()
                mean.update(loss.detach())
                model[1].p *= 0.8
            run.log({"train/loss": mean.compute()})
            if options.get("breaks"):
                break
        model[0].weight.data *= 2
    return model


WARM_UP = 3


def warm_up(step):
    return min(1, (step + 1) / WARM_UP)
