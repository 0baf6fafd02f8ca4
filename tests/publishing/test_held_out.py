"""The gate and the report score the rows that were held out, whatever happens to the input during training."""

import json
from pathlib import Path

import pandas as pd
import pytest

from framework import HOOKS, Hook


@HOOKS.register_module("exporter", force=True)
class Exporter(Hook):
    """Stands for the job that exports the input again, or tidies it away."""

    def __init__(self, file: Path, removes: bool):
        self.file, self.removes = file, removes

    def before_run(self, run):
        rows = pd.read_parquet(self.file)
        self.file.unlink()
        if not self.removes:
            rows.sample(frac=0.9, random_state=0).to_parquet(self.file)


@pytest.mark.parametrize(
    ("trainer", "file", "removes"),
    [
        ("xgboost", "train", False),
        ("xgboost", "train", True),
        ("xgboost", "valid", False),
        ("lightgbm", "train", False),
        ("xgboost_dask", "train", False),
    ],
)
def test_the_input_changes_during_training(cli, runs, flights, tmp_path, trainer, file, removes):
    flights[::10].to_parquet(tmp_path / "train.parquet")
    flights[5::20].to_parquet(tmp_path / "valid.parquet")
    settings = [f"trainer={trainer}", "data.train=train.parquet", "data.label=late", "trainer.rounds=20", "run.name=a"]
    settings += ["data.valid=valid.parquet"] if file == "valid" else []
    settings += ["publishing=registry", "gate.conditions=[{metric:logloss,operator:lt,threshold:9}]"]
    settings += ["hooks.x.type=exporter", f"hooks.x.file={file}.parquet", f"hooks.x.removes={removes}"]
    done = cli(*settings, "task.format=json").json
    gate = done["published"]["registry"]["gate"]
    assert gate["candidate_metrics"]["logloss"] == pytest.approx(done["metrics"]["valid/logloss"], rel=1e-5)
    confusion = json.loads(runs.get("a/insights.json"))["confusion"]
    assert (confusion[0][0] + confusion[1][1]) / gate["rows"] == pytest.approx(gate["candidate_metrics"]["accuracy"])


@pytest.mark.parametrize(
    ("champion", "candidate"),
    [
        ("data.missing=[-999]", "data.missing=[unknown]"),
        ("data.missing=[unknown]", "data.missing=[-999]"),
        ("data.literal_columns=[c]", "data.missing=[unknown]"),
    ],
)
def test_the_champion_reads_the_gates_rows_by_its_own_conventions(cli, tmp_path, champion, candidate):
    rows = pd.DataFrame({"x": [-999, *range(1, 10)] * 60, "c": ["NA", "EU", None] * 200})
    rows["y"] = 10 * rows.x.replace(-999, 4.55) + 50 * (rows.c == "NA") * ("literal" in champion)
    rows.to_csv(tmp_path / "t.csv", index=False)
    rows.to_csv(tmp_path / "v.csv", index=False)
    settings = ["data.train=t.csv", "data.valid=v.csv", "data.label=y", "publishing=registry", "task.format=json"]
    cli(*settings, champion, "trainer.rounds=30")
    gate = cli(*settings, candidate, "trainer.rounds=5").json["published"]["registry"]["gate"]
    assert gate["champion_metrics"]["rmse"] < 1
    assert not gate["promoted"]
