"""LightGBM's default search space. It is asked for while settings are checked, so it does not import LightGBM."""

from collections.abc import Mapping
from typing import Any

_SPACE = {
    "learning_rate": "tag(log,interval(0.02,0.3))",
    "num_leaves": "tag(log,int(interval(8,256)))",
    "min_data_in_leaf": "tag(log,int(interval(5,100)))",
    "feature_fraction": "interval(0.5,1)",
    "bagging_fraction": "interval(0.6,1)",
    "lambda_l2": "tag(log,interval(0.01,10))",
}
ALIASES = {
    "learning_rate": ("eta", "shrinkage_rate"),
    "num_leaves": ("max_leaf", "num_leaf", "max_leaves", "max_leaf_nodes"),
    "min_data_in_leaf": ("min_data", "min_samples_leaf", "min_child_samples", "min_data_per_leaf"),
    "feature_fraction": ("sub_feature", "colsample_bytree"),
    "bagging_fraction": ("bagging", "sub_row", "subsample"),
    "lambda_l2": ("lambda", "reg_lambda", "l2_regularization"),
    "bagging_freq": ("subsample_freq",),
    "boosting": ("boost", "boosting_type"),
    "pos_bagging_fraction": ("pos_bagging", "pos_sub_row", "pos_subsample"),
    "neg_bagging_fraction": ("neg_bagging", "neg_sub_row", "neg_subsample"),
}
"""The other names of the parameters that the space holds or depends on, in LightGBM's order of precedence."""


def search_space(params: Mapping[str, Any]) -> dict[str, str]:
    """The sweep expressions for the parameters that `params` leaves open and that have an effect, by full keys."""
    given = _by_main_name(params)
    left_out = set(given)
    if not _bags_evenly(given):
        left_out.add("bagging_fraction")
    if given.get("boosting") in ("rf", "random_forest"):  # a forest averages its trees
        left_out.add("learning_rate")
    return {f"trainer.params.{name}": sweep for name, sweep in _SPACE.items() if name not in left_out}


def _by_main_name(params: Mapping[str, Any]) -> dict[str, Any]:
    given = dict(params)
    for name, aliases in ALIASES.items():
        for alias in aliases:
            if alias in params:
                given.setdefault(name, params[alias])
    return given


def _bags_evenly(given: Mapping[str, Any]) -> bool:
    """Whether rows are sampled by `bagging_fraction`, which GOSS and the classes' own shares replace."""
    is_goss = "goss" in (given.get("boosting"), given.get("data_sample_strategy"))
    is_by_class = any(given.get(name, 1) != 1 for name in ("pos_bagging_fraction", "neg_bagging_fraction"))
    return bool(given.get("bagging_freq")) and not is_goss and not is_by_class
