"""A script resumes from stored margins, and neither its callbacks nor its matrices show it."""

import numpy as np
import pandas as pd
import pytest
import xgboost

from framework.embedded.xgboost import train

SAMPLING = {"subsample": 0.7, "colsample_bytree": 0.7, "max_depth": 3}
FEATURES = np.random.default_rng(0).normal(size=(400, 6))
SIGN = (FEATURES[:, 0] + FEATURES[:, 1] * FEATURES[:, 2] > 0).astype(int)
TIMES = np.exp(FEATURES[:, 0])


def offset_squares(margins, matrix):
    """An objective that reads the matrix's own base margin."""
    return margins - matrix.get_label() + matrix.get_base_margin(), np.ones(len(margins))


CASES = {
    "plain": ({"objective": "binary:logistic"}, {"label": SIGN}, {}),
    "own base margin": ({}, {"label": SIGN, "base_margin": FEATURES[:, 3]}, {"obj": offset_squares}),
    "classes with a base margin": (
        {"objective": "multi:softprob", "num_class": 3},
        {"label": SIGN + (FEATURES[:, 4] > 0), "base_margin": FEATURES[:, :3]},
        {},
    ),
    "two targets": ({}, {"label": FEATURES[:, :2] ** 2}, {}),
    "ranking": ({"objective": "rank:ndcg"}, {"label": SIGN, "qid": np.arange(400) // 20}, {}),
    "survival": ({"objective": "survival:aft"}, {"label_lower_bound": TIMES, "label_upper_bound": TIMES * 2}, {}),
    "base model": ({}, {"label": SIGN}, {"xgb_model": xgboost.train({}, xgboost.DMatrix(FEATURES, SIGN), 3)}),
}


class Onlooker(xgboost.callback.TrainingCallback):
    """Notes what the booster is, and what it predicts for rows that it has never seen."""

    def __init__(self):
        self.seen = {}

    def before_iteration(self, model, epoch, evals_log):
        self.seen[epoch] = model.get_dump(), model.inplace_predict(FEATURES[:9] + 1).tolist() if epoch else None
        return False


@pytest.fixture
def attempt(runs):
    def attempt(case, name, rounds, kind=xgboost.DMatrix):
        params, fields, arguments = CASES[case]
        fit, held = kind(FEATURES, **fields), xgboost.DMatrix(FEATURES[::-1].copy(), **fields)
        before = fit.get_base_margin().tolist()
        log, onlooker = {}, Onlooker()
        arguments = arguments | {"evals_result": log, "callbacks": [onlooker], "verbose_eval": False}
        evals = [(fit, "train"), (held, "valid")]
        booster = train(SAMPLING | params, fit, rounds, evals, **arguments, storage_url=runs.url, run_name=name)
        assert fit.get_base_margin().tolist() == held.get_base_margin().tolist() == before
        return bytes(booster.save_raw()), log, onlooker.seen[rounds - 1]

    return attempt


@pytest.mark.parametrize("kind", [xgboost.DMatrix, xgboost.QuantileDMatrix])
@pytest.mark.parametrize("case", CASES)
def test_a_script_goes_on_from_its_margins_as_an_unbroken_one(attempt, runs, skew_margins, case, kind):
    expected = attempt(case, "unbroken", 8, kind)
    for name in ("a", "without", "skewed"):
        attempt(case, name, 5, kind)
    runs.delete(["without/cache/margins.npz"])
    assert attempt(case, "a", 8, kind) == attempt(case, "without", 8, kind) == expected
    skew_margins()
    assert attempt(case, "skewed", 8, kind)[0] != expected[0]


def logistic(margins, matrix):
    chance = 1 / (1 + np.exp(-margins))
    return chance - matrix.get_label(), chance * (1 - chance)


@pytest.mark.parametrize(
    ("params", "arguments"),
    [
        ({"subsample": 0.7}, {}),
        ({"subsample": 0.7, "objective": "reg:absoluteerror"}, CASES["base model"][2]),
        ({}, {"obj": logistic}),
        ({"rate_drop": 0.5, "booster": "dart", "subsample": 0.7}, {"obj": logistic}),
    ],
)
def test_approx_resumes_with_the_bins_of_its_first_round(runs, params, arguments):
    def model(name, rounds):
        rows = xgboost.DMatrix(FEATURES, SIGN)
        approx = {"tree_method": "approx", "max_bin": 16, **params}
        return train(approx, rows, rounds, **arguments, storage_url=runs.url, run_name=name).save_raw()

    model("a", 5)
    assert model("a", 8) == model("unbroken", 8)


@pytest.mark.parametrize("is_recoded", [False, True])
def test_categories_that_differ_from_the_base_models_get_a_warning_whose_fix_works(runs, caplog, capfd, is_recoded):
    def rows(order, **arguments):
        names = pd.Categorical(np.array(["a", "b", "c"])[np.arange(90) % 3], order)
        return xgboost.DMatrix(pd.DataFrame({"x": names}), names == "a", enable_categorical=True, **arguments)

    base = xgboost.train({}, rows(["a", "b", "c"]), 2)
    fit = rows(["c", "b", "a"], feature_types=base.get_categories() if is_recoded else None)
    model = train({}, fit, 9, xgb_model=base, storage_url=runs.url, run_name="a")
    is_right = np.abs(model.predict(rows(["a", "b", "c"])) - fit.get_label()).max() < 0.1
    has_warned = "categories differ" in caplog.text + capfd.readouterr().err
    assert (is_right, has_warned) == (is_recoded, not is_recoded)


def test_evaluation_sets_may_come_in_another_order(runs):
    fit, one, other = (xgboost.DMatrix(FEATURES[start::4], SIGN[start::4]) for start in range(3))
    evals = [(one, "file"), (other, "format")]
    logs = {"unbroken": {}, "a": {}}
    place = {"storage_url": runs.url, "verbose_eval": False}
    train({}, fit, 6, evals, **place, run_name="unbroken", evals_result=logs["unbroken"])
    train({}, fit, 3, evals, **place, run_name="a")
    train({}, fit, 6, evals[::-1], **place, run_name="a", evals_result=logs["a"])
    assert logs["a"] == logs["unbroken"]


@pytest.mark.parametrize("booster", ["gbtree", "dart"])
def test_a_parameter_that_a_callback_has_changed_stays_changed(runs, booster):
    class Slower(xgboost.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            if epoch == 1:
                model.set_param("eta", 0.01)
            return False

    def model(name, rounds):
        place = {"storage_url": runs.url, "run_name": name, "verbose_eval": False}
        params = {"eta": 0.5, "booster": booster}
        return train(params, xgboost.DMatrix(FEATURES, SIGN), rounds, **place, callbacks=[Slower()]).save_raw()

    model("a", 4)
    assert model("a", 7) == model("unbroken", 7)
