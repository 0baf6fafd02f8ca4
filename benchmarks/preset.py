"""Compares `preset=good` with the defaults, by the loss on test rows that played no part in training or stopping."""

import argparse
import json
import math
import sys
import time
from contextlib import chdir, redirect_stderr, redirect_stdout
from io import StringIO
from statistics import geometric_mean, mean
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pandas as pd
from sklearn.model_selection import train_test_split

import framework
from benchmarks.measure import hardware, print_table
from benchmarks.tables import CHOICE, REPORT, SECOND_CHOICE, Table
from framework.cli import main as command

TRAINERS = ("xgboost", "lightgbm")
TABLES = {"report": REPORT, "choice": CHOICE, "second": SECOND_CHOICE}
SPLITS = {500: 25, 1000: 10, 5000: 5, math.inf: 3}
"""How often a table with fewer than so many rows is split. A small table's loss is noisy."""


class Score(NamedTuple):
    """A run's result, or the mean of several."""

    loss: float
    seconds: float


def score(table: Table, test: pd.DataFrame, trainer: str, preset: str) -> Score:
    """Train on `train.parquet` with the command, in this process, and score the exported model."""
    problem = "regression" if table.problem == "regression" else "classification"
    settings = [f"trainer={trainer}", f"preset={preset}", "trainer.params.nthread=1", "task.format=json"]
    settings += ["data.train=train.parquet", f"data.label={table.label}", f"data.problem={problem}"]
    started = time.perf_counter()
    with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as err:
        if command(settings):
            raise SystemExit(err.getvalue())
        seconds = time.perf_counter() - started
        metrics = framework.load(json.loads(out.getvalue())["url"]).evaluate(test)["metrics"]
    return Score(metrics[{"binary": "logloss", "multiclass": "mlogloss", "regression": "rmse"}[table.problem]], seconds)


def compare(table: Table, rows: pd.DataFrame, trainer: str) -> tuple[Score, Score]:
    """The mean scores of the defaults and of the preset."""
    scores: dict[str, list[Score]] = {"none": [], "good": []}
    classes = None if table.problem == "regression" else rows[table.label]
    for seed in range(next(count for most, count in SPLITS.items() if len(rows) < most)):
        train, test = train_test_split(rows, test_size=0.25, random_state=seed, stratify=classes)
        with TemporaryDirectory() as folder, chdir(folder):
            train.to_parquet("train.parquet", index=False)
            for preset, each in scores.items():
                each.append(score(table, test, trainer, preset))
    plain, good = (Score(*map(mean, zip(*each, strict=True))) for each in scores.values())
    return plain, good


def report(tables: tuple[Table, ...], trainer: str) -> None:
    lines, ratios, times = [], [], []
    for table in tables:
        rows = table.rows()
        plain, good = compare(table, rows, trainer)
        ratios.append(good.loss / plain.loss)
        times.append(good.seconds / plain.seconds)
        losses = (f"{each.loss:.5g}" for each in (plain, good))
        lines.append([table.name, table.problem, f"{len(rows):,}", *losses, f"{ratios[-1]:.3f}", f"{times[-1]:.1f}"])
        print(trainer, *lines[-1], file=sys.stderr, flush=True)
    lines.append(["Geometric mean", "", "", "", "", f"{geometric_mean(ratios):.3f}", f"{geometric_mean(times):.1f}"])
    print_table([trainer, "Problem", "Rows", "Defaults", "Preset", "Loss ÷ defaults", "Time ÷ defaults"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", choices=TABLES, default="report")
    parser.add_argument("--trainers", choices=TRAINERS, nargs="+", default=TRAINERS)
    flags = parser.parse_args()
    print(hardware())
    for trainer in flags.trainers:
        report(TABLES[flags.tables], trainer)


if __name__ == "__main__":
    main()
