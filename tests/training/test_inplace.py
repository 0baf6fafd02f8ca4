"""The short way to XGBoost's predictions must give what its Python method does."""

import numpy as np
import pytest
import xgboost

from framework.trainers.xgboost import inplace

FEATURES = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
FEATURES[::7, 1] = np.nan


def trained(**params):
    return xgboost.train(params, xgboost.DMatrix(FEATURES, FEATURES[:, 0] > 0), 3)


@pytest.mark.parametrize("is_margin", [False, True])
@pytest.mark.parametrize(
    "params",
    [
        {"objective": "binary:logistic"},
        {"objective": "multi:softprob", "num_class": 3},
        {"objective": "multi:softmax", "num_class": 3},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]},
        {"objective": "count:poisson", "rate_drop": 0.5, "booster": "dart"},
    ],
)
def test_it_equals_inplace_predict(params, is_margin):
    booster = trained(**params)
    forms = [FEATURES, FEATURES[1:2], FEATURES[::2], np.asfortranarray(FEATURES), FEATURES.astype(np.float64)]

    found = [inplace.predict(booster, each, is_margin=is_margin) for each in forms]

    for features, scores in zip(forms, found, strict=True):
        expected = booster.inplace_predict(features, predict_type="margin" if is_margin else "value")
        np.testing.assert_array_equal(scores, expected, strict=True)


def test_a_matrix_of_another_width_is_refused():
    with pytest.raises(xgboost.core.XGBoostError, match="Number of columns"):
        inplace.predict(trained(), np.zeros((1, 2), np.float32), is_margin=False)
