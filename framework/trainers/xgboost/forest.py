"""An XGBoost model as plain trees, read from its JSON form."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from framework.data.portable import CannotExportError, Forest, Leaf, Link, Split, Tree
from framework.trainers.xgboost.library import VERSION, xgboost

_OBJECTIVES: Mapping[Link, str] = {
    "identity": "reg:squarederror reg:linear reg:squaredlogerror reg:pseudohubererror reg:absoluteerror "
    "rank:ndcg rank:map rank:pairwise",
    "sigmoid": "binary:logistic binary:logitraw reg:logistic",
    "softmax": "multi:softprob multi:softmax",
    "exp": "count:poisson reg:gamma reg:tweedie survival:cox survival:aft",
    "step": "binary:hinge",
}
_LINKS: Mapping[str, Link] = {
    **{objective: link for link, objectives in _OBJECTIVES.items() for objective in objectives.split()},
    "reg:quantileerror": "sorted" if VERSION >= (3, 3) else "identity",  # newer versions keep quantiles from crossing
}


def forest_of(booster: xgboost.Booster) -> Forest:
    """The booster's trees. Raises CannotExportError if it has none, or an objective with an unknown link."""
    learner = json.loads(booster.save_raw("json"))["learner"]
    objective = learner["objective"]["name"]
    kind = learner["gradient_booster"]
    if kind["name"] == "gblinear":
        raise CannotExportError("It has booster=gblinear, and only trees are converted. Use task.to=mlflow.")
    if objective not in _LINKS:
        raise CannotExportError(f"The objective {objective} is not converted. Use task.to=mlflow.")
    model = kind.get("gbtree", kind)["model"]
    # Dropout gives each tree a weight, which versions of XGBoost keep in different places.
    weights = kind.get("weight_drop") or model.get("weight_drop") or [1] * len(model["trees"])
    trees = [_tree(*each) for each in zip(model["trees"], model["tree_info"], weights, strict=True)]
    return Forest(trees, _base_margins(booster), _LINKS[objective], "float32")


def _base_margins(booster: xgboost.Booster) -> list[float]:
    """The margins before the first tree.

    How base_score becomes a margin depends on the objective and the version. So XGBoost is asked, with a first round
    whose leaves are all 0.
    """
    saved = json.loads((booster[:1] if booster.num_boosted_rounds() else booster).save_raw("json"))
    kind = saved["learner"]["gradient_booster"]
    for tree in kind.get("gbtree", kind)["model"]["trees"]:
        for field in tree.keys() & {"split_conditions", "leaf_weights"}:
            tree[field] = [0.0] * len(tree[field])
    bare = xgboost.Booster(model_file=bytearray(json.dumps(saved).encode()))
    row = np.zeros((1, booster.num_features()), np.float32)
    return list(map(float, bare.inplace_predict(row, predict_type="margin", validate_features=False).ravel()))


def _tree(saved: Mapping[str, Any], margin: int, weight: float) -> Tree:
    """The nodes that the root leads to. Pruning leaves others behind."""
    width = int(saved["tree_param"]["size_leaf_vector"])
    conditions = np.array(saved["split_conditions"], np.float32).tolist()
    spans = zip(saved["categories_nodes"], saved["categories_segments"], saved["categories_sizes"], strict=True)
    codes = {node: saved["categories"][start : start + size] for node, start, size in spans}
    nodes: list[Split | Leaf] = []
    reached = [0]
    for node in reached:
        left, right = saved["left_children"][node], saved["right_children"][node]
        if left < 0 and width > 1:  # `right` then numbers the leaf
            nodes.append(Leaf(dict(enumerate(saved["leaf_weights"][right * width : (right + 1) * width]))))
        elif left < 0:
            nodes.append(Leaf({margin: conditions[node] * weight}))
        else:
            # A listed category goes right, and a value below the condition goes left.
            test, yes, no = (codes[node], right, left) if node in codes else (conditions[node], left, right)
            missing = left if saved["default_left"][node] else right
            nodes.append(Split(saved["split_indices"][node], test, len(reached), len(reached) + 1, missing == yes))
            reached += [yes, no]
    return nodes
