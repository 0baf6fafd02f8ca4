"""Saves and restores a PyTorch state of 500 MB on S3, beside `async_save` and Transformers' own save.

With a method and a case as arguments, it is one trial.
"""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any
from uuid import uuid4

from benchmarks.measure import alternating, hardware, measure, print_table, spread
from devtools.command import wait_for
from devtools.s3_server import BUCKET, s3_server

WIDTH = 1024  # so a layer has 4 MiB, and three times that with Adam's state
# The numbers of frozen and of trained layers.
CASES = {"all trained": (0, 40), "1% trained": (117, 1)}
STEPS = 5
RESTORES = 3


def build(case: str) -> tuple[Any, Any]:
    import torch

    class Stack(torch.nn.Sequential):
        def forward(self, rows: Any) -> Any:
            return {"loss": super().forward(rows).square().mean()}

    torch.manual_seed(0)
    frozen, trained = CASES[case]
    model = Stack(*(torch.nn.Linear(WIDTH, WIDTH).requires_grad_(n >= frozen) for n in range(frozen + trained)))
    for layer in model:  # or the gradients would vanish, and the first layers would never change
        torch.nn.init.normal_(layer.weight, std=WIDTH**-0.5)
    return model, torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 1e-4, fused=True)


def step(model: Any, optimizer: Any) -> None:
    import torch

    model(torch.randn(4, WIDTH))["loss"].backward()
    optimizer.step()
    optimizer.zero_grad()


@contextmanager
def timed(seconds: list[float]) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds.append(time.perf_counter() - started)


def size_of(url: str, pattern: str) -> int:
    import s3fs

    files = s3fs.S3FileSystem(skip_instance_cache=True).find(url, detail=True)
    return sum(file["size"] for name, file in files.items() if pattern in name)


def ours(case: str, url: str) -> dict[str, Any]:
    from framework import HOOKS, Hook, Run
    from framework.embedded.torch import durable

    runs: list[Run] = []
    pauses: list[float] = []
    restores: list[float] = []

    @HOOKS.register_module("gauge")
    class Gauge(Hook):
        def before_run(self, run: Run) -> None:
            runs.append(run)

    settings = {"hooks.gauge.type": "gauge", "hooks.export": None, "hooks.checkpoint.every_n_steps": 1}
    model, optimizer = build(case)
    with durable(url, "a", {"model": model, "optimizer": optimizer}, settings=settings) as run:
        batches = run.batches(range(STEPS + 2))
        next(batches)
        for _ in range(STEPS):
            step(model, optimizer)
            wait_for(lambda: not runs[0].is_storing)
            with timed(pauses):
                next(batches)
        for _ in batches:
            pass

    for _ in range(RESTORES):
        model, optimizer = build(case)
        with timed(restores), durable(url, "a", {"model": model, "optimizer": optimizer}, settings=settings) as run:
            list(run.batches(range(STEPS + 2)))
    return {"pauses": pauses, "bytes": size_of(url, f"-s{STEPS:06}."), "restore": median(restores)}


def async_save(case: str, url: str) -> dict[str, Any]:
    import torch.distributed.checkpoint as checkpoint

    pauses: list[float] = []
    restores: list[float] = []
    model, optimizer = build(case)
    for number in range(STEPS):
        step(model, optimizer)
        with timed(pauses):
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            saving = checkpoint.async_save(state, checkpoint_id=f"{url}/step-{number}")
        saving.result()
    with timed(restores):
        checkpoint.load(state, checkpoint_id=f"{url}/step-0")
    return {"pauses": pauses, "bytes": size_of(url, "/step-0/"), "restore": median(restores)}


def transformers_save(case: str, url: str) -> dict[str, Any]:
    """Its restore is the plain one: download the files, and load them."""
    import s3fs
    import torch
    from safetensors.torch import load_file
    from transformers import Trainer, TrainingArguments

    files = s3fs.S3FileSystem()
    pauses: list[float] = []
    restores: list[float] = []

    class Uploading(Trainer):
        def _save_checkpoint(self, model: Any, trial: Any) -> None:
            with timed(pauses):
                super()._save_checkpoint(model, trial)
                files.put(f"out/checkpoint-{self.state.global_step}/", f"{url}/step-{len(pauses)}/", recursive=True)

    model, optimizer = build(case)
    args = TrainingArguments("out", max_steps=STEPS, save_steps=1, save_total_limit=1, disable_tqdm=True)
    rows = [{"rows": row} for row in torch.randn(64, WIDTH)]
    Uploading(model, args, train_dataset=rows, optimizers=(optimizer, None)).train()

    for number in range(RESTORES):
        model, optimizer = build(case)
        with timed(restores):
            files.get(f"{url}/step-0/", f"{number}/", recursive=True)
            model.load_state_dict(load_file(f"{number}/model.safetensors"))
            optimizer.load_state_dict(torch.load(f"{number}/optimizer.pt"))
    return {"pauses": pauses, "bytes": size_of(url, "/step-0/"), "restore": median(restores)}


METHODS = {"async_save": async_save, "Transformers' save, then an upload": transformers_save, "ours": ours}


def trial(method: str, case: str) -> None:
    import s3fs

    url = f"s3://{BUCKET}/{uuid4().hex}"
    figures = METHODS[method](case, url)
    s3fs.S3FileSystem(skip_instance_cache=True).rm(url, recursive=True)
    print(json.dumps(figures))


def report(case: str, runs: dict[str, list[dict[str, Any]]]) -> None:
    # The first two checkpoints are cold, and each uploads the frozen weights.
    pauses = {name: [median(run["pauses"][2:]) for run in each] for name, each in runs.items()}
    restores = {name: [run["restore"] for run in each] for name, each in runs.items()}
    trained_bytes = CASES[case][1] * (WIDTH + 1) * WIDTH * 4 * 3
    peer, plain, _ = METHODS
    rows = [
        [
            name,
            f"{median(run['pauses'][0] for run in each):.2f}",
            spread(pauses[name], 3),
            f"{median(pauses[name]) / median(pauses[peer]):.2f}",
            f"{each[0]['bytes'] / trained_bytes:.2f}",
            spread(restores[name]),
            f"{median(restores[name]) / median(restores[plain]):.2f}",
        ]
        for name, each in runs.items()
    ]
    header = ["First pause, s", "Later pauses, s", "÷ async_save", "Bytes ÷ trained state", "Restore, s", "÷ plain"]
    print_table([case, *header], rows)


def main() -> None:
    print(hardware())
    with s3_server() as server:
        environment = server.environment() | {"PYTHONPATH": str(Path(__file__).parents[1])}
        for case in CASES:
            methods = {
                name: lambda name=name, case=case: measure([sys.executable, __file__, name, case], environment)
                for name in METHODS
            }
            runs = alternating(methods, 3).items()
            report(case, {name: [json.loads(run.output.splitlines()[-1]) for run in each] for name, each in runs})


if __name__ == "__main__":
    trial(*sys.argv[1:]) if len(sys.argv) > 1 else main()
