"""What a study costs: XGBoost's default space on the flights table on S3, beside a bare Optuna script.

The script runs the very trials of our unpruned study, and saves nothing. What pruning saves depends on the trials
that are drawn, so the methods run once for each of several seeds.
"""

import argparse
import json
import sys
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from benchmarks.bench import PARAMS, Bench
from benchmarks.measure import alternating, hardware, measure, print_ratios, print_table
from benchmarks.turns import Timed, taking_turns
from devtools.s3_server import FALLBACK_NOTICE, s3_server

PARTS = ["search", "rerun"]
UNPRUNED = "task.pruner=none"
UNSET = [f"trainer.params.{name}=null" for name in PARAMS if name != "objective"]
"""The parameters that the other benchmarks fix, which would keep them out of the default space."""
SAVING_AS_USUAL = "hooks.checkpoint.every_seconds=10"
"""Twice the default, since the timer also runs while the others have their turns, which is over half of the time."""


class StudyBench(Bench):
    def study(self, trials: int, *overrides: str) -> list[str]:
        """Our command."""
        return self.command("task=tune", f"task.trials={trials}", *UNSET, *overrides)

    def optuna(self, trials: list[dict[str, Any]]) -> list[str]:
        """The script's command, for the trials that ours has printed."""
        params = [{key.rpartition(".")[2]: value for key, value in trial["params"].items()} for trial in trials]
        script = str(Path(__file__).with_name("optuna_peer.py"))
        return [sys.executable, script, *self._paths, str(self.rounds), json.dumps(params)]


def search(bench: StudyBench, trials: int, seeds: list[int]) -> None:
    environment = bench.server.environment()
    for seed in seeds:
        study = partial(bench.study, trials, f"task.seed={seed}", SAVING_AS_USUAL)
        drawn = json.loads(measure(study(UNPRUNED), environment).output)["trials"]  # a seed gives the same each time
        commands = {
            "Optuna script": bench.optuna(drawn),
            "Ours, without pruning": study(UNPRUNED),
            "Ours, with pruning": study(),
        }
        runs = taking_turns(commands, environment)
        script = runs["Optuna script"]
        rows = [[seed, name, *figures(run, script, trials * bench.rounds)] for name, run in runs.items()]
        print_table(["Seed", "Method", "Seconds", "÷ script", "Best loss", "÷ script", "Rounds trained"], rows)


def figures(run: Timed, script: Timed, all_rounds: int) -> list[object]:
    study = json.loads(run.output)
    loss = study["best"]["value"]
    return [
        f"{run.seconds:.1f}",
        f"{run.seconds / script.seconds:.2f}",
        f"{loss:.5f}",
        f"{loss / json.loads(script.output)['best']['value']:.4f}",
        sum(trial["steps"] for trial in study["trials"]) if "trials" in study else all_rounds,
    ]


def rerun(short: StudyBench, repeats: int) -> None:
    run = partial(short.ours, f"run.name={uuid4().hex}")
    study = partial(measure, short.study(100), short.server.environment())
    run()
    study()
    print_ratios(alternating({"A finished run again": run, "A finished study of 100 trials again": study}, repeats))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--repeats", type=int, default=5)
    flags = parser.parse_args()
    with s3_server() as server, TemporaryDirectory() as name:
        versions = f"XGBoost {version('xgboost')}, Optuna {version('optuna')}"
        print(f"{hardware()}, {versions}.", "MinIO." if server.is_real else FALLBACK_NOTICE)
        folder = Path(name)
        if "search" in flags.parts:
            search(StudyBench(server, folder, flags.rounds), flags.trials, flags.seeds)
        if "rerun" in flags.parts:
            rerun(StudyBench(server, folder, rounds=3), flags.repeats)


if __name__ == "__main__":
    main()
