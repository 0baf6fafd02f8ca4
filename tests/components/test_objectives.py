"""Custom objectives and schedules under XGBoost."""

import json
import shutil

import numpy as np
import pytest
import xgboost
from scipy.special import expit, softmax

import framework
from devtools import stored
from framework import SCHEDULES
from framework.trainers.boosting.focal import Focal

FOCAL = "trainer.objective.type=focal"
SAMPLING = "trainer.params.subsample=0.7 trainer.params.colsample_bytree=0.7"
ORIGIN = "data.label=origin data.drop=[dest,distance]"


def booster(runs, name):
    return xgboost.Booster(model_file=f"{runs.path}/{name}/model/model.ubj")


def curve(runs, name):
    return [list(row.values())[-1] for row in stored.history(runs / name)]


@pytest.mark.parametrize(("gamma", "alpha", "classes"), [(0, None, 2), (2, 0.25, 2), (0.5, None, 2), (2, None, 4)])
def test_focal_against_finite_differences(gamma, alpha, classes):
    draws = np.random.default_rng(0)
    truth = draws.integers(0, classes, 300)
    margins = draws.normal(0, 2, 300 if classes == 2 else (300, classes))

    def loss(margins):
        p = expit(margins * (2 * truth - 1)) if classes == 2 else softmax(margins, axis=1)[np.arange(300), truth]
        return -((1 - p) ** gamma) * np.log(p) * (1 if alpha is None else np.where(truth, alpha, 1 - alpha))

    first, second = Focal(gamma, alpha)(truth.astype(float), margins)
    nudges = [1e-4] if classes == 2 else 1e-4 * np.eye(classes)
    slopes = np.array([(loss(margins + h) - loss(margins - h)) / 2e-4 for h in nudges]).T.squeeze()
    bends = np.array([(loss(margins + h) - 2 * loss(margins) + loss(margins - h)) / 1e-8 for h in nudges]).T.squeeze()
    assert first == pytest.approx(slopes, abs=1e-6)
    assert (second > 0).all() and (second >= bends - 1e-5).all()
    is_right = loss(margins) < np.quantile(loss(margins), 0.2)
    assert second[is_right] == pytest.approx(bends[is_right], abs=1e-5)


@pytest.mark.parametrize("gamma", [0, 0.1, 2, 50])
def test_focal_at_extreme_margins(gamma):
    first, second = Focal(gamma)(np.ones(4), np.array([-1e4, -40, 40, 1e4]))
    assert first == pytest.approx([-1, -1, 0, 0], abs=1e-9)
    assert ((second > 0) & (second < 1e-9)).all()


@pytest.mark.parametrize(
    "settings",
    ["data.weight=distance", f"{ORIGIN} data.weight=day", "data.label=distance", "trainer.params.base_score=0.6"],
)
def test_the_usual_loss_as_a_component_gives_the_usual_model(train, runs, settings):
    common = [*settings.split(), "trainer.params.max_depth=2"]
    train("own", *common)
    squared = "label=distance" in settings
    train("custom", *common, f"trainer.objective={{type: usual, squared: {squared}, scribbles: true}}")
    assert curve(runs, "custom") == pytest.approx(curve(runs, "own"), rel=1e-4)


def test_a_model_starts_from_the_objectives_best_constant(train, flights, few_flights, tmp_path):
    rows = flights[::10]
    still = ["trainer.params.eta=1e-9", "data.valid_fraction=0", "trainer.rounds=1"]

    def constant(name, *settings):
        return framework.load(train(name, *still, *settings).json["url"]).predict(rows[:1])

    upper = constant("a", "trainer.objective.type=pinball", "data.label=distance")["prediction"][0]
    assert float(upper) == pytest.approx(np.quantile(rows["distance"], 0.9), rel=0.01)
    p, share = np.linspace(0.01, 0.99, 981), rows["late"].mean()
    losses = -share * (1 - p) ** 2 * np.log(p) - (1 - share) * p**2 * np.log(1 - p)
    assert float(constant("b", FOCAL)["probability_1"][0]) == pytest.approx(p[losses.argmin()], abs=1e-3)


@pytest.mark.parametrize("label", ["late", "origin"])
def test_plain_xgboost_gives_the_same_probabilities(train, runs, flights, tmp_path, label):
    rows = flights[::10][["month", "day", "distance", label]]
    rows.to_parquet(tmp_path / "t.parquet")
    done = train("a", FOCAL, "data.train=t.parquet", "data.valid=t.parquet", f"data.label={label}").json
    plain = booster(runs, "a").predict(xgboost.DMatrix(rows.drop(columns=label)))
    plain = np.column_stack([1 - plain, plain]) if label == "late" else plain
    model = framework.load(done["url"])
    predicted = model.predict(rows)
    assert np.column_stack([predicted[f"probability_{name}"] for name in model.classes]) == pytest.approx(plain)
    assert plain.min() > 0 and plain.sum(axis=1) == pytest.approx(1, abs=1e-6)
    [(name, reported)] = done["metrics"].items()
    assert model.evaluate(rows)["metrics"][name.removeprefix("valid/")] == pytest.approx(reported, rel=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        f"{FOCAL} {SAMPLING} {ORIGIN}",
        f"{FOCAL} trainer.base_model=base trainer.schedule={{type:step,every:2}} trainer.params.colsample_bynode=0.6",
        f"trainer.objective.type=pinball data.label=distance {SAMPLING}",
        f"{FOCAL} {SAMPLING} trainer.params.tree_method=approx trainer.params.max_bin=16",
        f"trainer.schedule={{type:step,every:2}} {SAMPLING} trainer.params.tree_method=approx data.label=distance",
        "trainer.schedule={type:step,every:2} trainer.params={booster:dart,rate_drop:0.3} trainer.metrics=f1",
    ],
)
def test_a_resume_is_exact_with_other_methods(train, runs, settings):
    check_resumes(train, runs, settings)


def test_a_resume_is_exact(train, runs):
    check_resumes(
        train, runs, f"{FOCAL} {SAMPLING} trainer.schedule={{type:cosine,rounds:9}} trainer.metrics=[f1,skill]"
    )


def check_resumes(train, runs, settings):
    """A run that is extended, with its stored margins and without, must equal an unbroken one."""
    if "base_model" in settings:
        train("base", FOCAL)
    train("unbroken", *settings.split(), "trainer.rounds=9")
    train("a", *settings.split(), "trainer.rounds=5")
    shutil.copytree((runs / "a").path, (runs / "bare").path, ignore=shutil.ignore_patterns("cache"))
    for name in ("a", "bare"):
        train(name, *settings.split(), "trainer.rounds=9")
        assert stored.outcome(runs / name) == stored.outcome(runs / "unbroken")


def test_a_rewound_model_is_that_of_its_step(train, runs):
    settings = [FOCAL, *SAMPLING.split(), "trainer.schedule={type: cosine, rounds: 40}", "trainer.params.eta=0.8"]
    train("stopped", *settings, "trainer.rounds=40", "hooks.early_stopping.patience=3")
    best = booster(runs, "stopped").num_boosted_rounds()
    assert best < len(curve(runs, "stopped"))
    train("short", *settings, f"trainer.rounds={best}")
    assert runs.get("stopped/model/model.ubj") == runs.get("short/model/model.ubj")


def test_the_built_in_schedules():
    step = SCHEDULES.build({"type": "step", "every": 2, "factor": 0.1})
    assert [step(n) for n in range(5)] == pytest.approx([1, 1, 0.1, 0.1, 0.01])
    cosine = SCHEDULES.build({"type": "cosine", "rounds": 6, "floor": 0.2})
    assert [cosine(n) for n in (0, 2, 3, 6, 9)] == pytest.approx([1, 0.8, 0.6, 0.2, 0.2])


@pytest.mark.parametrize("rates", ["", "eta=0.4", "learning_rate=0.4", "eta=0.1 learning_rate=0.4"])
def test_a_schedule_scales_the_rate_under_either_name(train, runs, rates):
    given = [f"trainer.params.{rate}" for rate in rates.split()]
    common = ["trainer.rounds=2", "trainer.schedule.type=listed"]
    train("plain", *given, "trainer.rounds=2")
    train("constant", *given, *common, "trainer.schedule.factors=[1,1]")
    assert runs.get("constant/model/model.ubj") == runs.get("plain/model/model.ubj")
    train("halted", *given, *common, "trainer.schedule.factors=[1,0]")
    assert curve(runs, "halted") == [curve(runs, "plain")[0]] * 2


def test_a_schedules_length_is_in_the_identity_and_can_be_kept(train, runs):
    train("a", "trainer.schedule.type=cosine")
    refused = train("a", "trainer.schedule.type=cosine", "trainer.rounds=8", code=2)
    assert "trainer.schedule.rounds: was 6, now 8" in refused.err
    train("a", "trainer.schedule.type=cosine", "trainer.rounds=8", "trainer.schedule.rounds=6")
    assert len(curve(runs, "a")) == 8


def test_an_objectives_settings_are_in_the_identity_and_unused_keys_are_not(train, runs):
    train("a", FOCAL)
    assert "trainer.objective.gamma: was 2.0, now 1" in train("a", FOCAL, "trainer.objective.gamma=1", code=2).err
    train("plain")
    keys = json.loads(runs.get("plain/identity.json"))["identity"]
    assert [key for key in keys if key.startswith("trainer.")] == ["trainer.params.objective"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("trainer.objective=focal", "Write trainer.objective.type=focal"),
        ("trainer.schedule=cosine", "Write trainer.schedule.type=cosine"),
        (f"{FOCAL} trainer.objective.gamma=-1", "trainer.objective.gamma is -1"),
        (f"{FOCAL} trainer.params.objective=binary:logistic", "both choose the loss"),
        (f"{FOCAL} trainer.params.scale_pos_weight=3", "scale_pos_weight has no effect"),
        (f"{FOCAL} trainer.params.booster=dart", "not dart"),
        (f"{FOCAL} data.label=distance", "this problem is regression"),
        (f"{FOCAL} data.label=origin trainer.objective.alpha=0.3", "suits binary as it is set"),
        (f"{FOCAL} data.group=dest", "cannot rank"),
        ("trainer.objective.type=pinball data.label=distance trainer.params.tree_method=approx", "tree_method=hist"),
        ("trainer.objective={type:faulty,fault:short}", "'faulty' returned first derivatives of shape"),
        ("trainer.objective={type:faulty,fault:column}", "'faulty' returned second derivatives of shape"),
        ("trainer.objective={type:faulty,fault:single}", "a pair of derivatives"),
        ("trainer.objective={type:faulty,fault:nan}", "NaN or infinite"),
        ("trainer.objective={type:faulty,fault:huge}", "too large"),
        ("trainer.objective={type:faulty,fault:concave}", "negative second derivatives"),
        ("trainer.objective={type:faulty,fault:flat}", "no tree can grow"),
        ("trainer.objective={type:faulty,fault:raises}", "'faulty' raised ZeroDivisionError"),
        ("trainer.schedule={type:listed,factors:[-1]}", "'listed' returned -1.0"),
    ],
)
def test_refusals(train, runs, settings, message):
    assert message in train("a", *settings.split(), code=2).err
    assert not runs.files()


def test_a_base_model_on_another_scale_is_refused(train):
    train("counts", "data.label=distance", "trainer.params.objective=count:poisson")
    refused = train("a", "data.label=distance", "trainer.base_model=counts", "trainer.objective.type=pinball", code=2)
    assert "the base model's is count:poisson" in refused.err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("trainer.objective={type: faulty, fault: later}", "trainer.objective: 'faulty' returned first derivatives"),
        ("trainer.schedule={type: listed, factors: [1, 1]}", "trainer.schedule: 'listed' raised IndexError"),
    ],
)
def test_a_fault_in_a_later_round_fails_the_run(train, runs, settings, message):
    assert message in train("a", settings, code=1).err
    assert not runs.files("a/model")
