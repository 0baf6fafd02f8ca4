"""A small loop on made-up rows, which shows what each candidate is given."""

import json

import numpy as np
import pandas as pd
import pytest

import framework
from framework.models.versions.registered_model import RegisteredModel
from framework.tasks.incremental import candidate

QUIET = ["model.name=m", "task.format=json", "data.label=y", "trainer.rounds=2", "hooks.report=null", "hooks.sync=null"]


class Loop:
    """Runs cycles. `train` and `held` are the rows that the latest candidate got."""

    def __init__(self, cli, runs, folder):
        self._cli, self._runs, self.folder = cli, runs, folder
        (folder / "inbox").mkdir()

    @staticmethod
    def rows(number, size=120):
        """A batch with ids and times of its own, and customers that all batches share."""
        random = np.random.default_rng(number)
        x = random.normal(size=size).round(4)
        serial = number * 1000 + np.arange(size)
        columns = {"key": [f"k{each}" for each in serial], "customer": random.integers(40, size=size)}
        return pd.DataFrame({**columns, "t": serial, "x": x, "y": (x + random.normal(size=size) > 0).astype(int)})

    def send(self, name, rows):
        rows.to_csv(self.folder / "inbox" / name, index=False)

    def __call__(self, *settings, code=0, gate="[{metric:logloss_delta,operator:lt,threshold:9}]"):
        loop = ["task=incremental", "task.inbox=inbox", "task.settle_seconds=0", f"gate.conditions={gate}"]
        return self._cli(*loop, *QUIET, *settings, code=code)

    def rejected(self, *settings):
        done = self(*settings, gate="[{metric:logloss,operator:lt,threshold:0}]")
        assert not done.json["promoted"]
        return done

    def plain(self, rows, *settings):
        """Make a champion by plain training."""
        rows.to_csv(self.folder / "plain.csv", index=False)
        return self._cli(*QUIET, "data.train=plain.csv", "publishing=registry", *settings)

    def version(self, number):
        return RegisteredModel(self._runs, "m").version(number)

    def model(self, number):
        return framework.load(f"models:/m/{number}", storage_url=self._runs.url).model

    def stored(self, cycle, part):
        record = RegisteredModel(self._runs, "m").folder.get(f"cycles/{cycle}.json")
        name = json.loads(record)["rows"][part]
        return pd.read_parquet(self.folder / f"runs/models/m/cycles/rows/{name}.parquet")


@pytest.fixture
def loop(cli, runs, tmp_path, monkeypatch):
    loop, build = Loop(cli, runs, tmp_path), candidate.build_job

    def watching(config, **rest):
        loop.train, loop.held = (pd.read_parquet(config["data"][key]) for key in ("train", "valid"))
        return build(config, **rest)

    monkeypatch.setattr(candidate, "build_job", watching)
    return loop
