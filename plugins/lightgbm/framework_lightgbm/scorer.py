"""Scores features with LightGBM alone. An exported MLflow folder carries a copy of this file."""

from collections.abc import Callable
from typing import Any

import lightgbm
import numpy as np
from numpy.typing import NDArray


def load(content: bytes) -> Callable[[NDArray[np.float32]], NDArray[Any]]:
    """The function that scores a matrix with this saved model."""
    booster = lightgbm.Booster(model_str=content.decode())
    return lambda features: np.asarray(booster.predict(features))
