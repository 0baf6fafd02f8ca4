"""Fast prediction: what `Booster.inplace_predict` gives, straight from XGBoost's C API for a dense matrix.

For one row, the Python method takes longer to inspect its arguments and wrap its result than the trees take to score.
"""

import ctypes
import json
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framework.trainers.xgboost.library import xgboost

_ALL_TREES = {"iteration_begin": 0, "iteration_end": 0}
_USUAL = {"training": False, "missing": math.nan, "strict_shape": False, "cache_id": 0, **_ALL_TREES}
_OPTIONS = {is_margin: json.dumps({"type": int(is_margin), **_USUAL}).encode() for is_margin in (False, True)}
_ARRAY_INTERFACE = b'{"data": [%d, true], "shape": [%d, %d], "typestr": "<f4", "version": 3}'


def predict(booster: xgboost.Booster, features: Any, *, is_margin: bool) -> NDArray[np.float32]:
    """The booster's values or margins for a NumPy or SciPy matrix. XGBoost checks its width, and no names."""
    if not (isinstance(features, np.ndarray) and features.dtype == "<f4" and features.flags.c_contiguous):
        kind = "margin" if is_margin else "value"
        return np.asarray(booster.inplace_predict(features, predict_type=kind, validate_features=False))

    shape = ctypes.POINTER(ctypes.c_uint64)()
    dimensions = ctypes.c_uint64()
    values = ctypes.POINTER(ctypes.c_float)()
    status = xgboost.core._LIB.XGBoosterPredictFromDense(
        booster.handle,
        _ARRAY_INTERFACE % (features.ctypes.data, *features.shape),
        _OPTIONS[is_margin],
        None,
        ctypes.byref(shape),
        ctypes.byref(dimensions),
        ctypes.byref(values),
    )
    xgboost.core._check_call(status)
    scores = np.empty(shape[: dimensions.value], np.float32)
    ctypes.memmove(scores.ctypes.data, values, scores.nbytes)  # XGBoost reuses its buffer in this thread's next call
    return scores
