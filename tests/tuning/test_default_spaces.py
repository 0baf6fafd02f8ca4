"""What XGBoost searches when the user gives no space."""

import subprocess
import sys

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from framework.contracts import Trainer
from framework.trainers.xgboost.params import KNOWN
from framework.trainers.xgboost.trainer import XGBoostTrainer
from framework.trainers.xgboost_dask.trainer import DaskTrainer

TREES = {"eta", "max_depth", "min_child_weight", "subsample", "colsample_bytree", "lambda"}


def searched(params):
    return {key.removeprefix("trainer.params.") for key in XGBoostTrainer(params=params).search_space()}


def test_a_trainer_has_no_space_unless_it_gives_one():
    assert Trainer.search_space(XGBoostTrainer()) == {}


@pytest.mark.parametrize("booster", ["gbtree", "dart", "gblinear"])
def test_each_entry_is_a_sweep_over_a_known_parameter(booster):
    space = XGBoostTrainer(params={"booster": booster}).search_space()
    assert space
    for key, sweep in space.items():
        assert key in {f"trainer.params.{name}" for name in KNOWN}
        assert OverridesParser.create().parse_override(f"{key}={sweep}").is_sweep_override()


@pytest.mark.parametrize(
    ("given", "fixed"), [*((name, name) for name in sorted(TREES)), ("learning_rate", "eta"), ("reg_lambda", "lambda")]
)
def test_a_given_parameter_stays_fixed_under_any_name(given, fixed):
    assert searched({given: 1}) == TREES - {fixed}


def test_a_parameter_set_to_null_is_searched():
    assert searched({"eta": None}) == TREES


def test_a_linear_model_has_no_tree_parameters():
    assert searched({"booster": "gblinear"}) == {"eta", "lambda", "alpha"}
    assert searched({"booster": "gblinear", "reg_alpha": 0}) == {"eta", "lambda"}


def test_updating_trees_has_no_default_space():
    assert searched({"process_type": "update", "updater": "refresh"}) == set()


def test_the_dask_trainer_has_the_same_space():
    assert DaskTrainer.search_space is XGBoostTrainer.search_space


def test_the_space_does_not_import_xgboost():
    script = (
        "import sys; from framework.trainers.xgboost.trainer import XGBoostTrainer;"
        "assert XGBoostTrainer().search_space() and 'xgboost' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
