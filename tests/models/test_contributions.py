"""`task.explain`, and `predict_proba` and `contributions` on a loaded model."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy.special import logit, softmax

import framework

QUICK = ("run.name=r", "trainer.rounds=8", "hooks.report=null")


def explained(cli, tmp_path, source):
    cli("task=predict", "run.name=r", f"task.input={source}", "task.explain=true", "task.output=out.parquet")
    table = pd.read_parquet(tmp_path / "out.parquet")
    return table, table.filter(like="contribution_")


@pytest.mark.parametrize("trainer", ["xgboost", "lightgbm"])
def test_contributions_add_up_to_the_log_odds_and_blame_the_right_column(cli, tmp_path, trainer):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "noise": random.normal(size=600),
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 9000, 600), "h"),
            "shop": random.choice(["a", "b", "c", None], 600),
        }
    )
    rows["y"] = (rows["when"].dt.day_of_week >= 5) | (rows["shop"] == "b")
    rows.to_csv(tmp_path / "t.csv", index=False)
    cli(f"trainer={trainer}", "data.train=t.csv", "data.label=y", *QUICK)

    table, parts = explained(cli, tmp_path, "t.csv")

    assert list(parts) == ["contribution_noise", "contribution_when", "contribution_shop", "contribution_bias"]
    np.testing.assert_allclose(parts.sum(axis=1), logit(table["probability_True"]), atol=1e-4)
    assert ((parts["contribution_shop"] > 0) == (rows["shop"] == "b")).all()
    assert ((parts["contribution_when"] > 0) == (rows["when"].dt.day_of_week >= 5)).all()
    assert parts["contribution_noise"].abs().max() < 0.1
    loaded = framework.load(tmp_path / "runs/r")
    pd.testing.assert_frame_equal(loaded.contributions(rows).to_pandas(), parts)
    np.testing.assert_array_equal(loaded.predict_proba(rows), table[["probability_False", "probability_True"]])


@pytest.mark.parametrize("trainer", ["xgboost", "lightgbm"])
def test_among_several_classes_the_predicted_one_is_explained(cli, tmp_path, penguins, trainer, monkeypatch):
    monkeypatch.setattr("framework.models.contributions._VALUES_AT_ONCE", 1000)
    cli(f"trainer={trainer}", f"data.train={penguins}", "data.label=species", *QUICK)

    table, parts = explained(cli, tmp_path, penguins)

    model = framework.load(tmp_path / "runs/r").model
    features = model.schema.encode(next(model.read(framework.Source(framework.Storage().open(penguins), ""))), {})
    margins = model.explain_features(features).sum(axis=2)
    np.testing.assert_allclose(softmax(margins, axis=1), table.filter(like="probability_"), atol=1e-5)
    np.testing.assert_allclose(parts.sum(axis=1), margins.max(axis=1), atol=1e-5)


@pytest.mark.parametrize("booster", ["gbtree", "dart", "gblinear"])
def test_a_regressors_contributions_add_up_to_its_prediction(tmp_path, booster):
    rows = np.random.default_rng(0).normal(size=(200, 3))
    params = {"booster": booster, **({"rate_drop": 0.5} if booster == "dart" else {})}
    xgboost.train(params, xgboost.DMatrix(rows, rows[:, 1] * 3 + 7), 6).save_model(tmp_path / "model.ubj")
    loaded = framework.load(tmp_path / "model.ubj")
    frame = pd.DataFrame(rows, columns=["a", "b", "c"])

    parts = loaded.contributions(frame).to_pandas()

    assert list(parts) == ["contribution_0", "contribution_1", "contribution_2", "contribution_bias"]
    np.testing.assert_allclose(parts.sum(axis=1), loaded.predict(frame)["prediction"], atol=1e-4)
    assert loaded.contributions(frame[:0]).shape == (0, 4)
    with pytest.raises(framework.ConfigError, match="Only a classifier has probabilities"):
        loaded.predict_proba(frame)


def test_a_column_named_bias_is_refused(cli, tmp_path):
    pd.DataFrame({"bias": range(50), "y": np.arange(50) / 7}).to_csv(tmp_path / "t.csv", index=False)
    cli("data.train=t.csv", "data.label=y", *QUICK)

    done = cli("task=predict", "run.name=r", "task.input=t.csv", "task.explain=true", code=2)

    assert "has a column 'bias'" in done.err
    assert not (tmp_path / "predictions.csv").exists()


def test_records_from_pandas_may_have_nan_among_texts(cli, tmp_path, penguins):
    cli(f"data.train={penguins}", "data.label=species", *QUICK)
    frame = pd.read_csv(penguins)
    loaded = framework.load(tmp_path / "runs/r")

    assert frame["sex"].isna().any()
    np.testing.assert_array_equal(loaded.predict_proba(frame.to_dict("records")), loaded.predict_proba(frame))
