"""The gate judges by the metric that training monitored, and gets the value that training got."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from framework import HOOKS, TRAINERS, Hook
from framework.trainers.xgboost.trainer import XGBoostTrainer

REGISTRY = ["publishing=registry", "model.name=m", "task.format=json", "hooks.report=null", "hooks.sync=null"]
RANKING = "data.group=query data.weight=weight"


@pytest.fixture
def fit(cli, tmp_path):
    """Trains on 30 queries of 100 rows each, in no order, with a label of the chosen kind."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(3000, 2)), columns=["a", "b"])
    signal, query = rows.a + random.normal(size=len(rows)), random.integers(30, size=len(rows))
    labels = {
        "amount": np.exp(signal / 2),
        "share": 1 / (1 + np.exp(-signal)),
        "time": np.exp(-signal) * random.choice([-1, 1, 1], len(rows)),
        "flag": (signal > 0).astype(int),
        "grade": np.digitize(signal, [0, 1, 2]),
    }

    def fit(name, label, *settings, code=0):
        extra = {"query": query, "weight": 1 + query % 3} if "data.group=query" in settings else {}
        rows.assign(y=labels[label], **extra).to_parquet(tmp_path / "rows.parquet")
        return cli("data.train=rows.parquet", "data.label=y", f"run.name={name}", *settings, code=code)

    return fit


@pytest.mark.parametrize(
    ("label", "data", "params"),
    [
        ("grade", RANKING, "eval_metric:ndcg"),
        ("grade", RANKING, "ndcg_exp_gain:false"),
        ("grade", RANKING, "lambdarank_num_pair_per_sample:7"),
        ("flag", RANKING, "objective:'rank:map',eval_metric:map"),
        ("flag", RANKING, "eval_metric:auc"),
        ("time", "", "objective:'survival:cox'"),
        ("amount", "", "objective:'count:poisson'"),
        ("amount", "", "objective:'reg:quantileerror',quantile_alpha:[0.1,0.8]"),
        ("amount", "", "objective:'reg:pseudohubererror',huber_slope:3"),
        ("share", "", "objective:'reg:logistic',eval_metric:logloss"),
        ("flag", "", "eval_metric:'error@0.7'"),
        ("flag", "", "eval_metric:aucpr"),
        ("flag", "", "eval_metric:ndcg"),
        ("grade", "", "objective:'multi:softmax',eval_metric:aucpr"),
    ],
)
def test_the_gate_gets_the_values_of_training(fit, label, data, params):
    settings = [*REGISTRY, *data.split(), f"trainer.params={{{params},max_depth:2}}"]
    first, second = (fit(f"r{rounds}", label, *settings, f"trainer.rounds={rounds}").json for rounds in (1, 4))
    [(metric, value)] = second["metrics"].items()
    gate, name = second["published"]["registry"]["gate"], metric.removeprefix("valid/")
    assert [condition["metric"] for condition in gate["conditions"]] == [f"{name}_delta"]
    assert gate["candidate_metrics"][name] == pytest.approx(value, rel=1e-6)
    assert gate["champion_metrics"][name] == pytest.approx(first["metrics"][metric], rel=1e-6)


def test_a_condition_may_name_any_reported_metric(fit):
    settings = [*REGISTRY, "trainer.rounds=2", "trainer.params.eval_metric=[rmsle,rmse]"]
    done = fit("a", "amount", *settings, "gate.conditions=[{metric:rmsle,operator:lt,threshold:9}]").json
    [condition] = done["published"]["registry"]["gate"]["conditions"]
    assert condition["value"] == pytest.approx(done["metrics"]["valid/rmsle"])


def test_a_model_without_its_run_is_judged_by_its_objective(fit, cli, runs):
    cox = "trainer.params.objective=survival:cox"
    fit("a", "time", *REGISTRY, cox, "trainer.rounds=1")
    fit("b", "time", cox, "trainer.rounds=4")
    for name in ("model.ubj", "schema.json"):
        runs.put(f"copy/{name}", runs.get(f"b/model/{name}"))
    done = cli("task=publish", "task.model=runs/copy", "data.valid=rows.parquet", *REGISTRY).json
    assert "cox-nloglik_delta" in done["published"]["registry"]["gate"]["reason"]


def test_evaluate_says_where_its_ndcg_is_not_that_of_training(fit, cli):
    settings = [*RANKING.split(), "data.valid=rows.parquet", "trainer.params.eval_metric=ndcg", "task.format=json"]
    trained = fit("a", "grade", *settings, "trainer.rounds=2").json["metrics"]["valid/ndcg"]
    done = cli("task=evaluate", "task.models=[a]", "task.input=rows.parquet", "task.format=json")
    assert f"ndcg is {done.json['models'][0]['metrics']['ndcg']:.4g} here" in done.err
    assert f"it is {trained:.4g}." in done.err
    assert "ndcg@32 is" not in done.err


@TRAINERS.register_module("own_metric")
class OwnMetric(XGBoostTrainer):
    """Reports a metric that only its own training loop knows."""

    def prepare(self, setup):
        plan = super().prepare(setup)
        facts = {name: fact for name, fact in plan.facts.items() if name != "metric_params"}
        return replace(plan, metrics=["valid/hinge_loss"], facts=facts)

    def train(self, first_step, step_done):
        super().train(first_step, lambda metrics, ends_epoch: step_done({"valid/hinge_loss": 1}))


def test_a_metric_that_the_gate_lacks_is_refused_before_training(fit, runs):
    settings = [*REGISTRY, "trainer.type=own_metric"]
    assert fit("a", "flag", *settings, "trainer.rounds=1").json["published"]["registry"]["promoted"]
    refusal = fit("b", "flag", *settings, "trainer.rounds=3", code=2).err
    assert "valid/hinge_loss" in refusal
    assert "gate.conditions" in refusal
    assert not runs.files("b")
    fit("b", "flag", *settings, "trainer.rounds=3", "gate.conditions=[{metric:auc_delta,operator:ge,threshold:0}]")


@HOOKS.register_module("spoiler")
class Spoiler(Hook):
    """Makes every metric NaN before the other hooks see it."""

    stage = 0

    def after_step(self, run):
        run.metrics.update(dict.fromkeys(run.metrics, math.nan))


@pytest.mark.parametrize(("conditions", "promoted"), [("null", False), ("[]", True)])
def test_nan_is_called_by_its_name(fit, conditions, promoted):
    settings = ["hooks.spoiler.type=spoiler", "hooks.early_stopping.patience=2", f"gate.conditions={conditions}"]
    done = fit("a", "flag", *REGISTRY, *settings)
    assert "step 2: valid/logloss is NaN" in done.err
    assert "stopped improving" not in done.err
    version = done.json["published"]["registry"]
    assert version["promoted"] == promoted
    assert "NaN" in version["gate"]["reason"]
