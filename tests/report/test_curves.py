"""The curves of a model with two classes, against scikit-learn and `task=evaluate`."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import calibration, metrics

import framework
from framework.models.scoring import Scored
from framework.publishing.report import sampling
from framework.publishing.report.charts import stairs
from framework.publishing.report.two_classes import curves


def drawn(rows, digits=9, scale=1.0, is_weighted=False, threshold=None):
    random = np.random.default_rng(1)
    chances = (random.beta(0.7, 3, rows) * scale).round(digits)
    truth = (random.random(rows) < chances).astype(float)
    weights = random.integers(0, 5, rows).astype(float) if is_weighted else np.ones(rows)
    return Scored(truth, np.column_stack([1 - chances, chances]), weights, None, threshold)


def references(scored):
    rows = scored.truth, scored.scores[:, 1]
    false_rates, recalls, _ = metrics.roc_curve(*rows, sample_weight=scored.weights, drop_intermediate=False)
    precisions, their_recalls, _ = metrics.precision_recall_curve(*rows, sample_weight=scored.weights)
    return {"roc": (false_rates, recalls), "precision_recall": (their_recalls[-2::-1], precisions[-2::-1])}


@pytest.mark.parametrize("is_weighted", [False, True])
def test_few_distinct_probabilities_give_every_point(is_weighted):
    scored = drawn(3000, digits=2, is_weighted=is_weighted)
    found = curves(scored)
    for name, (xs, ys) in references(scored).items():
        assert found[name] == {"x": pytest.approx(xs, abs=6e-5), "y": pytest.approx(ys, abs=6e-5)}
    area = np.trapezoid(*reversed(list(zip(*stairs(*found["precision_recall"].values()), strict=True))))
    assert area == pytest.approx(found["aucpr"], abs=2e-4)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_long_curve_keeps_few_true_points_its_jumps_and_the_marked_one(is_weighted):
    scored = drawn(20_000, is_weighted=is_weighted, threshold=0.31)
    scored.scores[:5000] = [0.8, 0.2]
    found = curves(scored)
    for name, (xs, ys) in references(scored).items():
        points = np.column_stack([found[name]["x"], found[name]["y"]])
        assert len(points) < 170
        assert max(np.hypot(xs - x, ys - y).min() for x, y in points) < 1e-4
        assert max(np.hypot(*(points - point).T).min() for point in np.column_stack([xs, ys])[::20]) < 0.04
    assert np.trapezoid(found["roc"]["y"], found["roc"]["x"]) == pytest.approx(found["auc"], abs=1e-3)
    decided = scored.truth, scored.scores[:, 1] >= 0.31
    precision = metrics.precision_score(*decided, sample_weight=scored.weights)
    recall = metrics.recall_score(*decided, sample_weight=scored.weights)
    assert (found["precision"], found["recall"]) == pytest.approx((precision, recall))
    assert (round(recall, 4), round(precision, 4)) in zip(*found["precision_recall"].values(), strict=True)
    assert (round(found["false_positive_rate"], 4), round(recall, 4)) in zip(*found["roc"].values(), strict=True)


@pytest.mark.parametrize(("scale", "bins"), [(1, 10), (0.1, 100)])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_calibration(scale, bins, is_weighted):
    scored = drawn(5000, scale=scale, is_weighted=is_weighted)
    repeated = (np.repeat(column, scored.weights.astype(int)) for column in (scored.truth, scored.scores[:, 1]))
    shares, means = calibration.calibration_curve(*repeated, n_bins=bins)
    found = curves(scored)["calibration"]
    assert (found["x"], found["y"]) == (pytest.approx(means, abs=1e-6), pytest.approx(shares, abs=1e-6))


def test_the_intervals_are_wilsons_whatever_the_weights_unit():
    from scipy.stats import binomtest

    found = curves(Scored(np.repeat([0.0, 1], [17, 3]), np.tile([0.8, 0.2], (20, 1)), np.full(20, 50.0), None))
    interval = binomtest(3, 20).proportion_ci(method="wilson")
    assert [*found["calibration"]["low"], *found["calibration"]["high"]] == pytest.approx(interval, abs=1e-4)


@pytest.fixture
def rare(tmp_path):
    """The settings of a short run on weighted rows of which about 2% are positive."""
    random = np.random.default_rng(0)
    for name, count in {"train": 6000, "valid": 12_000}.items():
        x = random.normal(size=count)
        label = random.random(count) < 1 / (1 + np.exp(5.5 - 2 * x))
        rows = pd.DataFrame({"x": x, "w": np.where(x > 2, 3.0, 1), "y": np.where(label, "yes", "no")})
        rows.to_parquet(tmp_path / f"{name}.parquet")
    inputs = ["data.train=train.parquet", "data.valid=valid.parquet", "data.label=y", "data.weight=w"]
    return [*inputs, "trainer.rounds=5", "trainer.params.max_depth=2", "run.name=a"]


def evaluated(runs, tmp_path):
    return framework.load("a", storage_url=runs.url).evaluate(tmp_path / "valid.parquet")


@pytest.mark.parametrize("threshold", ["null", "0.05", "f1"])
def test_a_runs_figures_are_those_of_evaluate(cli, rare, runs, tmp_path, threshold):
    cli(*rare, f"model.threshold={threshold}")
    found, expected = json.loads(runs.get("a/insights.json")), evaluated(runs, tmp_path)
    assert (found["confusion"], found.get("threshold")) == (expected["confusion"], expected.get("threshold"))
    for name in ("auc", "aucpr", "precision", "recall"):
        assert found["curves"][name] == pytest.approx(expected["metrics"][name])
    missed, hit = found["confusion_weights"][1]
    assert hit / (hit + missed) == pytest.approx(expected["metrics"]["recall"])
    assert runs.size("a/insights.json") < 16_000
    assert "On all 12,000 validation rows, each counted by its weight" in runs.get("a/report.html").decode()
    cli("task=report", "run.name=a")
    assert (tmp_path / "report.html").read_bytes() == runs.get("a/report.html")


def test_a_sample_has_every_row_of_the_rare_class(cli, rare, runs, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "_MOST_TABLE_ROWS_OF_TWO_CLASSES", 4000)
    cli(*rare, "model.threshold=0.05")
    found, expected = json.loads(runs.get("a/insights.json")), evaluated(runs, tmp_path)
    common, few = map(sum, expected["confusion"])
    assert (found["rows"], found["confusion"][1]) == (4000, expected["confusion"][1])
    assert found["curves"]["recall"] == pytest.approx(expected["metrics"]["recall"])
    assert found["curves"]["precision"] == pytest.approx(expected["metrics"]["precision"], rel=0.1)
    said = f"a random {4000 - few:,} of the {common:,} of class no and all {few} of class yes"
    assert said in runs.get("a/report.html").decode()


def test_a_large_validation_set_is_not_scored_whole_again(cli, rare, runs, tmp_path):
    pd.concat([pd.read_parquet(tmp_path / "valid.parquet")] * 2).to_parquet(tmp_path / "valid.parquet", index=False)
    cli(*rare)
    found = json.loads(runs.get("a/insights.json"))
    assert (found["rows"], found["total"]) == (20_000, 24_000)


@pytest.mark.parametrize("most", [100, 100_000])
@pytest.mark.parametrize("change", ["y = 'no'", "y = 'yes'", "w = w * (y == 'no')"])
def test_rows_of_one_class_get_no_curves(cli, rare, runs, tmp_path, monkeypatch, change, most):
    monkeypatch.setattr(sampling, "_MOST_TABLE_ROWS_OF_TWO_CLASSES", most)
    pd.read_parquet(tmp_path / "valid.parquet")[:500].eval(change, engine="python").to_parquet(
        tmp_path / "valid.parquet"
    )
    cli(*rare)
    page = runs.get("a/report.html").decode()
    assert ("There are no curves" in page, "Confusion matrix" in page) == (True, True)


def test_a_threshold_that_no_row_reaches_has_no_precision(cli, rare, runs):
    cli(*rare, "model.threshold=0.999")
    assert "there is no precision" in runs.get("a/report.html").decode()


def test_a_run_that_was_stored_without_curves(cli, rare, runs, tmp_path):
    cli(*rare)
    found = json.loads(runs.get("a/insights.json"))
    then = ("format", "importance", "rows", "total", "classes", "all_classes", "confusion", "step")
    runs.put("a/insights.json", json.dumps({name: found[name] for name in then}).encode())
    cli("task=report", "run.name=a")
    page = (tmp_path / "report.html").read_text()
    assert ("Finding class" in page, "Confusion matrix" in page) == (False, True)
