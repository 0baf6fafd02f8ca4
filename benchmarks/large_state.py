"""The pause for a checkpoint of 500 MB, beside `torch.save` and an upload. Run as a script, it is one trial."""

import json
import sys
import threading
import time
from pathlib import Path
from statistics import median
from typing import Any
from uuid import uuid4

from benchmarks.measure import alternating, hardware, measure, print_table, spread
from devtools.s3_server import BUCKET, s3_server

WEIGHTS = 62_500_000  # of 4 bytes, and as many again for the momentum


def resident_mb() -> float:
    """Leaves out mapped files, which the system can drop."""
    return (
        next(int(line.split()[1]) for line in Path("/proc/self/status").read_text().splitlines() if "RssAnon" in line)
        / 1024
    )


def trial(method: str) -> None:
    import s3fs
    import torch
    from mmengine.hooks import Hook
    from mmengine.model import BaseModel
    from mmengine.runner import Runner

    from framework import HOOKS
    from framework import Hook as OurHook
    from framework.embedded.mmengine import DurableHook

    url, figures, peak = f"s3://{BUCKET}/{uuid4().hex}", {}, [0.0]

    class Large(BaseModel):
        def __init__(self) -> None:
            super().__init__()
            self.weights = torch.nn.Parameter(torch.randn(WEIGHTS))

        def forward(self, inputs: Any, mode: str) -> Any:
            return {"loss": self.weights[:8].sum()}

    class SaveAndUpload(Hook):
        def after_train(self, runner: Runner) -> None:
            files, before, started = s3fs.S3FileSystem(), resident_mb(), time.perf_counter()
            peak[0] = 0
            torch.save([runner.model.state_dict(), runner.optim_wrapper.state_dict()], "state.pth")
            files.put_file("state.pth", url)
            figures.update(pause=time.perf_counter() - started, extra_mb=peak[0] - before)

    @HOOKS.register_module("gauge")
    class Gauge(OurHook):
        def after_step(self, run: Any) -> None:
            self._before, peak[0] = resident_mb(), 0

        def after_checkpoint(self, run: Any) -> None:
            figures.update(pause=run.snapshot_seconds, extra_mb=peak[0] - self._before - WEIGHTS * 8 / 2**20)

    def watch() -> None:
        while True:
            peak[0] = max(peak[0], resident_mb())
            time.sleep(0.01)

    threading.Thread(target=watch, daemon=True).start()
    settings = {"hooks.gauge.type": "gauge", "hooks.export": None, "hooks.checkpoint.every_n_steps": 2}
    Runner(
        Large(),
        "work",
        torch.utils.data.DataLoader([{"inputs": 0}] * 2),
        train_cfg={"by_epoch": True, "max_epochs": 1},
        optim_wrapper={"optimizer": {"type": "SGD", "lr": 0.1, "momentum": 0.9}},
        default_hooks={"checkpoint": None},
        custom_hooks=[DurableHook(url, "a", settings) if method == "ours" else SaveAndUpload()],
        log_level="ERROR",
    ).train()
    print(json.dumps(figures))


def main() -> None:
    print(hardware())
    with s3_server() as server:
        environment = server.environment() | {"PYTHONPATH": str(Path(__file__).parents[1])}
        methods = {
            name: lambda name=name: measure([sys.executable, __file__, name], environment)
            for name in ("torch.save and upload", "ours")
        }
        runs = {
            name: [json.loads(run.output.splitlines()[-1]) for run in each]
            for name, each in alternating(methods, 3).items()
        }
    peer = median(run["pause"] for run in runs["torch.save and upload"])
    rows = [
        [
            name,
            spread([run["pause"] for run in each]),
            f"{median(run['pause'] for run in each) / peer:.2f}",
            f"{max(run['extra_mb'] for run in each):.0f}",
        ]
        for name, each in runs.items()
    ]
    print_table(["Method", "Pause, s", "÷ peer", "Extra MB, beyond our copy"], rows)


if __name__ == "__main__":
    trial(sys.argv[1]) if len(sys.argv) > 1 else main()
