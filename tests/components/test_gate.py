"""The gate with a custom metric, and with thresholds."""

import pytest

from framework import METRICS
from framework.models.versions.registered_model import RegisteredModel

REGISTRY = ["publishing=registry", "model.name=m", "task.format=json"]
WATCHED = ["trainer.metrics=[{type: skill, name: loss, scale: 3}]", "monitor.metric=valid/loss"]
SHALLOW = "trainer.params.max_depth=2"


def gate(done):
    return done.json["published"]["registry"]["gate"]


def test_the_monitored_metric_decides_in_its_own_direction(train):
    first = train("first", *REGISTRY, *WATCHED, SHALLOW, "trainer.rounds=2")
    better = train("better", *REGISTRY, *WATCHED, SHALLOW, "trainer.rounds=4")
    assert gate(better)["promoted"]
    assert gate(better)["candidate_metrics"]["loss"] == pytest.approx(better.json["metrics"]["valid/loss"])
    assert gate(better)["champion_metrics"]["loss"] == pytest.approx(first.json["metrics"]["valid/loss"])
    assert not gate(train("worse", *REGISTRY, *WATCHED, SHALLOW, "trainer.rounds=1"))["promoted"]


@pytest.mark.parametrize(("threshold", "holds"), [(-1, True), (0, False)])
def test_a_condition(train, threshold, holds):
    condition = f"gate.conditions=[{{metric: skill, operator: ge, threshold: {threshold}}}]"
    assert gate(train("a", *REGISTRY, "trainer.metrics=[skill]", condition))["promoted"] is holds


def test_a_stored_run_is_judged_by_its_metric_and_needs_the_plugin(train, cli, runs, monkeypatch):
    train("champion", *REGISTRY, SHALLOW, "trainer.rounds=1")
    trained = train("a", *WATCHED, SHALLOW, "trainer.rounds=4", "trainer.objective.type=usual")
    publish = ["task=publish", "task.model=a", *REGISTRY]
    before = [entry.name for entry in runs.files("models")]
    with monkeypatch.context() as without:
        without.delitem(METRICS.module_dict, "skill")
        assert "The gate needs the metric 'loss'" in cli(*publish, code=2).err
    assert [entry.name for entry in runs.files("models")] == before
    decision = gate(cli(*publish))
    assert decision["promoted"]
    assert decision["candidate_metrics"]["loss"] == pytest.approx(trained.json["metrics"]["valid/loss"])


@pytest.mark.parametrize("thresholds", [("0.1", "null"), ("null", "0.1")])
def test_each_models_error_is_at_its_own_threshold(train, thresholds):
    common = [*REGISTRY, "trainer.params.eval_metric=error", "trainer.metrics=[accuracy]"]
    first, second = (train(f"at-{each}", *common, f"model.threshold={each}") for each in thresholds)
    for side, done in (("champion", first), ("candidate", second)):
        assert gate(second)[f"{side}_metrics"]["error"] == pytest.approx(1 - done.json["metrics"]["valid/accuracy"])
    assert gate(second)["promoted"] is (thresholds[1] == "null")


def test_the_incremental_loop_judges_by_a_custom_metric(cli, runs, flights, tmp_path):
    (tmp_path / "inbox").mkdir()
    loop = ["task=incremental", "model.name=m", "task.inbox=inbox", "task.settle_seconds=0", "data.label=late"]
    chosen = ["trainer.objective.type=focal", "trainer.schedule.type=cosine", "trainer.rounds=4", *WATCHED]
    for month in (1, 2):
        flights[flights.month == month].to_parquet(tmp_path / f"inbox/{month}.parquet")
        cli(*loop, *chosen, "custom_imports=tests.components.own_components", "hooks.report=null")
    decision = RegisteredModel(runs, "m").version(2)["gate"]
    [condition] = decision["conditions"]
    assert (condition["metric"], condition["operator"]) == ("loss_delta", "ge")
    assert condition["value"] == decision["candidate_metrics"]["loss"] - decision["champion_metrics"]["loss"] != 0
