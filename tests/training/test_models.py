"""Exported models: in plain XGBoost, `task=predict`, `task=evaluate` and `framework.load`."""

import json

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import metrics

import framework
from devtools import stored

PLAIN_SCORING = """
import json, sys
import pandas as pd, xgboost
from sklearn.metrics import log_loss, roc_auc_score
rows, schema = pd.read_parquet("valid.parquet"), json.load(open("schema.json"))
for name, values in schema["categories"].items():
    rows[name] = rows[name].where(rows[name].isin(values)).astype(pd.CategoricalDtype(values))
scores = xgboost.Booster(model_file="model.ubj").inplace_predict(rows[schema["columns"]])
assert "framework" not in sys.modules
print(json.dumps({"valid/auc": roc_auc_score(rows.late, scores), "valid/logloss": log_loss(rows.late, scores)}))
"""


@pytest.fixture
def split(flights, tmp_path):
    flights[::10].to_parquet(tmp_path / "train.parquet")
    flights[5::10].to_parquet(tmp_path / "valid.parquet")
    return ["data.train=train.parquet", "data.valid=valid.parquet", "run.name=a", "trainer.rounds=15"]


@pytest.fixture
def species(cli, penguins, runs):
    cli(f"data.train={penguins}", "data.label=species", "run.name=a", "trainer.rounds=3", "trainer.params.max_depth=2")
    return f"{runs.url}/a"


@pytest.mark.parametrize("extra", ["", "hooks.early_stopping.patience=2", "trainer.params.booster=dart"])
def test_plain_xgboost_gives_the_reported_metrics(command, s3, split, tmp_path, extra):
    settings = ["data.label=late", "storage=s3", "trainer.params.eval_metric=[auc,logloss]", "task.format=json"]
    reported = command(*split, *settings, *extra.split()).json["metrics"]
    for name in ("model.ubj", "schema.json"):
        s3.download(f"a/model/{name}", tmp_path / name)
    assert command.start_python("-c", PLAIN_SCORING).finish().json == pytest.approx(reported, abs=1e-6)


@pytest.mark.parametrize(
    ("settings", "objective", "shared"),
    [
        ("data.label=late", "binary:logistic", "auc,logloss,error"),
        ("data.label=late data.weight=distance", "binary:logistic", "auc,logloss,error"),
        ("data.label=origin", "multi:softprob", "mlogloss,merror"),
        ("data.label=distance", "reg:squarederror", "rmse,mae"),
        ("data.label=late data.group=dest", "rank:ndcg", "ndcg@10,ndcg@32"),
        ("data.label=late data.group=sched_arr_time", "rank:ndcg", "ndcg,map"),
    ],
)
def test_evaluate_agrees_with_training(cli, runs, split, settings, objective, shared):
    trained = cli(*split, *settings.split(), f"trainer.params.eval_metric=[{shared}]")
    assert f"Objective: {objective}." in trained.err
    [scored] = cli("task=evaluate", "task.models=[runs/a]", "task.input=valid.parquet", "task.format=json").json[
        "models"
    ]
    ours = {f"valid/{name}": scored["metrics"][name] for name in shared.split(",")}
    assert ours == pytest.approx(stored.result(runs / "a")["metrics"], rel=1e-5)


def test_precision_and_recall_agree_with_scikit_learn(cli, species, penguins):
    truth = pd.read_csv(penguins).species
    predicted = framework.load(species).predict(penguins)["prediction"].to_pylist()
    arguments = ["task=evaluate", f"task.models=[{species},{species}/model]", f"task.input={penguins}"]
    first, second = cli(*arguments, "task.format=json").json["models"]
    expected = metrics.classification_report(truth, predicted, output_dict=True)
    assert first["metrics"] == second["metrics"]
    assert first["metrics"]["accuracy"] == expected["accuracy"] < 1
    for figure in ("precision", "recall"):
        assert first["metrics"][figure] == pytest.approx(expected["macro avg"][figure])
        assert {name: first["classes"][name][figure] for name in truth} == {n: expected[n][figure] for n in truth}
    assert "Chinstrap" in cli(*arguments).out


@pytest.mark.parametrize("output", ["out.csv", "out.tsv", "out.parquet"])
def test_predict_writes_the_labels_own_values_in_order(cli, species, penguins, tmp_path, output):
    cli("task=predict", f"task.model={species}", f"task.input={penguins}", f"task.output={output}", "task.keep=species")
    path = tmp_path / output
    written = pd.read_parquet(path) if "parquet" in output else pd.read_csv(path, sep="\t" if "tsv" in output else ",")
    assert list(written) == ["species", "prediction", *(f"probability_{n}" for n in ("Adelie", "Chinstrap", "Gentoo"))]
    assert list(written.species) == list(pd.read_csv(penguins).species)
    assert (written.species == written.prediction).mean() > 0.95


def test_a_prediction_depends_on_its_row_alone(species, penguins):
    model, rows = framework.load(species), pd.read_csv(penguins)
    whole = model.predict(rows).to_pylist()
    assert model.predict(penguins).to_pylist() == whole
    assert model.predict(rows.iloc[::-1, ::-1]).to_pylist() == whole[::-1]
    assert [model.predict(rows[n : n + 1]).to_pylist()[0] for n in (0, 3, 200)] == [whole[0], whole[3], whole[200]]


def test_an_unseen_category_is_missing_and_counted(cli, species, penguins, tmp_path):
    for name, island in (("unseen", "Atlantis"), ("gap", None)):
        pd.read_csv(penguins).assign(island=island).to_csv(tmp_path / f"{name}.csv", index=False)
        done = cli("task=predict", f"task.model={species}", f"task.input={name}.csv", f"task.output={name}-out.csv")
        assert ("344 in 'island'" in done.err) == (name == "unseen")
    assert (tmp_path / "unseen-out.csv").read_text() == (tmp_path / "gap-out.csv").read_text()


def test_any_kept_checkpoint_is_a_model(cli, runs, few_flights):
    cli(*few_flights, "run.name=a", "trainer.rounds=30", "retention=all", "hooks.checkpoint.every_n_steps=1")
    cli(*few_flights, "run.name=short", "trainer.rounds=21")
    expected = framework.load(f"{runs.url}/short").model.booster.save_raw()
    for reference in ("a@21", "a/checkpoints/a001-s000021.ckpt"):
        assert framework.load(f"{runs.url}/{reference}").model.booster.save_raw() == expected
    with pytest.raises(framework.ConfigError, match="no checkpoint of step 31"):
        framework.load(f"{runs.url}/a@31")


def test_a_model_from_plain_xgboost_loads(flights, tmp_path):
    rows = flights[["distance", "temp", "carrier"]].astype({"carrier": "category"})
    booster = xgboost.train({}, xgboost.DMatrix(rows, flights.late, enable_categorical=True), 3)
    booster.save_model(tmp_path / "mine.json")
    predicted = framework.load(tmp_path / "mine.json").predict(flights)["prediction"]
    assert np.array_equal(predicted, booster.inplace_predict(rows))


def test_an_overwritten_model_is_not_served(cli, species, runs, penguins):
    runs.put("a/model/model.ubj", b"{}")
    assert "does not match" in cli("task=predict", f"task.model={species}", f"task.input={penguins}", code=1).err


def test_status_lists_runs(cli, species, runs):
    runs.put("not a run/file", b"")
    [run] = cli("task=status", "task.format=json").json["runs"]
    assert run.items() >= json.loads(runs.get("a/result.json")).items()
    assert "finished" in cli("task=status").out
    assert "keep_last" in cli("task=status", "run.name=a").out
    assert "no run 'b'" in cli("task=status", "run.name=b", code=2).err
