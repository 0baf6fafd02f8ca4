"""Stored margins make a resume quicker, and never change its result."""

import shutil

import pytest

from devtools import stored
from devtools.saboteur import sabotage

MARGINS = "cache/margins.npz"
SLOWER = "so resuming takes longer"
SAMPLING = "subsample=0.7 colsample_bytree=0.8"
NUMBERS = "data.drop=[carrier,origin,dest,manufacturer]"
DISTANCE = "data.label=distance"
MODELS = {
    "binary": ("eval_metric=[auc,error@0.43218765,logloss]", "trainer.training_metrics=true"),
    "sampled": (SAMPLING, ""),
    "raw": ("objective=binary:logitraw", ""),
    "hinge": ("objective=binary:hinge", ""),
    "multiclass": (SAMPLING, "data.label=origin"),
    "softmax": ("objective=multi:softmax", "data.label=origin"),
    "vector leaves": ("multi_strategy=multi_output_tree", "data.label=origin data.drop=[carrier,dest,manufacturer]"),
    "squared error": ("base_score=900", DISTANCE),
    "squared log error": ("objective=reg:squaredlogerror", ""),
    "logistic": ("objective=reg:logistic", ""),
    "absolute error": (f"objective=reg:absoluteerror {SAMPLING}", DISTANCE),
    "huber": ("objective=reg:pseudohubererror huber_slope=300", DISTANCE),
    "quantiles": ("objective=reg:quantileerror quantile_alpha=[0.1,0.9]", DISTANCE),
    "poisson": ("objective=count:poisson", DISTANCE),
    "gamma": ("objective=reg:gamma", DISTANCE),
    "tweedie": ("objective=reg:tweedie tweedie_variance_power=1.2345678", DISTANCE),
    "cox": ("objective=survival:cox", DISTANCE),
    "ndcg": (f"eval_metric=ndcg@5- {SAMPLING}", "data.group=dest"),
    "map": ("objective=rank:map lambdarank_pair_method=mean", "data.group=dest"),
    "pairwise": ("objective=rank:pairwise", "data.group=dest"),
    "approx": (f"tree_method=approx {SAMPLING}", ""),
    "approx with bins from its first round": (f"tree_method=approx max_bin=16 {SAMPLING}", DISTANCE),
    "exact": (f"tree_method=exact {SAMPLING}", NUMBERS),
    "forest": (f"num_parallel_tree=3 {SAMPLING}", ""),
    "constraints": ("monotone_constraints={temp:1} interaction_constraints=[[month,temp],[dest,day]]", ""),
    "no validation": ("", "data.valid_fraction=0 data.weight=distance"),
}


def overrides(params, others):
    return ["hooks.report=null", *(f"trainer.params.{param}" for param in params.split()), *others.split()]


@pytest.mark.parametrize("name", MODELS)
def test_a_run_goes_on_from_its_margins_as_an_unbroken_one(cli, runs, few_flights, skew_margins, name):
    settings = [*few_flights, *overrides(*MODELS[name]), "trainer.rounds=9"]
    cli(*settings, "run.name=unbroken")
    cli(*settings, "run.name=a", "trainer.rounds=5")
    shutil.copytree((runs / "a").path, (runs / "skewed").path)
    cli(*settings, "run.name=a")
    assert stored.outcome(runs / "a") == stored.outcome(runs / "unbroken")
    skew_margins()
    cli(*settings, "run.name=skewed")
    assert stored.outcome(runs / "skewed")["model"] != stored.outcome(runs / "unbroken")["model"]


@pytest.mark.parametrize("params", ["", "objective=reg:absoluteerror base_score=700", "tree_method=approx max_bin=16"])
def test_a_base_model_is_continued_as_without_margins(cli, runs, few_flights, monkeypatch, params):
    cli(*few_flights, DISTANCE, "run.name=base", "trainer.rounds=4")
    settings = [*few_flights, *overrides(f"{SAMPLING} {params}", DISTANCE), "trainer.base_model=runs/base"]
    cli(*settings, "run.name=a", "trainer.rounds=3")
    cli(*settings, "run.name=a", "trainer.rounds=6")
    monkeypatch.setattr("framework.trainers.xgboost.margins.suit", lambda *_: False)
    cli(*settings, "run.name=plain", "trainer.rounds=6")
    assert stored.outcome(runs / "a") == stored.outcome(runs / "plain")


@pytest.fixture(scope="module")
def settings(few_flights):
    return [*few_flights, *overrides(f"{SAMPLING} max_depth=3", "trainer.rounds=90 hooks.checkpoint.every_n_steps=10")]


@pytest.fixture(scope="module")
def prepared(cli_in, settings, tmp_path_factory):
    """Runs with the margins of step 90, of step 70 beside a checkpoint of step 80, and of another model's step 70."""
    folder = tmp_path_factory.mktemp("margins")
    cli_in(folder, *settings, "run.name=unbroken")
    cli_in(folder, *settings, "run.name=a", *sabotage("raise", 85), code=1)
    cli_in(folder, *settings, "run.name=other", "trainer.params.eta=0.1", "trainer.rounds=70")
    return folder / "runs"


@pytest.fixture
def run(prepared, runs):
    shutil.copytree(prepared, runs.path)
    return runs / "a"


def test_margins_that_are_older_than_the_checkpoint_are_used(cli, run, runs, settings, skew_margins):
    shutil.copytree(run.path, (runs / "skewed").path)
    assert "from step 80 " in cli(*settings, "run.name=a").err
    assert stored.outcome(run) == stored.outcome(runs / "unbroken")
    skew_margins()
    cli(*settings, "run.name=skewed")
    assert stored.outcome(runs / "skewed")["model"] != stored.outcome(run)["model"]


@pytest.mark.parametrize("damage", ["missing", "empty", "flipped", "a later step's", "another run's"])
def test_bad_margins_only_cost_time(cli, run, runs, settings, damage):
    intact = stored.read(run, MARGINS)
    content = {
        "empty": b"",
        "flipped": intact[:900] + bytes([intact[900] ^ 64]) + intact[901:],
        "a later step's": stored.read(runs / "unbroken", MARGINS),
        "another run's": stored.read(runs / "other", MARGINS),
    }
    run.put(MARGINS, content[damage]) if damage in content else run.delete([MARGINS])
    err = cli(*settings, "run.name=a").err
    assert SLOWER in err
    assert "from step 80 " in err
    assert stored.outcome(run) == stored.outcome(runs / "unbroken")


@pytest.mark.parametrize(
    "changed", [("xgboost.__version__", "3.99.0"), ("framework.trainers.xgboost.margins.FORMAT", 0)]
)
def test_margins_of_another_version_are_not_used(cli, run, runs, settings, skew_margins, monkeypatch, changed):
    skew_margins()
    monkeypatch.setattr(*changed)
    cli(*settings, "run.name=a")
    assert stored.outcome(run) == stored.outcome(runs / "unbroken")


@pytest.mark.parametrize("loading", ["clears the cache", "stops before the trees"])
def test_an_xgboost_that_loads_in_another_order_gives_the_same_model(cli, run, runs, settings, monkeypatch, loading):
    def load(booster, model):
        if loading == "clears the cache":
            booster.load_model(bytearray(model))

    monkeypatch.setattr("framework.trainers.xgboost.margins._load_and_keep_cache", load)
    cli(*settings, "run.name=a")
    assert stored.outcome(run) == stored.outcome(runs / "unbroken")


def test_they_are_stored_at_a_signal_at_the_end_and_seldom_between(command, link, s3, settings):
    def uploads():
        puts = [request.path for request in link.requests if request.method == "PUT"]
        puts = [path for path in puts if path.endswith((".ckpt", MARGINS))]
        link.requests.clear()
        return [int(puts[number - 1][-11:-5]) for number, path in enumerate(puts) if path.endswith(MARGINS)]

    command.defaults = [*settings, "storage=s3", "run.name=a", "hooks.checkpoint.every_n_steps=1", "trainer.rounds=120"]
    command(*sabotage("SIGTERM", 5), code=143)
    assert uploads() == [5]
    assert SLOWER not in command().err
    assert uploads() == [69, 120]


@pytest.mark.parametrize(
    "model",
    [
        ("booster=dart rate_drop=0.3", ""),
        ("booster=gblinear", NUMBERS),
        ("lambdarank_unbiased=true", "data.group=dest"),
    ],
)
def test_a_model_that_rewrites_its_past_stores_none(cli, runs, few_flights, model):
    cli(*few_flights, *overrides(*model), "run.name=a", "trainer.rounds=3")
    assert runs.get(f"a/{MARGINS}") is None


def test_margins_past_the_limit_are_not_stored(cli, runs, few_flights, monkeypatch):
    monkeypatch.setattr("framework.trainers.xgboost.margins._MOST_BYTES", 2 * 4 * 2046)
    cli(*few_flights, "run.name=one", "trainer.rounds=2")
    cli(*few_flights, "run.name=three", "trainer.rounds=2", "data.label=origin")
    assert [runs.get(f"{name}/{MARGINS}") is not None for name in ("one", "three")] == [True, False]


def test_columns_that_are_named_like_parts_of_a_model(cli, runs, flights, tmp_path):
    names = ["attributes", "cats", "gradient_booster", "iteration_indptr", "tree_info", "learner_model_param", "late"]
    table = flights[::10][["month", "carrier", "day", "temp", "distance", "seats", "late"]].set_axis(names, axis=1)
    table.to_csv(tmp_path / "a.csv", index=False)
    settings = ["data.train=a.csv", "data.label=late", "trainer.rounds=6", "hooks.checkpoint.every_n_steps=1"]
    cli(*settings, "run.name=unbroken")
    cli(*settings, "run.name=a", "trainer.rounds=3")
    cli(*settings, "run.name=a")
    assert stored.outcome(runs / "a") == stored.outcome(runs / "unbroken")
