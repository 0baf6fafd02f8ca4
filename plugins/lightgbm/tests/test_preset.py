"""The plugin's values for `preset=good`."""

from importlib.resources import files
from pathlib import Path

import pytest
import yaml
from lightgbm.basic import _ConfigAliases

from framework.testing import TrainerContract

GOOD = ["trainer=lightgbm", "preset=good"]
VALUES = files("framework_lightgbm.conf") / "preset/trainers/good_lightgbm.yaml"
PARAMS = yaml.safe_load(VALUES.read_text())["trainer"]["params"]
RANKED = {alias: names for names in _ConfigAliases._get_all_param_aliases().values() for alias in names}
"""For each name of a parameter, all of its names, in the order in which LightGBM prefers them."""


@pytest.mark.slow
class TestPreset(TrainerContract):
    @pytest.fixture
    def settings(self, few_flights):
        # The contract marks the best step itself.
        return [*GOOD, "trainer.rounds=14", "hooks.early_stopping.patience=null", *few_flights]


@pytest.fixture
def model(cli, runs, few_flights):
    """Trains under the preset, and returns the model's bytes."""

    def model(name, *settings, rounds=4):
        cli(*GOOD, *few_flights, f"run.name={name}", f"trainer.rounds={rounds}", *settings)
        return Path(runs.path, name, "model/model.txt").read_bytes()

    return model


def test_each_parameter_has_the_name_that_ranks_last():
    assert list(PARAMS) == [RANKED[name][-1] for name in PARAMS]


def test_aliases_win_also_after_a_resume(model):
    aliases = ["trainer.params.eta=0.1", "trainer.params.bagging_fraction=0.6"]
    replaced = model("replaced", "trainer.params.shrinkage_rate=0.1", "trainer.params.subsample=0.6")
    model("aliases", *aliases, rounds=2)
    assert model("aliases", *aliases) == replaced != model("preset")


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in PARAMS if len(RANKED[name]) > 1])
def test_every_alias_wins(model, name):
    value = PARAMS[name] / 2 if PARAMS[name] < 1 else 3
    models = {model(alias, f"trainer.params.{alias}={value}") for alias in RANKED[name]}
    assert len(models) == 1
    assert model("preset") not in models


@pytest.mark.parametrize(
    ("setting", "metrics"),
    [
        ("data.label=late", ["auc", "logloss"]),
        ("data.label=origin", ["auc", "mlogloss"]),
        ("data.label=distance", ["rmse"]),
        ("data.group=day", [f"ndcg@{cut}" for cut in range(1, 6)]),
    ],
)
def test_each_problem(cli, few_flights, setting, metrics):
    done = cli(*GOOD, *few_flights, setting, "trainer.rounds=3", "task.format=json")
    assert list(done.json["metrics"]) == [f"valid/{name}" for name in metrics]
