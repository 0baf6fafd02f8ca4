"""Prediction with mining beside a bare script, training on wide tables, and `task=status` among 1,000 runs."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.flights import flights
from benchmarks.measure import alternating, hardware, measure, print_ratios, spread
from devtools.s3_server import BUCKET, s3_server
from framework.storage import Storage

OURS = [sys.executable, "-m", "framework"]
BARE = """
import json, sys
import pandas as pd, xgboost
model, rows = sys.argv[1], pd.read_parquet(sys.argv[2])
schema = json.load(open(f"{model}/schema.json"))
for name, values in schema["categories"].items():
    rows[name] = pd.Categorical(rows[name], values)
chances = xgboost.Booster(model_file=f"{model}/model.ubj").inplace_predict(rows[schema["columns"]])
columns = {"prediction": (chances > 0.5) * 1, "probability_0": 1 - chances, "probability_1": chances}
pd.DataFrame(columns).to_parquet("out.parquet")
"""


def predict(folder: Path) -> None:
    table = flights().drop(columns="time_hour")
    table.to_parquet(folder / "train.parquet")
    pd.concat([table] * 10)[:3_000_000].to_parquet(rows := folder / "rows.parquet", index=False)
    measure([*OURS, f"data.train={folder}/train.parquet", "data.label=late", f"storage.url={folder}", "run.name=a"])
    ours = [*OURS, "task=predict", f"task.model={folder}/a", "task.output=out.parquet", "miner=cross_entropy"]
    methods = {
        "bare script, 3 million rows": lambda: measure([sys.executable, "-c", BARE, f"{folder}/a/model", str(rows)]),
        "ours with mining, 3 million rows": lambda: measure([*ours, f"task.input={rows}"]),
        "ours with mining, 0.3 million rows": lambda: measure([*ours, f"task.input={folder}/train.parquet"]),
    }
    print_ratios(alternating(methods, 3))


def wide(folder: Path) -> None:
    methods = {}
    for width in (2_000, 20_000, 100_000):
        rows = pd.DataFrame(np.random.default_rng(0).random((30, width - 1)).round(3)).add_prefix("c")
        rows.assign(y=[0, 1] * 15).to_csv(path := folder / f"wide-{width}.csv", index=False)
        methods[f"30 rows of {width:,} columns"] = partial(measure, [*OURS, f"data.train={path}", "data.label=y"])
    print_ratios(alternating(methods, 3))


def status(run: Path) -> None:
    names = ["identity.json", "config.yaml", "attempts/1.json", "attempts/1.ledger.json", "heartbeats/1.json"]
    with s3_server() as server, ThreadPoolExecutor(16) as pool:
        root = Storage(f"s3://{BUCKET}/runs", server.options).root
        list(pool.map(lambda number: [root.put(f"{number}/{name}", run / name) for name in names], range(1000)))
        times = [
            measure([*OURS, "task=status", f"storage.url={root.url}"], server.environment()).seconds for _ in range(3)
        ]
    print(f"\nListing 1,000 runs on S3: {spread(times, 1)} s")


if __name__ == "__main__":
    print(hardware())
    with TemporaryDirectory() as scratch:
        predict(Path(scratch))
        wide(Path(scratch))
        status(Path(scratch, "a"))
