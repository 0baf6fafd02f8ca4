"""What durability costs: the flights table on S3, beside a bare XGBoost script."""

import argparse
import json
import time
from importlib.metadata import version
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.bench import Bench
from benchmarks.measure import Measured, alternating, hardware, print_table, spread
from devtools.proxy import Fault, Request, proxy
from devtools.s3_server import FALLBACK_NOTICE, s3_server

EVERY_ROUND = "hooks.checkpoint.every_n_steps=1"
OURS = {"default": [], "every second": ["hooks.checkpoint.every_seconds=1"], "every round": [EVERY_ROUND]}
PEERS = {"TrainingCheckPoint, local disk": "disk", "save and upload with s3fs": "s3fs"}


def paused(run: Measured) -> float:
    return float(json.loads(run.output)["paused_seconds"])


def speed(bench: Bench, repeats: int, settings: dict[str, list[str]], peers: dict[str, str]) -> None:
    methods = {"bare script": lambda: bench.peer("bare")}
    methods |= {f"ours, {name}": lambda extra=extra: bench.ours(*extra) for name, extra in settings.items()}
    methods |= {name: lambda kind=kind: bench.peer(kind) for name, kind in peers.items()}
    runs = alternating(methods, repeats)
    seconds, cpu_seconds, memory = (
        median(getattr(run, field) for run in runs["bare script"]) for field in ("seconds", "cpu_seconds", "peak_mb")
    )
    rows = [
        [
            name,
            spread([run.seconds for run in own], 1),
            spread([run.seconds / seconds for run in own]),
            spread([run.cpu_seconds / cpu_seconds for run in own]),
            f"{median(map(paused, own)):.2f}",
            f"{median(run.peak_mb for run in own) / memory:.2f}",
            f"{written:.0f}" if (written := json.loads(own[0].output).get("written")) else "see below",
        ]
        for name, own in runs.items()
    ]
    header = ["Method", "Seconds", "Time ÷ bare", "CPU time ÷ bare", "Paused, s", "Peak memory ÷ bare", "Bytes ÷ model"]
    print_table(header, rows)


def traffic(bench: Bench) -> None:
    rows = []
    for rounds in (bench.rounds // 10, bench.rounds):
        with proxy(bench.server.port) as link:
            run = bench.ours(EVERY_ROUND, f"trainer.rounds={rounds}", endpoint=link.endpoint)
            written, requests = link.bytes_written, len(link.requests)
            link.requests.clear()
            name = json.loads(run.output)["name"]
            bench.ours(f"run.name={name}", f"trainer.rounds={rounds + 1}", endpoint=link.endpoint)
            reads = [r.path for r in link.requests if r.method == "GET" and "/checkpoints/" in r.path.partition("?")[0]]
        size = bench.model_size(run)
        rows.append([rounds, f"{written / 1e6:.1f}", f"{written / size:.2f}", f"{requests / rounds:.1f}", len(reads)])
    print_table(
        ["Rounds, each saved", "MB written", "Bytes ÷ model", "Requests a round", "Objects read to resume"], rows
    )


def network(bench: Bench) -> None:
    outage: list[float] = []

    def down_for_20_seconds(request: Request) -> Fault:
        if request.method == "PUT" and "/checkpoints/" in request.path and not outage:
            outage.append(time.monotonic() + 20)
        return "cut" if outage and time.monotonic() < outage[0] else None

    rows = []
    for name, rule, round_trip in (("40 ms round trip", None, 0.04), ("20 s outage", down_for_20_seconds, 0)):
        with proxy(bench.server.port) as link:
            link.rule, link.round_trip = rule or link.rule, round_trip
            run = bench.ours(endpoint=link.endpoint)
        rows.append([name, f"{run.seconds:.1f}", f"{paused(run):.2f}"])
    print_table(["Default settings", "Seconds", "Paused, s"], rows)


def memory(large: Bench) -> None:
    bare, ours = large.peer("bare").peak_mb, large.ours().peak_mb
    header = [f"10 times the rows, {large.rounds} rounds: bare, MB", "Ours, MB", "Ours ÷ bare"]
    print_table(header, [[f"{bare:.0f}", f"{ours:.0f}", f"{ours / bare:.2f}"]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=["speed", "peers", "traffic", "network", "memory"])
    parser.add_argument("--rounds", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    flags = parser.parse_args()
    with s3_server() as server, TemporaryDirectory() as folder:
        print(f"{hardware()}, XGBoost {version('xgboost')}.", "MinIO." if server.is_real else FALLBACK_NOTICE)
        bench = Bench(server, Path(folder), flags.rounds)
        if "speed" in flags.parts:
            speed(bench, flags.repeats, OURS, {})
        if "peers" in flags.parts:
            speed(bench, flags.repeats, {}, PEERS)
        if "traffic" in flags.parts:
            traffic(bench)
        if "network" in flags.parts:
            network(bench)
        if "memory" in flags.parts:
            memory(Bench(server, Path(folder), rounds=flags.rounds // 25, copies=10))


if __name__ == "__main__":
    main()
