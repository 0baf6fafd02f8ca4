"""`data.test`."""

import pytest
from sklearn import metrics

import framework
from devtools import stored

TABLE = ["data.train=t.csv", "data.label=late", "trainer.rounds=30", "task.format=json"]


@pytest.fixture(autouse=True)
def tables(flights, tmp_path):
    for name, start in (("t", 0), ("test", 1), ("other", 2)):
        flights[start::10].to_csv(tmp_path / f"{name}.csv", index=False)


@pytest.mark.parametrize("trainer", ["xgboost", "lightgbm"])
def test_the_exported_model_is_scored_and_training_is_not_steered(cli, runs, flights, trainer):
    settings = [*TABLE, f"trainer={trainer}", "hooks.early_stopping.patience=3"]
    result = cli(*settings, "data.test=test.csv", "run.name=a").json
    assert result["best_step"] < result["step"]
    probabilities = framework.load(result["url"]).predict(flights[1::10])["probability_1"]
    assert result["metrics"]["test/logloss"] == pytest.approx(metrics.log_loss(flights.late[1::10], probabilities))
    assert result["metrics"]["test/auc"] == pytest.approx(metrics.roc_auc_score(flights.late[1::10], probabilities))
    assert stored.result(runs / "a")["metrics"] == result["metrics"]

    cli(*settings, "run.name=without")
    for name in ("identity.json", "metrics.jsonl", *(f"model/{file.name}" for file in runs.files("a/model"))):
        assert runs.get(f"a/{name}") == runs.get(f"without/{name}")
    assert "reports only valid/" in cli(*settings, "data.test=test.csv", "monitor.metric=test/auc", code=2).err


def test_the_runs_own_metrics_are_among_those_of_the_test_rows(cli):
    settings = ["data.label=distance", "trainer.params.objective=count:poisson", "trainer.metrics=[mae]"]
    found = cli(*TABLE, *settings, "data.valid=test.csv", "data.test=test.csv").json["metrics"]
    for name in ("poisson-nloglik", "mae"):
        assert found[f"test/{name}"] == pytest.approx(found[f"valid/{name}"], rel=1e-5)


def test_a_finished_run_is_scored_on_new_test_rows_without_training(cli, tmp_path):
    name = cli(*TABLE).json["name"]
    first = cli(*TABLE, "data.test=test.csv")
    assert (first.json["name"], "step 1/" in first.err) == (name, False)
    for settings in (["data.test=test.csv"], []):
        again = cli(*TABLE, *settings)
        assert "already finished" in again.err
        assert again.json["metrics"] == first.json["metrics"]
    assert cli(*TABLE, "publishing=registry").json["metrics"] == first.json["metrics"]

    (tmp_path / "other.csv").rename(tmp_path / "test.csv")
    expected = framework.load(first.json["url"]).evaluate(tmp_path / "test.csv")["metrics"]["auc"]
    assert (
        cli(*TABLE, "data.test=test.csv").json["metrics"]["test/auc"] == expected != first.json["metrics"]["test/auc"]
    )


def test_a_longer_run_does_not_keep_the_shorter_ones_figures(cli):
    cli(*TABLE, "data.test=test.csv", "run.name=a")
    assert list(cli(*TABLE, "trainer.rounds=35", "run.name=a").json["metrics"]) == ["valid/logloss"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.drop(columns="late"), "no column 'late'"),
        (lambda rows: rows.drop(columns="seats"), "lacks the model's column 'seats'"),
        (lambda rows: rows.assign(late=2), "the class '2'"),
        (lambda rows: rows[:0], "has no rows"),
    ],
)
def test_bad_test_rows_are_refused_before_training(cli, runs, flights, tmp_path, change, message):
    change(flights[1::10]).to_csv(tmp_path / "test.csv", index=False)
    err = cli(*TABLE, "data.test=test.csv", code=2).err
    assert message in err
    assert "data.test" in err
    assert not runs.files()


def test_test_rows_that_were_trained_on_get_a_warning(cli):
    assert "data.test: 2,046 of its 2,046 rows are also in data.train" in cli(*TABLE, "data.test=t.csv").err
