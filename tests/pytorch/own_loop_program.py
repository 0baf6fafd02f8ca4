"""A user's plain training loop, with all that makes a resume hard. Its options come as JSON on the command line."""

import json
import os
import random
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from devtools.saboteur import die_once_stored
from framework.embedded.torch import durable

ROWS = torch.randn(88, 6, generator=torch.Generator().manual_seed(1))
LABELS = (ROWS.sum(1) > 0).long()


class Augmented(Dataset):
    """Draws from each of the three global generators."""

    def __len__(self):
        return len(ROWS)

    def __getitem__(self, index):
        noise = torch.randn(6) + random.random() + float(np.random.rand())
        return ROWS[index] + 0.1 * noise, LABELS[index]


def main(url, name="run", epochs=3, workers=0, lr=0.05, width=16, batch_size=8, seed=0, version="v1", **options):
    """`kill` names the step before whose end the process dies. `stall` names the epoch whose validation never ends."""
    is_parallel = "WORLD_SIZE" in os.environ
    if is_parallel:
        torch.distributed.init_process_group("gloo")
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(6, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.3), nn.Linear(width, 2))
    ema = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.9))
    if is_parallel:
        model = nn.parallel.DistributedDataParallel(model, **options.get("parallel", {}))
    optimizer = torch.optim.AdamW(model.parameters(), lr=lr)
    warm_up = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, (step + 1) / 4))
    plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, threshold=0.5)
    scaler = torch.amp.GradScaler("cpu", growth_interval=2)
    order = {"sampler": DistributedSampler(Augmented())} if is_parallel else {"shuffle": True}
    loader = DataLoader(Augmented(), batch_size, num_workers=workers, **order)

    state = dict(model=model, optimizer=optimizer, warm_up=warm_up, plateau=plateau, ema=ema, scaler=scaler)  # noqa: C408
    settings = {"hooks.checkpoint.every_n_steps": 1, **options.get("settings", {})}
    with durable(url, name, state, identity={"data": version}, settings=settings) as run:
        for epoch in run.epochs(epochs):
            model.train()
            for rows, labels in run.batches(loader):
                with torch.autocast("cpu", torch.bfloat16):
                    loss = nn.functional.cross_entropy(model(rows), labels)
                scaler.scale(loss).backward()
                if run.step % 3 == 2:
                    scaler.step(optimizer)
                    scaler.update()
                    optimizer.zero_grad()
                    warm_up.step()
                    ema.update_parameters(model)
                run.log({"train/loss": loss, "train/rate": optimizer.param_groups[0]["lr"]})
                if run.step + 1 == options.get("kill"):
                    die_once_stored(f"{url}/{name}", run.step)

            if epoch == options.get("stall"):
                for _ in DataLoader(Augmented(), num_workers=workers):
                    Path(f"validating-{os.environ.get('RANK', 0)}").touch()
                    time.sleep(600)
            ema.eval()
            with torch.no_grad():
                loss = nn.functional.cross_entropy(ema(ROWS + 0.01 * torch.randn(88, 6)), LABELS)
            plateau.step(loss)
            run.log({"valid/loss": loss})
    if is_parallel:
        torch.distributed.destroy_process_group()
    return model


if __name__ == "__main__":
    trained = main(**json.loads(sys.argv[1]))
    sys.stdout.write(f"{sum(each.sum().item() for each in trained.parameters())}\n")
