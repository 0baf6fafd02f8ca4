"""A LightGBM model as plain trees, read from its dump."""

from collections.abc import Mapping
from typing import Any

import lightgbm
import numpy as np

from framework.tables import CannotExportError, Forest, Leaf, Link, Split

_LINKS: Mapping[str, Link] = {
    **dict.fromkeys(("regression", "regression_l1", "huber", "fair", "quantile", "mape"), "identity"),
    **dict.fromkeys(("lambdarank", "rank_xendcg", "custom"), "identity"),
    **dict.fromkeys(("binary", "multiclassova", "cross_entropy"), "sigmoid"),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), "exp"),
    "multiclass": "softmax",
    "cross_entropy_lambda": "softplus",
}
_LARGEST = float(np.finfo(np.float32).max)
_ZERO = float(np.float32(1e-35))
"""LightGBM takes any value up to this size as 0."""


def forest_of(booster: lightgbm.Booster) -> Forest:
    """The booster's trees. Raises CannotExportError for what plain trees cannot express."""
    dump = booster.dump_model()
    objective, *options = dump.get("objective", "custom").split()
    if objective not in _LINKS:
        raise CannotExportError(f"The objective {objective} is not converted. Use task.to=mlflow.")
    width = dump["num_tree_per_iteration"]
    is_sigmoid = objective in ("binary", "multiclassova")
    scale = next((float(each.partition(":")[2]) for each in options if is_sigmoid and each.startswith("sigmoid:")), 1)
    if dump["average_output"]:
        scale /= len(dump["tree_info"]) / width
    trees = [_tree(tree["tree_structure"], number % width, scale) for number, tree in enumerate(dump["tree_info"])]
    return Forest(trees, [0.0] * width, "signed_square" if "sqrt" in options else _LINKS[objective], "float64")


def _tree(root: Mapping[str, Any], margin: int, scale: float) -> list[Split | Leaf]:
    nodes: list[Split | Leaf] = []
    reached = [root]
    for node in reached:
        if "leaf_const" in node:
            raise CannotExportError("It has linear_tree, whose leaves are no constants. Use task.to=mlflow.")
        if "leaf_value" in node:
            nodes.append(Leaf({margin: node["leaf_value"] * scale}))
            continue
        test, missing_goes_left = _question(node)
        nodes.append(Split(node["split_feature"], test, len(reached), len(reached) + 1, missing_goes_left))
        reached += [node["left_child"], node["right_child"]]
    return nodes


def _question(node: Mapping[str, Any]) -> tuple[float | list[int], bool]:
    """The test by which a row goes left, and whether a missing value does."""
    if node["decision_type"] == "==":
        return [int(code) for code in str(node["threshold"]).split("||")], False
    if node["missing_type"] == "Zero":
        raise CannotExportError("It has zero_as_missing, which is not converted. Use task.to=mlflow.")
    threshold = float(node["threshold"])
    if abs(threshold) <= _ZERO:  # all such values go where 0 does
        threshold = _ZERO if threshold >= 0 else float(np.nextafter(-_ZERO, -1))
    # LightGBM asks "at most" in float64. For a float32, that is "below the first float32 past the threshold".
    nearest = np.float32(np.clip(threshold, -_LARGEST, _LARGEST))
    with np.errstate(over="ignore"):
        bound = nearest if float(nearest) > threshold else np.nextafter(nearest, np.float32(np.inf))
    # A feature that had no missing values in training takes one as 0.
    return float(bound), node["default_left"] if node["missing_type"] == "NaN" else threshold >= 0
