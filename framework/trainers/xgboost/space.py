"""XGBoost's default search space. None of its parameters changes the matrices, so all trials share them."""

from collections.abc import Mapping
from typing import Any

from framework.trainers.xgboost import params as parameters

_TREES = {
    "eta": "tag(log,interval(0.02,0.3))",
    "max_depth": "range(3,11)",
    "min_child_weight": "tag(log,interval(1,30))",
    "subsample": "interval(0.6,1)",
    "colsample_bytree": "interval(0.5,1)",
    "lambda": "tag(log,interval(0.1,10))",
}
# The linear booster multiplies its penalties by the rows' total weight, so they are far smaller than a tree's.
_LINEAR = {
    "eta": "tag(log,interval(0.05,1))",
    "lambda": "tag(log,interval(0.000001,1))",
    "alpha": "tag(log,interval(0.000001,0.1))",
}
_ALIASES = {"learning_rate": "eta", "reg_lambda": "lambda", "reg_alpha": "alpha"}


def search_space(params: Mapping[str, Any]) -> dict[str, str]:
    """The sweep expressions for the parameters that `params` leaves open, by their full keys."""
    if parameters.updates_trees(params):  # no tree is grown, and what has an effect depends on the updater
        return {}
    space = _LINEAR if params.get("booster") == "gblinear" else _TREES
    given = {_ALIASES.get(name, name) for name in params}
    return {f"trainer.params.{name}": sweep for name, sweep in space.items() if name not in given}
