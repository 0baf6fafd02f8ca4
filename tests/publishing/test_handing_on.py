"""Whatever describes or hands on a model with a threshold, transforms or test metrics keeps them in sight."""

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest
import yaml

import framework
from framework import TRANSFORMS, Inference, Release, Transform
from framework.models.versions.registered_model import RegisteredModel
from framework.publishing.card import make_card

REGISTRY = ["publishing=registry", "model.name=m"]
DELIVER = ["hooks.deliver.type=deliver", "hooks.deliver.destination=served"]
HALVED = "data.transforms=[{type:halved}]"


@TRANSFORMS.register_module("halved", force=True)
class Halved(Transform):
    def __init__(self, by: float = 2, table: str = "/home/private/rates.csv"):
        self.by = by

    def __call__(self, table):
        return table.append_column("half", pc.divide(table["sched_dep_time"], self.by)).drop_columns("sched_dep_time")


def card_of(runs):
    return runs.get(f"models/m/{RegisteredModel(runs, 'm').version(1)['folder']}/README.md").decode()


def made(**fields):
    return make_card(Release("m", {"schema.json": b'{"trainer": "absent"}'}, **fields), "m", "models:/m/1", None, None)


def test_the_card_and_its_example(train, cli, runs, flights, tmp_path, monkeypatch):
    flights[1::40].to_csv(tmp_path / "rows.csv", index=False)
    metrics = train("a", 5, *REGISTRY, HALVED, "model.threshold=0.25", "data.test=rows.csv").json["metrics"]
    card = card_of(runs)
    assert "It predicts 1 where that class's probability reaches the threshold 0.25." in card
    assert "| halved | by=2" in card
    assert "private" not in card
    assert "sched_dep_time" in card.partition("The input needs the columns")[2].splitlines()[0]
    assert "Training went on" not in card
    of_training, tested = card.split("## Test metrics")
    assert ("test/" in of_training, "valid/" in tested) == (False, False)
    assert f"| test/recall | {metrics['test/recall']:.5g} |" in tested
    results = yaml.safe_load(card.split("---")[1])["model-index"][0]["results"]
    losses = {r["dataset"]["split"]: m["value"] for r in results for m in r["metrics"] if m["type"] == "logloss"}
    assert losses == {"validation": metrics["valid/logloss"], "test": metrics["test/logloss"]}

    [example] = [block.partition("```")[0] for block in card.split("```python\n")[1:]]
    printed = []
    monkeypatch.chdir(tmp_path)
    exec(example, {"print": printed.append})
    predicted = printed[0].to_pandas()
    assert predicted.prediction.any()
    assert list(predicted.prediction) == list(predicted.probability_1 >= 0.25)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        (["model.threshold=f1"], "are a random 20% or so.\n"),
        (["data.split_by=dest"], "are a random 20% or so. Rows with one value of dest stayed on one side."),
        (["data.split=time", "data.time=month"], "are the last 20% or so by month."),
        (["data.folds=3", "data.fold=2"], "are fold 2 of 3.\n"),
    ],
)
def test_the_card_says_how_rows_were_held_out(train, runs, settings, said):
    train("a", 1, *REGISTRY, *settings)
    assert f"The validation rows {said}" in card_of(runs)


def test_the_card_of_a_plain_model_says_none_of_it(train, runs):
    train("a", 1, *REGISTRY)
    card = card_of(runs)
    assert "schema.json.\n\n## Metrics\n\n| Metric | Value |" in card
    card = card.replace("transformers", "")  # its version is listed if an earlier test has imported it
    assert [word for word in ("threshold", "transform", "Test", "split:") if word in card] == []


@pytest.mark.parametrize(("setting", "is_at_half"), [("params.eval_metric", True), ("metrics", False)])
def test_an_error_rate_that_ignores_the_threshold_is_marked(train, runs, setting, is_at_half):
    train("a", 1, *REGISTRY, "model.threshold=0.25", f"trainer.{setting}=[error]")
    assert ("which cuts at 0.5" in card_of(runs)) == is_at_half
    assert (b"valid/error at 0.5" in runs.get("a/report.html")) == is_at_half


def test_the_best_step_is_found_beside_test_metrics():
    history = [{"valid/loss": 1.0}, {"valid/loss": 2.0}]
    assert "those of step 1," in made(history=history, metrics={"valid/loss": 1.0, "test/rmse": 3.0})


def test_what_a_loop_logs_as_test_is_not_said_to_be_untouched():
    card = made(history=[{"test/loss": 1.0}], metrics={"test/loss": 1.0})
    assert ("| test/loss | 1 |" in card, "Test metrics" in card) == (True, False)


@pytest.mark.parametrize("way", [DELIVER, ["publishing=folder", "publishing.destination=served"]])
def test_a_delivery_warns_of_what_the_models_file_lacks(train, tmp_path, way):
    assert "file alone" not in train("plain", 1, *way).err
    assert (
        "needs the threshold 0.25 and the transform 'halved'" in train("a", 1, *way, HALVED, "model.threshold=0.25").err
    )
    assert framework.load(tmp_path / "served").model.threshold == 0.25


def test_no_fold_is_delivered(train, tmp_path):
    assert train("a", 1, *DELIVER, "task=cv", "task.folds=2").err.count("nothing went to served") == 1
    done = train("b", 1, *DELIVER, "data.folds=2", "data.fold=1")
    assert ("nothing went to served" in done.err, "delivered" in done.json) == (True, False)
    assert not (tmp_path / "served").exists()


def test_status(train, cli, flights, tmp_path):
    flights[1::40].to_parquet(tmp_path / "test.parquet")
    metrics = train("a", 1, "model.threshold=0.25", "data.test=test.parquet").json["metrics"]
    shown = cli("task=status", "run.name=a").out
    assert ("threshold 0.25" in shown, f"{metrics['test/aucpr']:.5g}" in shown) == (True, True)
    listed = cli("task=status").out
    assert ("test/logloss" in listed, "test/aucpr" in listed) == (True, False)


def test_hard_rows_lie_near_the_threshold_and_keep_their_id_and_raw_columns(cli, runs, flights, tmp_path):
    rows = flights.assign(key=[f"{number:06}" for number in range(len(flights))])
    rows[::10].to_csv(tmp_path / "old.csv", index=False)
    new = rows[1::40].drop(columns="late").reset_index(drop=True)
    new.to_csv(tmp_path / "new.csv", index=False)
    settings = ["data.train=old.csv", "data.label=late", "data.id=key", "model.threshold=0.2", HALVED]
    cli(*settings, "trainer.rounds=5", "run.name=a")
    mine = ["task=predict", "run.name=a", "task.input=new.csv", "miner=threshold", "miner.threshold=0.6"]
    assert "have no column" not in cli(*mine, "task.hard_folder=inbox").err
    predicted = pd.read_csv(tmp_path / "predictions.csv")
    odds = predicted.probability_1 / predicted.probability_0
    assert list(predicted.is_hard) == list(np.abs(np.log(odds / 0.25)) < np.log(1.5))
    [file] = (tmp_path / "inbox").iterdir()
    hard = pd.read_csv(file, dtype={"key": str})
    assert (list(hard.columns), list(hard.key)) == ([*new.columns, "late"], list(new.key[predicted.is_hard]))

    model = framework.load("a", storage_url=runs.url)
    for given in (model, model.predict):
        one_row = Inference(given, {"type": "threshold", "threshold": 0.6})
        assert [one_row(new[n : n + 1])[1] for n in range(15)] == list(predicted.is_hard[:15])
    new.drop(columns="key").to_csv(tmp_path / "new.csv", index=False)
    assert "The hard rows have no column 'key'" in cli(*mine, "task.hard_folder=inbox").err
