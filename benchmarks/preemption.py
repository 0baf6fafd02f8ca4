"""What a preemption costs: the flights table on S3, beside a script that saves on SIGTERM and resumes with xgb_model.

Each process starts in an empty folder. The script keeps its model on the local disk, which is to its advantage.
"""

import argparse
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from signal import SIGKILL, SIGTERM
from tempfile import TemporaryDirectory
from uuid import uuid4

from benchmarks.bench import Bench
from benchmarks.measure import Measured, Stop, alternating, hardware, print_ratios, print_table, spread, total
from devtools.s3_server import BUCKET, FALLBACK_NOTICE, s3_server

Attempt = Callable[..., Measured]
"""Runs one more process of the same run, up to the `stop` that it is given."""

FIRST_ROUND = Stop(r"^step \d+/", SIGKILL)  # a kill stores nothing, so the same resume can be measured again
RATES = ",".join(f"{number / 20}" for number in range(1, 13))


def ours(bench: Bench) -> Attempt:
    return partial(bench.ours, f"run.name={uuid4().hex}", "hooks.progress.every_n_steps=1")


def bare(bench: Bench, folder: Path) -> Attempt:
    return partial(bench.peer, "resume", str(folder / f"{uuid4().hex}.ubj"))


def at(step: int, number: int) -> Stop:
    return Stop(f"^step {step}/", number)


def resume(bench: Bench, folder: Path, repeats: int) -> None:
    step = bench.rounds * 9 // 10
    script, stopped, killed = bare(bench, folder), ours(bench), ours(bench)
    script(stop=at(step, SIGTERM))
    stopped(stop=at(step, SIGTERM))
    killed(stop=at(step, SIGKILL))
    methods = {
        f"Bare script, to the first round after SIGTERM at round {step}": partial(script, stop=FIRST_ROUND),
        "Ours, after SIGTERM": partial(stopped, stop=FIRST_ROUND),
        "Ours, after SIGKILL": partial(killed, stop=FIRST_ROUND),
    }
    runs = alternating(methods, repeats)
    runs["Ours, after SIGKILL, until the lost rounds are redone (one run)"] = [killed(stop=at(step + 1, SIGKILL))]
    print_ratios(runs)


def ten_stops(bench: Bench, folder: Path, repeats: int) -> None:
    def whole(attempt: Attempt) -> Measured:
        stops = [at(bench.rounds * number // 11, SIGTERM) for number in range(1, 11)]
        return total([attempt(stop=stop) for stop in (*stops, None)])

    methods = {"Bare script, with ten SIGTERMs": lambda: whole(bare(bench, folder)), "Ours": lambda: whole(ours(bench))}
    print_ratios(alternating(methods, repeats))


def sweep(short: Bench, repeats: int) -> None:
    def our_sweep() -> Measured:
        place = f"storage.url=s3://{BUCKET}/{uuid4().hex}"
        return short.ours(place, "-m", f"trainer.params.eta={RATES}")

    methods = {f"One script, 12 models of {short.rounds} rounds": lambda: short.peer("sweep", RATES), "Ours": our_sweep}
    print_ratios(alternating(methods, repeats))


def rerun(large: Bench, repeats: int) -> None:
    finished = ours(large)
    finished()
    methods = {"Ours, to the first round": lambda: ours(large)(stop=FIRST_ROUND), "A finished run again": finished}
    print_ratios(alternating(methods, repeats))


def stop(large: Bench) -> None:
    """SIGTERM at several moments of each stretch in which there is nothing new to store."""
    stretches = {"Reading": (r"^Job 1", 1.5), "Building the matrices": (r"^Starting", 1.5)}
    rows = []
    for name, (pattern, longest) in stretches.items():
        stops = [Stop(pattern, SIGTERM, longest * number / 5) for number in range(6)]
        rows.append([name, spread([large.ours("-m", stop=each).seconds_to_stop for each in stops])])
    print_table(["SIGTERM while", "Seconds to exit"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=["resume", "ten", "sweep", "rerun", "stop"])
    parser.add_argument("--rounds", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=5)
    flags = parser.parse_args()
    with s3_server() as server, TemporaryDirectory() as name:
        print(f"{hardware()}, XGBoost {version('xgboost')}.", "MinIO." if server.is_real else FALLBACK_NOTICE)
        folder = Path(name)
        if "resume" in flags.parts:
            resume(Bench(server, folder, flags.rounds), folder, flags.repeats)
        if "ten" in flags.parts:
            ten_stops(Bench(server, folder, flags.rounds), folder, min(flags.repeats, 3))
        if "sweep" in flags.parts:
            sweep(Bench(server, folder, rounds=30), flags.repeats)
        if "rerun" in flags.parts:
            rerun(Bench(server, folder, rounds=10, copies=10), flags.repeats)
        if "stop" in flags.parts:
            stop(Bench(server, folder, rounds=flags.rounds, copies=10))


if __name__ == "__main__":
    main()
