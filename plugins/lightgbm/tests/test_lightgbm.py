import lightgbm
import pytest

import framework
from framework.testing import TrainerContract

SAMPLING = "subsample=0.7 bagging_freq=3 feature_fraction=0.6 feature_fraction_bynode=0.8"
MODELS = {
    "plain": "",
    "sampling": SAMPLING,
    "small bags": "bagging_fraction=0.3 bagging_freq=1",
    "extra trees": "extra_trees=true",
    "multiclass": f"{SAMPLING} data.label=origin",
    "regression": f"{SAMPLING} data.label=distance",
    "ranking": f"{SAMPLING} data.group=day",
}
QUICK = ("sampling", "multiclass", "ranking")


class TestLightGBM(TrainerContract):
    @pytest.fixture(params=[pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in MODELS])
    def settings(self, request, few_flights):
        chosen = [each if "data." in each else f"trainer.params.{each}" for each in MODELS[request.param].split()]
        return ["trainer=lightgbm", "trainer.rounds=14", *few_flights, *chosen]


def test_plain_lightgbm_loads_the_model_and_the_metrics_agree(cli, runs, few_flights):
    valid = few_flights[0].replace("data.train", "data.valid")
    done = cli("trainer=lightgbm", *few_flights, valid, "trainer.rounds=9", "run.name=a", "task.format=json")
    assert lightgbm.Booster(model_file=f"{runs.path}/a/model/model.txt").current_iteration() == 9
    scored = framework.load(done.json["url"]).evaluate(valid.partition("=")[2])
    assert scored["metrics"]["logloss"] == pytest.approx(done.json["metrics"]["valid/logloss"], abs=1e-6)
    assert "not exact" not in done.err


def test_an_inexact_method_says_so_at_the_start(cli, few_flights):
    err = cli("trainer=lightgbm", *few_flights, "trainer.rounds=2", "trainer.params.boosting=dart").err
    assert err.index("With dart a resume is not exact") < err.index("step 1/2")


@pytest.mark.parametrize("mistake", ["num_leafs=3", "num_leaves=1", "n_estimators=3"])
def test_a_bad_parameter(cli, runs, few_flights, mistake):
    assert mistake.partition("=")[0] in cli("trainer=lightgbm", *few_flights, f"trainer.params.{mistake}", code=2).err
    assert not runs.files()


@pytest.mark.parametrize(
    "settings",
    [
        "data.group=dest",
        "data.group=dest trainer.params.metric=map trainer.params.eval_at=[7]",
        "data.label=distance trainer.params.objective=poisson",
        "data.label=distance trainer.params.objective=quantile trainer.params.alpha=0.8",
        "data.label=distance trainer.params.metrics=l2",
        "data.label=temp trainer.params.metric=mape",
        "data.label=origin trainer.params.metric=auc_mu",
        "data.label=origin trainer.params.objective=multiclassova",
        "data.weight=distance",
    ],
)
def test_the_gate_gets_the_values_of_training(cli, few_flights, settings):
    common = ["trainer=lightgbm", *few_flights, *settings.split(), "publishing=registry", "task.format=json"]
    first, second = (cli(*common, f"trainer.rounds={rounds}").json for rounds in (1, 3))
    gate, metric = second["published"]["registry"]["gate"], list(second["metrics"])[-1]
    name = metric.removeprefix("valid/")
    assert gate["conditions"][0]["metric"] == f"{name}_delta"
    assert gate["candidate_metrics"][name] == pytest.approx(second["metrics"][metric], rel=1e-5)
    assert gate["champion_metrics"][name] == pytest.approx(first["metrics"][metric], rel=1e-5)
