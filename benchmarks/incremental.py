"""Replays the flights table month by month, and scores each next month under three policies."""

import argparse
import json
import shutil
import time
from collections import defaultdict
from contextlib import chdir, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

import framework
from benchmarks.flights import flights
from benchmarks.measure import hardware, print_table
from framework.cli import main as command
from framework.config import Composer
from framework.trainers.xgboost.trainer import XGBoostTrainer

LOOP = ["task=incremental", "model.name=late", "task.inbox=inbox", "task.settle_seconds=0", "data.label=late"]
seconds: dict[str, float] = defaultdict(float)


def run(policy: str, *settings: str) -> dict[str, Any]:
    """In this process. The training time covers building the matrices and boosting."""
    train = XGBoostTrainer.train

    def timed(*arguments: Any) -> None:
        started = time.perf_counter()
        train(*arguments)
        seconds[policy] += time.perf_counter() - started

    XGBoostTrainer.train, started = timed, time.perf_counter()
    with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as err:
        code = command([*settings, "task.format=json"])
    XGBoostTrainer.train = train
    seconds[f"{policy}, whole"] += time.perf_counter() - started
    if code:
        raise SystemExit(err.getvalue())
    return dict(json.loads(out.getvalue()))


def plot(scores: dict[str, list[float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7, 3.2), layout="constrained")
    axes = figure.subplots()
    for policy, values in scores.items():
        axes.plot(range(2, 13), values, marker="o", markersize=4, label=f"{policy} ({mean(values):.3f})")
    axes.set(xlabel="Month scored", ylabel="AUC", xticks=range(2, 13))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def replay(table: pd.DataFrame) -> dict[str, list[float]]:
    params = Composer().settings({"task": "incremental"})["trainer"]["params"]
    retrain = ["data.train=inbox", "data.label=late", "trainer.rounds=5000", "hooks.early_stopping.patience=10"]
    retrain += [f"trainer.params.{name}={value}" for name, value in params.items()]
    scores: dict[str, list[float]] = defaultdict(list)
    Path("inbox").mkdir()
    for month in range(1, 12):
        rows = table[table.month == month]
        if month in (3, 7, 11):
            rows.assign(late=rows.late.sample(frac=1, random_state=0).to_numpy()).to_parquet("shuffled.parquet")
            print(f"Month {month} with shuffled labels: {try_shuffled()}")
        rows.to_parquet(f"inbox/{month}.parquet", index=False)
        run("incremental", *LOOP)
        full = run("full retrain", *retrain)
        models = {"frozen": "models:/late/1", "incremental": "models:/late@champion", "full retrain": full["url"]}
        for policy, reference in models.items():
            scores[policy].append(framework.load(reference).evaluate(table[table.month == month + 1])["metrics"]["auc"])
    return scores


def try_shuffled() -> str:
    """On a copy of the registry."""
    with TemporaryDirectory() as scratch:
        shutil.copytree("runs/models", f"{scratch}/runs/models")
        Path(scratch, "inbox").mkdir()
        shutil.move("shuffled.parquet", f"{scratch}/inbox")
        with chdir(scratch):
            return "promoted" if run("shuffled", *LOOP)["promoted"] else "rejected"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=lambda text: Path(text).absolute(), help="such as docs/incremental.png")
    flags, table = parser.parse_args(), flights().drop(columns="time_hour")
    print(hardware())
    with TemporaryDirectory() as folder, chdir(folder):
        scores = replay(table)
    rows = [
        [
            policy,
            f"{mean(values):.4f}",
            *(f"{seconds[key]:.1f}" if key in seconds else "-" for key in (policy, f"{policy}, whole")),
        ]
        for policy, values in scores.items()
    ]
    print_table(["Policy", "Mean AUC", "Training, s", "With reading, gate and storing, s"], rows)
    if flags.plot:
        plot(scores, flags.plot)


if __name__ == "__main__":
    main()
