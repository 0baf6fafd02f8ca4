"""What LightGBM searches when the user gives no space."""

import subprocess
import sys

import pytest
from framework_lightgbm.space import ALIASES
from framework_lightgbm.trainer import LightGBMTrainer
from hydra.core.override_parser.overrides_parser import OverridesParser
from lightgbm.basic import _ConfigAliases

NAMES = _ConfigAliases._get_all_param_aliases()
USUAL = {"learning_rate", "num_leaves", "min_data_in_leaf", "feature_fraction", "lambda_l2"}
WITH_BAGGING = USUAL | {"bagging_fraction"}


def searched(params):
    return {key.removeprefix("trainer.params.") for key in LightGBMTrainer(params=params).search_space()}


def test_each_entry_is_a_sweep_over_a_known_parameter():
    for key, sweep in LightGBMTrainer(params={"bagging_freq": 1}).search_space().items():
        assert key in {f"trainer.params.{name}" for name in NAMES}
        assert OverridesParser.create().parse_override(f"{key}={sweep}").is_sweep_override()


def test_the_aliases_are_lightgbms_own():
    assert {name: [name, *aliases] for name, aliases in ALIASES.items()} == {name: NAMES[name] for name in ALIASES}


@pytest.mark.parametrize("fixed", sorted(WITH_BAGGING))
def test_a_given_parameter_stays_fixed_under_any_name(fixed):
    for name in NAMES[fixed]:
        assert searched({"bagging_freq": 1, name: 1}) == WITH_BAGGING - {fixed}


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, USUAL),
        ({"subsample_freq": 1}, WITH_BAGGING),
        ({"bagging_freq": 0, "subsample_freq": 1}, USUAL),
        ({"bagging_freq": 1, "data_sample_strategy": "goss"}, USUAL),
        ({"bagging_freq": 1, "neg_subsample": 0.5}, USUAL),
        ({"bagging_freq": 1, "boosting_type": "rf"}, WITH_BAGGING - {"learning_rate"}),
    ],
)
def test_only_what_has_an_effect_is_searched(params, expected):
    assert searched(params) == expected


def test_the_space_does_not_import_lightgbm():
    script = (
        "import sys; from framework_lightgbm.trainer import LightGBMTrainer;"
        "assert LightGBMTrainer().search_space() and 'lightgbm' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
