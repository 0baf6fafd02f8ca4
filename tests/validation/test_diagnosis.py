"""The warnings at the end of a run whose model is not worth keeping."""

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import log_loss, root_mean_squared_error

from devtools import stored


@pytest.mark.parametrize(("metric", "pick"), [("logloss", min), ("auc", max)])
def test_a_model_that_is_worse_than_its_best_step(cli, runs, metric, pick):
    settings = [f"trainer.params.eval_metric={metric}", "trainer.params.eta=1", "trainer.rounds=30"]
    err = cli(*settings, "run.name=a").err
    values = [row[f"valid/{metric}"] for row in stored.history(runs / "a")]
    step = values.index(pick(values)) + 1
    assert f"worse than that of step {step}: valid/{metric} is {values[-1]:.4g}, and was {pick(values):.4g}" in err
    assert "hooks.early_stopping.patience=20" in err
    assert "worse than that of" not in cli(*settings, "hooks.early_stopping.patience=20").err


def test_a_good_model_gets_no_warning(cli, penguins):
    assert "worse than" not in cli(f"data.train={penguins}", "data.label=species", "trainer.rounds=8").err


@pytest.mark.parametrize("label", ["two", "three", "number"])
def test_a_model_that_is_worse_than_a_constant(cli, tmp_path, label):
    random = np.random.default_rng(0)
    truth = {"two": random.random(600) < 0.3, "three": random.integers(0, 3, 600), "number": random.normal(5, 2, 600)}
    rows = pd.DataFrame({"x": random.random(600), "w": random.integers(1, 9, 600), "y": truth[label]})
    rows[:300].to_csv(tmp_path / "t.csv", index=False)
    valid = rows[300:]
    valid.to_csv(tmp_path / "v.csv", index=False)
    err = cli("data.train=t.csv", "data.valid=v.csv", "data.label=y", "data.weight=w", "trainer.rounds=30").err

    if label == "number":
        predicted = DummyRegressor().fit(valid, valid.y, valid.w).predict(valid)
        constant = root_mean_squared_error(valid.y, predicted, sample_weight=valid.w)
    else:
        predicted = DummyClassifier().fit(valid, valid.y, valid.w).predict_proba(valid)
        constant = log_loss(valid.y, predicted, sample_weight=valid.w)
    assert f"one prediction for all rows scores {constant:.4g}. Try preset=good" in err


def test_a_focal_loss_is_stopped_and_judged_by_its_ranking(cli, runs, flights, tmp_path):
    pd.concat([flights[flights.late == 0][::4], flights[flights.late == 1][::40]]).to_parquet(tmp_path / "rare.parquet")
    settings = ["preset=good", "trainer.objective.type=focal", "hooks.early_stopping.patience=10"]
    err = cli("data.train=rare.parquet", "data.label=late", *settings, "run.name=a").err
    assert "valid/auc has stopped improving" in err
    assert stored.result(runs / "a")["metrics"]["valid/logloss"] > 0.15  # a constant's is below
    assert "worse than" not in err
