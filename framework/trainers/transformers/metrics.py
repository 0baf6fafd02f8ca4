"""The validation metrics of a fine-tune, which mean the same as those of `task=evaluate` and the gate."""

from typing import Any

import numpy as np
from scipy.special import softmax

from framework.contracts import Problem
from framework.models import metrics

NAMES = {
    "binary": ("accuracy", "f1", "auc", "logloss"),
    "multiclass": ("accuracy", "f1", "auc", "mlogloss"),
    "regression": ("mae", "r2", "rmse"),
}
"""For each problem, what is reported beside the loss. The last one is monitored by default."""


def computed(problem: Problem, predicted: Any) -> dict[str, float]:
    """A Trainer's `compute_metrics`, once it has its first argument."""
    logits, truth = predicted.predictions.astype(np.float64), predicted.label_ids
    weights = np.ones(len(truth))
    if problem == "regression":
        found = metrics.regression(truth.astype(np.float64), logits, weights)
    else:
        found = metrics.classification(truth, softmax(logits, axis=1), weights, problem == "binary")
    return {name: found[name] for name in NAMES[problem]}


def only_logits(outputs: Any, labels: Any) -> Any:
    """A Trainer's `preprocess_logits_for_metrics`. Some networks also return their hidden states."""
    return outputs[0] if isinstance(outputs, tuple) else outputs
