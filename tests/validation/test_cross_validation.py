"""`task=cv`."""

import numpy as np
import pytest
from sklearn.metrics import log_loss

import framework
from devtools import stored
from devtools.saboteur import sabotage

TABLE = ["data.train=t.csv", "data.label=left", "data.id=visit", "data.split_by=customer", "trainer.rounds=6"]
CV = ["task=cv", "task.folds=3", *TABLE, "task.format=json"]


@pytest.fixture(autouse=True)
def table(visits, tmp_path):
    visits.to_csv(tmp_path / "t.csv", index=False)


def test_each_fold_is_scored_on_its_own_rows(cli, runs, visits, held_out):
    result = cli(*CV, "run.name=a").json
    assert result.keys() == {"folds", "mean", "std"}
    assert [fold["run"] for fold in result["folds"]] == ["a-fold-1", "a-fold-2", "a-fold-3"]
    losses = []
    for number, fold in enumerate(result["folds"], 1):
        rows = visits[visits.visit.isin(held_out(visits, split_by="customer", folds=3, fold=number)[0])]
        assert rows.left.mean() == pytest.approx(visits.left.mean(), abs=0.01)
        losses.append(log_loss(rows.left, framework.load((runs / fold["run"]).url).predict(rows)["probability_1"]))
    assert [fold["metrics"]["valid/logloss"] for fold in result["folds"]] == pytest.approx(losses, rel=1e-5)
    assert result["mean"]["valid/logloss"] == pytest.approx(np.mean(losses), rel=1e-5)
    assert result["std"]["valid/logloss"] == pytest.approx(np.std(losses), rel=1e-3)


def test_a_fold_is_an_ordinary_run(cli):
    second = cli(*CV).json["folds"][1]
    done = cli(*TABLE, "data.folds=3", "data.fold=2", "task.format=json")
    assert done.json["name"] == second["run"]
    assert "already finished" in done.err


def test_a_killed_cross_validation_resumes_to_the_same_models(command, cli, runs):
    unbroken = cli(*CV, "run.name=unbroken").json
    cli(*TABLE, "data.folds=3", "data.fold=1", "run.name=a-fold-1")
    command(*CV, "run.name=a", "hooks.checkpoint.every_n_steps=2", *sabotage("SIGKILL", 5), code=-9)
    done = cli(*CV, "run.name=a")
    assert "a-fold-1 is already finished" in done.err
    assert "a-fold-2 from step" in done.err
    assert (done.json["mean"], done.json["std"]) == (unbroken["mean"], unbroken["std"])
    for fold in (1, 2, 3):
        assert stored.outcome(runs / f"a-fold-{fold}") == stored.outcome(runs / f"unbroken-fold-{fold}")


def test_no_fold_is_published(cli, runs):
    assert "task=cv does not use these settings: publishing" in cli(*CV, "publishing=registry").err
    assert "models" not in runs.folders()


def test_a_sweep_cross_validates_each_setting(cli):
    results = cli("-m", *CV, "task.folds=2", "run.name=a", "trainer.params.max_depth=1,2").json
    assert len({fold["run"] for result in results for fold in result["folds"]}) == 4
    assert results[0]["mean"] != results[1]["mean"]


def test_a_metric_that_one_fold_lacks_has_no_mean(cli, visits, tmp_path):
    visits.assign(left=visits.customer.isin([1, 2])).to_csv(tmp_path / "t.csv", index=False)
    done = cli(*CV, "trainer.params.eval_metric=[auc,logloss]")
    assert [fold["metrics"]["valid/auc"] for fold in done.json["folds"]].count(None) == 1
    assert done.json["mean"]["valid/auc"] is None
    assert done.json["mean"]["valid/logloss"] > 0


def test_a_later_fold_that_cannot_choose_a_threshold_is_refused_first(cli, runs, visits, tmp_path):
    visits.assign(left=visits.customer.isin([1, 2])).to_csv(tmp_path / "t.csv", index=False)
    assert "fewer folds" in cli(*CV, "model.threshold=f1", code=2).err
    assert not runs.files()


def test_people_get_a_table_and_hear_when_the_score_is_too_good(cli):
    done = cli(*CV[:-1], "run.name=a", "hooks.early_stopping.patience=2")
    assert [line.split()[0] for line in done.out.splitlines()[3:]] == [*(f"a-fold-{n}" for n in "123"), "mean", "std"]
    assert "a little too good" in done.err
