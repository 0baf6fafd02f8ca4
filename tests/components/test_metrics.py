"""The metrics as components: their values, their names, and what they can drive."""

import numpy as np
import pytest
from sklearn import metrics as reference

import framework
from devtools import stored
from framework import METRICS
from framework.models import metrics
from framework.tables import Scored


def value(name, *arrays, **more):
    return METRICS.build({"type": name})(Scored(*arrays, **{"groups": None, **more}))


@pytest.fixture(params=[False, True], ids=["plain", "weighted"])
def weights(request):
    return np.random.default_rng(1).uniform(0, 3, 400) if request.param else np.ones(400)


@pytest.mark.parametrize("threshold", [None, 0.3])
def test_two_classes(weights, threshold):
    draws = np.random.default_rng(0)
    p = draws.uniform(0.02, 0.98, 400).round(2)  # with ties, and with rows on the threshold
    truth = (draws.random(400) < p).astype(float)
    predicted = p >= threshold if threshold else p > 0.5
    given = {"sample_weight": weights}
    expected = {
        "auc": reference.roc_auc_score(truth, p, **given),
        "aucpr": reference.average_precision_score(truth, p, **given),
        "logloss": reference.log_loss(truth, p, **given),
        "error": reference.zero_one_loss(truth, predicted, **given),
        "accuracy": reference.accuracy_score(truth, predicted, **given),
        "precision": reference.precision_score(truth, predicted, **given),
        "recall": reference.recall_score(truth, predicted, **given),
        "f1": reference.f1_score(truth, predicted, **given),
    }
    scores = np.column_stack([1 - p, p])
    found = {name: value(name, truth, scores, weights, threshold=threshold) for name in metrics.names("binary")}
    assert found == pytest.approx(expected)


def test_several_classes(weights):
    draws = np.random.default_rng(0)
    scores = draws.dirichlet([1, 2, 3], 400)
    truth = np.array([draws.choice(3, p=row) for row in scores], float)
    predicted = scores.argmax(axis=1)
    given = {"sample_weight": weights}
    expected = {
        "auc": reference.roc_auc_score(truth, scores, multi_class="ovr", average="weighted", **given),
        "mlogloss": reference.log_loss(truth, scores, **given),
        "merror": reference.zero_one_loss(truth, predicted, **given),
        "accuracy": reference.accuracy_score(truth, predicted, **given),
        "precision": reference.precision_score(truth, predicted, average="macro", **given),
        "recall": reference.recall_score(truth, predicted, average="macro", **given),
        "f1": reference.f1_score(truth, predicted, average="macro", **given),
    }
    assert {name: value(name, truth, scores, weights) for name in metrics.names("multiclass")} == pytest.approx(
        expected
    )


def test_regression(weights):
    truth, noise = np.random.default_rng(0).normal(1, 2, (2, 400))
    rows, given = (truth, truth + noise), {"sample_weight": weights}
    expected = {
        "rmse": reference.root_mean_squared_error(*rows, **given),
        "mae": reference.mean_absolute_error(*rows, **given),
        "mape": reference.mean_absolute_percentage_error(*rows, **given),
        "r2": reference.r2_score(*rows, **given),
    }
    assert {name: value(name, *rows, weights) for name in metrics.names("regression")} == pytest.approx(expected)


def test_ranking(weights):
    draws = np.random.default_rng(0)
    truth, scores, by_group = draws.integers(0, 4, (8, 50)).astype(float), draws.random((8, 50)), weights[:8]
    cuts = {"ndcg": None, "ndcg@10": 10, "ndcg@32": 32}
    expected = {
        name: reference.ndcg_score(2**truth - 1, scores, k=k, sample_weight=by_group) for name, k in cuts.items()
    }
    precisions = [reference.average_precision_score(*group) for group in zip(truth > 0, scores, strict=True)]
    expected["map"] = np.average(precisions, weights=by_group)
    groups = np.arange(400) // 50
    rows = truth.ravel(), scores.ravel(), by_group[groups]
    assert {name: value(name, *rows, groups=groups) for name in metrics.names("ranking")} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ("data.weight=distance model.threshold=0.3", "auc,aucpr,error,f1,precision"),
        ("model.threshold=f1", "f1,recall"),
        ("trainer.params.objective=binary:logitraw trainer.params.eval_metric=auc", "aucpr,logloss"),
        ("data.label=origin data.drop=[dest,distance] trainer.params.objective=multi:softmax", "auc,f1"),
        ("data.label=distance", "mape,r2"),
        ("data.group=dest", "map,ndcg@10"),
    ],
)
def test_a_round_reports_what_evaluate_does(train, flights, few_flights, tmp_path, settings, names):
    flights[3::20].to_parquet(tmp_path / "valid.parquet")
    chosen = [f"trainer.metrics=[{names}]", "data.valid=valid.parquet", "trainer.training_metrics=true"]
    done = train("a", *chosen, *settings.split()).json
    model = framework.load(done["url"])
    for side, rows in (("valid", str(tmp_path / "valid.parquet")), ("train", few_flights[0].partition("=")[2])):
        evaluated = model.evaluate(rows)["metrics"]
        for name in names.split(","):
            assert done["metrics"][f"{side}/{name}"] == pytest.approx(evaluated[name], rel=1e-8), name


def test_metrics_change_neither_the_model_nor_the_monitor(train, runs):
    sampling = ["trainer.params.subsample=0.7", "trainer.params.colsample_bytree=0.7"]
    train("plain", *sampling)
    done = train("a", *sampling, "trainer.metrics=[logloss,{type: skill},f1,f1]", "trainer.classifier_metrics=[auc,f1]")
    assert list(done.json["metrics"]) == ["valid/skill", "valid/f1", "valid/auc", "valid/logloss"]
    assert stored.outcome(runs / "a")["model"] == stored.outcome(runs / "plain")["model"]
    assert b"metric: valid/logloss" in runs.get("a/config.yaml")


@pytest.mark.parametrize("settings", ["data.label=distance", "trainer.params.eval_metric=auc", "data.valid_fraction=0"])
def test_classifier_metrics_that_do_not_apply_leave_the_run_as_it_is(train, settings):
    plain = train("null", settings).json
    assert train("null", settings, "trainer.classifier_metrics=[auc]").json["url"] == plain["url"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("trainer.metrics=[recal]", "Did you mean 'recall'?"),
        ("trainer.metrics=[os.system]", "not among the installed metrics"),
        ("trainer.metrics=[rmse]", "'rmse' suits regression"),
        ("trainer.metrics=[f1] data.valid_fraction=0", "no rows to measure"),
        ("trainer.metrics=[fbeta,{type:fbeta,beta:3}]", "an earlier one with other settings"),
        ("trainer.metrics=[{type:fbeta,name:f1}]", "as a built-in metric is"),
        ("trainer.metrics=[{type:fbeta,name:f_delta}]", "do not end in _delta"),
        ("trainer.metrics=[{type:fbeta,name:mphe}] trainer.params.eval_metric=mphe", "the library reports too"),
        ("trainer.metrics=[aucpr] trainer.params.eval_metric=aucpr", "the library reports too"),
        ("trainer.metrics=[error] trainer.params.eval_metric=error model.threshold=0.2", "the library reports too"),
        ("trainer.metrics=[{type:faulty,fault:mode}]", "'faulty' must say which way is better"),
        ("trainer.metrics=[{type:faulty,fault:array}]", "'faulty' returned an array"),
        ("trainer.metrics=[{type:faulty,fault:none}]", "'faulty' returned a NoneType"),
        ("trainer.metrics=[f1,{type:faulty,fault:raises}]", "trainer.metrics[1]: 'faulty' raised ZeroDivisionError"),
    ],
)
def test_refusals(train, runs, settings, message):
    assert message in train("a", *settings.split(), code=2).err
    assert not runs.files()


def test_a_metrics_settings_are_in_the_identity(train):
    train("a", "trainer.metrics=[fbeta]")
    train("a", "trainer.metrics=[{type: fbeta, beta: 2}]")
    assert "trainer.metrics: was" in train("a", "trainer.metrics=[{type: fbeta, beta: 3}]", code=2).err


def test_a_declared_direction_drives_early_stopping_and_retention(train, runs):
    watched = ["trainer.metrics=[{type: skill, name: odd_loss}]", "monitor.metric=valid/odd_loss"]
    stopping = ["hooks.early_stopping.patience=3", "retention=best", "hooks.checkpoint.every_n_steps=1"]
    done = train("a", *watched, *stopping, "trainer.rounds=60", "trainer.params.max_depth=2").json
    values = [row["valid/odd_loss"] for row in stored.history(runs / "a")]
    best = int(np.argmax(values)) + 1
    assert 1 < best == len(values) - 3
    assert done["metrics"]["valid/odd_loss"] == max(values)
    assert best in stored.steps(runs / "a")
