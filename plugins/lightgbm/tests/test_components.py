"""Objectives, metrics and schedules under LightGBM."""

import json
from pathlib import Path

import lightgbm
import numpy as np
import pytest
from scipy.special import expit, softmax

import framework
from framework import METRICS, OBJECTIVES, Metric, Objective

FOCAL = "trainer.objective.type=focal"
SAMPLING = "trainer.params.subsample=0.7 trainer.params.bagging_freq=3 trainer.params.feature_fraction=0.6"
ORIGIN = "data.label=origin data.drop=[dest,distance]"
STEP = "trainer.schedule={type:step,every:2,factor:0.777777777}"


@OBJECTIVES.register_module("lightgbms_own")
class Own(Objective):
    problems = ("binary", "multiclass", "regression")

    def __init__(self, squared: bool = False, fails_later: bool = False):
        self.squared, self.fails_later = squared, fails_later

    def __call__(self, truth, margins):
        assert not (self.fails_later and np.ptp(margins))
        p = expit(margins) if margins.ndim == 1 else softmax(margins, axis=1)
        if self.squared:
            result = margins - truth, np.ones_like(margins)
        elif margins.ndim == 1:
            result = p - truth, p * (1 - p)
        else:
            result = p - np.eye(3)[truth.astype(int)], 1.5 * p * (1 - p)
        truth[:] = margins[:] = 0  # which must do no harm
        return result


@METRICS.register_module("closeness")
class Closeness(Metric):
    mode = "max"

    def __call__(self, scored):
        return -np.mean((scored.scores[:, 1] - scored.truth) ** 2)


@pytest.fixture
def train(cli, few_flights):
    def train(name, settings="", code=0):
        common = ["trainer=lightgbm", "hooks.report=null", "trainer.rounds=6", "task.format=json"]
        return cli(*common, *few_flights, f"run.name={name}", *settings.split(), code=code)

    return train


def curve(runs, name):
    return [list(json.loads(line).values())[-1] for line in runs.get(f"{name}/metrics.jsonl").splitlines()]


@pytest.mark.parametrize(
    "settings",
    [
        f"data.weight=distance {SAMPLING}",
        f"{ORIGIN} trainer.params.metrics=multi_logloss",
        "data.label=distance data.weight=day",
        "trainer.params.boost_from_average=false",
        "trainer.params.min_data_in_leaf=5000",
    ],
)
def test_the_usual_loss_as_a_component_gives_the_usual_model(train, runs, flights, settings):
    own = train("own", settings).json
    custom = train(
        "custom", f"{settings} trainer.objective={{type:lightgbms_own,squared:{'label=dist' in settings}}}"
    ).json
    assert curve(runs, "custom") == pytest.approx(curve(runs, "own"), rel=1e-5)
    ours, theirs = (framework.load(done["url"]).evaluate(flights[3::50])["metrics"] for done in (custom, own))
    assert ours == pytest.approx(theirs, rel=1e-3)


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ("model.threshold=f1", "auc,f1"),
        (f"{FOCAL} data.weight=distance model.threshold=0.4", "aucpr,recall,logloss"),
        (f"{FOCAL} {ORIGIN}", "auc,f1,mlogloss"),
        ("data.label=distance trainer.params.objective=poisson", "r2"),
        ("data.group=dest", "map"),
    ],
)
def test_a_round_reports_what_evaluate_does(train, flights, tmp_path, settings, names):
    flights[3::20].to_parquet(tmp_path / "valid.parquet")
    done = train("a", f"{settings} trainer.metrics=[{names}] data.valid=valid.parquet").json
    evaluated = framework.load(done["url"]).evaluate(str(tmp_path / "valid.parquet"))["metrics"]
    for name in names.split(","):
        assert done["metrics"][f"valid/{name}"] == pytest.approx(evaluated[name], rel=1e-8), name


def test_plain_lightgbm_gives_probabilities(train, runs, flights, tmp_path):
    rows = flights[::10][["month", "day", "distance", "late"]]
    rows.to_parquet(tmp_path / "t.parquet")
    assert "column-vector" not in train("a", f"{FOCAL} data.train=t.parquet").err
    plain = lightgbm.Booster(model_file=Path(runs.path, "a/model/model.txt"))
    features = rows.drop(columns="late").to_numpy()
    assert plain.predict(features) == pytest.approx(expit(plain.predict(features, raw_score=True)))


@pytest.mark.parametrize(
    "settings",
    [
        f"{FOCAL} {SAMPLING} {STEP} trainer.metrics=[f1,closeness]",
        pytest.param(f"{FOCAL} {SAMPLING} {ORIGIN} trainer.params.extra_trees=true", marks=pytest.mark.slow),
        pytest.param(
            f"{FOCAL} {STEP} trainer.base_model=base trainer.params.feature_fraction_bynode=0.6", marks=pytest.mark.slow
        ),
        f"trainer.objective={{type:lightgbms_own,squared:true}} data.label=distance {SAMPLING}",
        pytest.param(f"{STEP} {SAMPLING} trainer.classifier_metrics=[auc]", marks=pytest.mark.slow),
    ],
)
def test_a_resume_is_exact(train, runs, settings):
    if "base_model" in settings:
        train("base", FOCAL)
    train("unbroken", f"{settings} trainer.rounds=9")
    for rounds in (1, 5, 9):
        train("a", f"{settings} trainer.rounds={rounds}")
    for file in ("model/model.txt", "metrics.jsonl"):
        assert runs.get(f"a/{file}") == runs.get(f"unbroken/{file}")


@pytest.mark.parametrize("rates", ["", "eta=0.4", "shrinkage_rate=0.2 eta=0.4", "eta=0.2 learning_rate=0.4"])
def test_a_schedule_scales_the_rate_under_any_name(train, runs, rates):
    given = " ".join(f"trainer.params.{rate}" for rate in rates.split())
    train("plain", given)
    train("halted", f"{given} trainer.schedule={{type:step,every:3,factor:1e-30}}")
    plain = curve(runs, "plain")
    assert curve(runs, "halted") == [*plain[:3], *[plain[2]] * 3]


def test_a_custom_metric_drives_the_gate(train):
    common = f"{FOCAL} trainer.metrics=[closeness] monitor.metric=valid/closeness publishing=registry"
    first, second = (train(f"r{rounds}", f"{common} trainer.rounds={rounds}").json for rounds in (1, 3))
    gate = second["published"]["registry"]["gate"]
    assert gate["promoted"]
    assert gate["champion_metrics"]["closeness"] == pytest.approx(first["metrics"]["valid/closeness"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (f"{FOCAL} trainer.params.application=binary", "both choose the loss"),
        (f"{FOCAL} trainer.params.unbalance=true", "is_unbalance works only"),
        (f"{FOCAL} trainer.params.scale_pos_weight=2", "scale_pos_weight works only"),
        (f"{STEP} trainer.params.boosting=dart", "trainer.schedule does not work"),
        ("trainer.metrics=[mape] data.label=distance trainer.params.metric=mape", "the library reports too"),
    ],
)
def test_refusals(train, runs, settings, message):
    assert message in train("a", settings, code=2).err
    assert not runs.files()


def test_a_base_model_on_another_scale_is_refused(train):
    train("counts", "data.label=distance trainer.params.objective=poisson")
    continued = "data.label=distance trainer.base_model=counts trainer.objective.type=lightgbms_own"
    assert "the base model's is poisson" in train("a", continued, code=2).err


def test_a_fault_in_a_later_round_fails_the_run(train):
    assert "'lightgbms_own' raised" in train("a", "trainer.objective={type:lightgbms_own,fails_later:true}", code=1).err
