"""Runs the command, and the scripts that it is compared with, on the flights table."""

import json
import sys
from pathlib import Path
from uuid import uuid4

import pandas as pd

from benchmarks.flights import flights
from benchmarks.measure import Measured, Stop, measure
from devtools.s3_server import BUCKET, S3Server

PARAMS = {"objective": "binary:logistic", "max_depth": 8, "eta": 0.1}


class Bench:
    def __init__(self, server: S3Server, folder: Path, rounds: int, copies: int = 1) -> None:
        self.server, self.rounds = server, rounds
        table = flights().drop(columns="time_hour")
        valid = table.sample(frac=0.2, random_state=0).sort_index()
        self._paths = [str(folder / f"{name}-{copies}.parquet") for name in ("train", "valid")]
        for path, rows in zip(self._paths, (table.drop(valid.index), valid), strict=True):
            pd.concat([rows] * copies).to_parquet(path, index=False)

    def peer(self, method: str, argument: str | None = None, stop: Stop | None = None) -> Measured:
        """One of the methods in `peers.py`. Its argument is by default an empty folder in the bucket."""
        script, argument = str(Path(__file__).with_name("peers.py")), argument or f"s3://{BUCKET}/{uuid4().hex}"
        command = [sys.executable, script, method, *self._paths, str(self.rounds), json.dumps(PARAMS), argument]
        return measure(command, self.server.environment(), stop)

    def ours(self, *overrides: str, endpoint: str | None = None, stop: Stop | None = None) -> Measured:
        return measure(self.command(*overrides), self.server.environment(endpoint), stop)

    def command(self, *overrides: str) -> list[str]:
        """Our command, for a new run unless the overrides name one."""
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
        return [sys.executable, "-m", "framework", *(f"{key}={value}" for key, value in settings.items()), *overrides]

    def model_size(self, run: Measured) -> int:
        key = f"runs/{json.loads(run.output)['name']}/model/model.ubj"
        return int(self.server.client().head_object(Bucket=BUCKET, Key=key)["ContentLength"])
