"""What durability costs: the flights table on S3, beside a bare XGBoost script."""

import argparse
import json
import sys
import time
from importlib.metadata import version
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from uuid import uuid4

import pandas as pd

from benchmarks.flights import flights
from benchmarks.measure import Measured, alternating, hardware, measure, print_table, spread
from devtools.proxy import Fault, Request, proxy
from devtools.s3_server import BUCKET, FALLBACK_NOTICE, S3Server, s3_server

PARAMS = {"objective": "binary:logistic", "max_depth": 8, "eta": 0.1}
EVERY_ROUND = "hooks.checkpoint.every_n_steps=1"
OURS = {"default": [], "every second": ["hooks.checkpoint.every_seconds=1"], "every round": [EVERY_ROUND]}
PEERS = {"TrainingCheckPoint, local disk": "disk", "save and upload with s3fs": "s3fs"}


class Bench:
    def __init__(self, server: S3Server, folder: Path, rounds: int, copies: int = 1) -> None:
        self.server, self.rounds = server, rounds
        table = flights().drop(columns="time_hour")
        valid = table.sample(frac=0.2, random_state=0).sort_index()
        self._paths = [str(folder / f"{name}-{copies}.parquet") for name in ("train", "valid")]
        for path, rows in zip(self._paths, (table.drop(valid.index), valid), strict=True):
            pd.concat([rows] * copies).to_parquet(path, index=False)

    def peer(self, method: str) -> Measured:
        script, url = str(Path(__file__).with_name("peers.py")), f"s3://{BUCKET}/{uuid4().hex}"
        command = [sys.executable, script, method, *self._paths, str(self.rounds), json.dumps(PARAMS), url]
        return measure(command, self.server.environment())

    def ours(self, *overrides: str, endpoint: str | None = None) -> Measured:
        settings = {
            "storage": "s3",
            "storage.url": f"s3://{BUCKET}/runs",
            "run.name": uuid4().hex,
            "data.train": self._paths[0],
            "data.valid": self._paths[1],
            "data.label": "late",
            "trainer.rounds": self.rounds,
            "task.format": "json",
            **{f"trainer.params.{name}": value for name, value in PARAMS.items()},
        }
        command = [sys.executable, "-m", "framework", *(f"{key}={value}" for key, value in settings.items())]
        return measure([*command, *overrides], self.server.environment(endpoint))

    def model_size(self, run: Measured) -> int:
        key = f"runs/{json.loads(run.output)['name']}/model/model.ubj"
        return int(self.server.client().head_object(Bucket=BUCKET, Key=key)["ContentLength"])


def paused(run: Measured) -> float:
    return float(json.loads(run.output)["paused_seconds"])


def speed(bench: Bench, repeats: int, settings: dict[str, list[str]], peers: dict[str, str]) -> None:
    methods = {"bare script": lambda: bench.peer("bare")}
    methods |= {f"ours, {name}": lambda extra=extra: bench.ours(*extra) for name, extra in settings.items()}
    methods |= {name: lambda kind=kind: bench.peer(kind) for name, kind in peers.items()}
    runs = alternating(methods, repeats)
    seconds, memory = (median(getattr(run, field) for run in runs["bare script"]) for field in ("seconds", "peak_mb"))
    rows = [
        [
            name,
            spread([run.seconds for run in own], 1),
            spread([run.seconds / seconds for run in own]),
            f"{median(map(paused, own)):.2f}",
            f"{median(run.peak_mb for run in own) / memory:.2f}",
            f"{written:.0f}" if (written := json.loads(own[0].output).get("written")) else "see below",
        ]
        for name, own in runs.items()
    ]
    print_table(["Method", "Seconds", "Time ÷ bare", "Paused, s", "Peak memory ÷ bare", "Bytes ÷ model"], rows)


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
