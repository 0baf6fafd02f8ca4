"""Scores features with XGBoost alone. An exported MLflow folder carries a copy of this file."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import xgboost
from numpy.typing import NDArray


def load(content: bytes) -> Callable[[NDArray[np.float32]], NDArray[Any]]:
    """The function that scores a matrix with this saved model."""
    booster = xgboost.Booster(model_file=bytearray(content))
    learner = json.loads(booster.save_config())["learner"]
    # These two objectives give no probabilities of their own.
    link = {"binary:logitraw": _sigmoid, "multi:softmax": _softmax}.get(learner["objective"]["name"])

    def score(features: NDArray[np.float32]) -> NDArray[Any]:
        if learner["gradient_booster"]["name"] == "gblinear":
            scores = booster.predict(xgboost.DMatrix(features), output_margin=bool(link), validate_features=False)
        else:
            kind = "margin" if link else "value"
            scores = booster.inplace_predict(features, predict_type=kind, validate_features=False)
        return link(scores) if link else np.asarray(scores)

    return score


def _sigmoid(margins: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.exp(-np.logaddexp(0, -margins)))


def _softmax(margins: NDArray[Any]) -> NDArray[Any]:
    powers = np.exp(margins - margins.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))
