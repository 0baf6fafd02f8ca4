"""What a study costs: XGBoost's default space on the flights table on S3, beside a bare Optuna script.

The script runs the very trials of our unpruned study, and saves nothing.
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
from benchmarks.measure import Measured, alternating, hardware, measure, print_ratios, print_table
from devtools.s3_server import FALLBACK_NOTICE, s3_server

PARTS = ["unpruned", "pruned", "rerun"]
UNPRUNED = "task.pruner=none"
UNSET = [f"trainer.params.{name}=null" for name in PARAMS if name != "objective"]
"""The parameters that the other benchmarks fix, which would keep them out of the default space."""


class StudyBench(Bench):
    def study(self, trials: int, *overrides: str) -> Measured:
        return self.ours("task=tune", f"task.trials={trials}", *UNSET, *overrides)

    def optuna(self, trials: list[dict[str, Any]]) -> Measured:
        """The script, on the trials that our command printed."""
        params = [{key.rpartition(".")[2]: value for key, value in trial["params"].items()} for trial in trials]
        script = str(Path(__file__).with_name("optuna_peer.py"))
        return measure([sys.executable, script, *self._paths, str(self.rounds), json.dumps(params)])


def search(bench: StudyBench, trials: int, parts: list[str], repeats: int, seed: int) -> None:
    study = partial(bench.study, trials, f"task.seed={seed}")
    unpruned = json.loads(study(UNPRUNED).output)["trials"]  # a seed gives the same trials each time
    methods = {f"Optuna script, {trials} trials of {bench.rounds} rounds": partial(bench.optuna, unpruned)}
    if "unpruned" in parts:
        methods["Ours, without pruning"] = partial(study, UNPRUNED)
    if "pruned" in parts:
        methods["Ours, with pruning"] = study
    runs = alternating(methods, repeats)
    print_ratios(runs)
    print_losses({name: json.loads(each[0].output) for name, each in runs.items()}, trials * bench.rounds)


def print_losses(studies: dict[str, Any], all_rounds: int) -> None:
    """Against the first study, which is the script's."""
    first = next(iter(studies.values()))["best"]["value"]
    rows = []
    for name, study in studies.items():
        loss = study["best"]["value"]
        rounds = sum(trial["steps"] for trial in study["trials"]) if "trials" in study else all_rounds
        rows.append([name, f"{loss:.5f}", f"{loss / first:.4f}", rounds])
    print_table(["Method", "Best validation loss", "÷ the first", "Rounds trained"], rows)


def rerun(short: StudyBench, repeats: int) -> None:
    run = partial(short.ours, f"run.name={uuid4().hex}")
    study = partial(short.study, 100, f"run.name={uuid4().hex}")
    run()
    study()
    print_ratios(alternating({"A finished run again": run, "A finished study of 100 trials again": study}, repeats))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=3)
    flags = parser.parse_args()
    with s3_server() as server, TemporaryDirectory() as name:
        versions = f"XGBoost {version('xgboost')}, Optuna {version('optuna')}"
        print(f"{hardware()}, {versions}.", "MinIO." if server.is_real else FALLBACK_NOTICE)
        folder = Path(name)
        if {"unpruned", "pruned"} & set(flags.parts):
            search(StudyBench(server, folder, flags.rounds), flags.trials, flags.parts, flags.repeats, flags.seed)
        if "rerun" in flags.parts:
            rerun(StudyBench(server, folder, rounds=3), flags.repeats)


if __name__ == "__main__":
    main()
