"""`model.threshold`, beside scikit-learn."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sklearn_metrics
from sklearn.datasets import make_classification

import framework
from devtools import stored
from devtools.saboteur import sabotage
from framework.models import metrics

TABLE = ["data.train=t.csv", "data.valid=v.csv", "data.label=y", "trainer.rounds=10", "task.format=json"]


@pytest.fixture(autouse=True)
def valid(tmp_path):
    """Writes tables with 3% positives, and returns the validation rows."""
    features, labels = make_classification(4000, 6, weights=[0.98], class_sep=0.7, flip_y=0.02, random_state=0)
    rows = pd.DataFrame(features.round(3)).add_prefix("x").assign(y=np.where(labels, "yes", "no"))
    rows["w"] = np.random.default_rng(0).integers(1, 5, 4000)
    rows[:2000].to_csv(tmp_path / "t.csv", index=False)
    rows[2000:].to_csv(tmp_path / "v.csv", index=False)
    return rows[2000:].reset_index(drop=True)


def stored_threshold(runs, name):
    return json.loads(runs.get(f"{name}/model/schema.json"))["threshold"]


def best_f1(truth, probabilities, weights=None):
    precision, recall, _ = sklearn_metrics.precision_recall_curve(truth, probabilities, sample_weight=weights)
    return np.max(2 * precision * recall / np.maximum(precision + recall, 1e-300))


@pytest.mark.parametrize("seed", range(20))
def test_no_threshold_has_a_higher_f1(seed):
    random = np.random.default_rng(seed)
    probabilities = random.random(60).round(1 + seed % 2).astype(np.float32)
    truth = random.random(60) < (probabilities if seed % 3 else 0.9)
    weights = random.integers(0, 4, 60)
    both = np.column_stack([1 - probabilities, probabilities])
    predicted = metrics.decisions(both, metrics.best_threshold(truth, both, weights))
    found = sklearn_metrics.f1_score(truth, predicted, sample_weight=weights)
    assert found == pytest.approx(best_f1(truth, probabilities, weights))


@pytest.mark.parametrize("trainer", ["xgboost", "lightgbm"])
@pytest.mark.parametrize("threshold", ["0.1", "f1"])
def test_prediction_and_evaluation_use_the_stored_threshold(cli, runs, valid, tmp_path, trainer, threshold):
    settings = [f"trainer={trainer}", f"model.threshold={threshold}", "data.weight=w", "data.test=v.csv"]
    result = cli(*TABLE, *settings, "run.name=a").json
    cut = stored_threshold(runs, "a")
    cli("task=predict", "task.model=a", "task.input=v.csv")
    output = pd.read_csv(tmp_path / "predictions.csv")
    predicted = output.probability_yes >= cut
    assert predicted.sum() > (output.probability_yes >= 0.5).sum()
    assert (output.prediction == "yes").equals(predicted)
    assert framework.load(result["url"]).predict(valid)["prediction"].to_pylist() == list(output.prediction)

    [figures] = cli("task=evaluate", "task.models=[a]", "task.input=v.csv", "task.format=json").json["models"]
    truth = valid.y == "yes"
    assert figures["threshold"] == cut
    assert figures["confusion"] == sklearn_metrics.confusion_matrix(truth, predicted).tolist()
    for name in ("precision", "recall", "f1", "accuracy"):
        expected = getattr(sklearn_metrics, f"{name}_score")(truth, predicted, sample_weight=valid.w)
        assert figures["metrics"][name] == result["metrics"][f"test/{name}"] == pytest.approx(expected)
    if threshold == "f1":
        assert figures["metrics"]["f1"] == pytest.approx(best_f1(truth, output.probability_yes, valid.w))
    else:
        assert cut == 0.1


def test_a_number_given_later_wins_and_f1_keeps_the_stored_one(cli, runs):
    cli(*TABLE, "model.threshold=f1", "run.name=a")
    cli(*TABLE, "run.name=plain")
    evaluate = ["task=evaluate", "task.input=v.csv", "task.format=json"]
    chosen, plain = cli(*evaluate, "task.models=[a,plain]", "model.threshold=0.07").json["models"]
    assert chosen["metrics"] == plain["metrics"]
    assert plain["threshold"] == 0.07
    [kept] = cli(*evaluate, "task.models=[a]", "model.threshold=f1").json["models"]
    assert kept["threshold"] == stored_threshold(runs, "a")
    assert "has no threshold" in cli(*evaluate, "task.models=[plain]", "model.threshold=f1", code=2).err


def test_the_gate_judges_each_model_at_its_own_threshold(cli):
    settings = [*TABLE, "publishing=registry", "gate.conditions=[{metric:recall_delta,operator:gt,threshold:0}]"]
    recalls = []
    for threshold, is_promoted in (("0.3", True), ("0.05", True), ("0.2", False)):
        result = cli(*settings, f"model.threshold={threshold}", "data.test=v.csv").json
        gate = result["published"]["registry"]["gate"]
        assert gate["promoted"] == is_promoted
        recalls.append(result["metrics"]["test/recall"])
    assert (gate["champion_metrics"]["recall"], gate["candidate_metrics"]["recall"]) == tuple(recalls[1:])


def test_a_resume_chooses_the_same_threshold_and_a_checkpoint_says_that_it_has_none(cli, runs):
    settings = [*TABLE, "model.threshold=f1", "hooks.checkpoint.every_n_steps=2"]
    cli(*settings, "run.name=unbroken")
    cli(*settings, "run.name=a", *sabotage("raise", 5), code=1)
    assert "checkpoint has no threshold" in cli("task=predict", "task.model=a@4", "task.input=v.csv").err
    assert "model.threshold: was" in cli(*settings, "run.name=a", "model.threshold=0.2", code=2).err
    cli(*settings, "run.name=a")
    assert stored.outcome(runs / "a") == stored.outcome(runs / "unbroken")
    assert stored_threshold(runs, "a") == stored_threshold(runs, "unbroken") < 0.5


def test_training_on_keeps_the_base_models_rule(cli, runs):
    for rule in ("0.2", "f1"):
        cli(*TABLE, f"model.threshold={rule}", f"run.name=base-{rule}")
        cli(*TABLE, f"trainer.base_model=base-{rule}", f"run.name=on-{rule}")
    cli(*TABLE, "model.threshold=f1", "trainer.rounds=20", "run.name=at-once")
    assert stored_threshold(runs, "on-0.2") == 0.2
    assert stored_threshold(runs, "on-f1") == stored_threshold(runs, "at-once") != stored_threshold(runs, "base-f1")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("model.threshold=1.5", "between 0 and 1, or f1"),
        ("model.threshold=0", "between 0 and 1, or f1"),
        ("model.threshold=auc", "between 0 and 1, or f1"),
        ("model.threshold=0.2 data.label=w", "this is multiclass"),
        ("model.threshold=f1 data.label=x0", "this is regression"),
        ("model.threshold=f1 data.valid=null data.valid_fraction=0", "chosen on the validation rows"),
    ],
)
def test_a_threshold_that_cannot_work_stores_nothing(cli, runs, settings, message):
    assert message in cli(*TABLE, *settings.split(), code=2).err
    assert not runs.files()
