"""`framework.embedded.xgboost.train` in place of `xgboost.train`."""

import copy

import numpy as np
import pytest
import xgboost

import framework
from devtools import stored
from framework.embedded.xgboost import train

PARAMS = {"objective": "binary:logistic", "max_depth": 4, "eval_metric": ["auc", "logloss"]}
SAMPLING = {"subsample": 0.7, "colsample_bytree": 0.7}


class Diary(xgboost.callback.TrainingCallback):
    def __init__(self, fail_at=None):
        self.rounds, self._fail_at = [], fail_at

    def after_iteration(self, model, epoch, evals_log):
        if epoch == self._fail_at:
            raise KeyError("planted")
        self.rounds.append((epoch, len(evals_log["valid"]["logloss"])))
        return False


def logistic(margins, matrix):
    chances = 1 / (1 + np.exp(-margins))
    return chances - matrix.get_label(), chances * (1 - chances)


def miss(scores, matrix):
    return "miss", float(np.abs(scores - matrix.get_label()).mean())


@pytest.fixture
def data(flights, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = flights[::8].astype(dict.fromkeys(["carrier", "origin", "dest", "manufacturer"], "category"))
    sides = [rows[start::2] for start in (0, 1)]
    fit, held = (xgboost.DMatrix(side.drop(columns="late"), side.late, enable_categorical=True) for side in sides)
    return {"dtrain": fit, "evals": [(held, "valid")], "num_boost_round": 30, "verbose_eval": False}


def durable(name, params, **arguments):
    return train(params, **arguments, storage_url="runs", run_name=name, settings={"hooks.checkpoint.every_n_steps": 2})


CASES = {
    "plain": dict,
    "own objective and metric": lambda: {"obj": logistic, "custom_metric": miss},
    "early stopping": lambda: {"early_stopping_rounds": 9},
    "best only": lambda: {"callbacks": [xgboost.callback.EarlyStopping(rounds=9, save_best=True)]},
    "schedule": lambda: {"callbacks": [xgboost.callback.LearningRateScheduler(lambda number: 0.5 / (number + 1))]},
}


@pytest.mark.parametrize("case", CASES)
def test_it_gives_what_xgboost_train_gives(data, case):
    ours, theirs, params = {}, {}, copy.deepcopy(PARAMS)
    booster = durable("a", params, **data, **CASES[case](), evals_result=ours)
    expected = xgboost.train(PARAMS, **data, **CASES[case](), evals_result=theirs)
    assert (booster.save_raw(), ours, params) == (expected.save_raw(), theirs, PARAMS)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("more", [SAMPLING, {"booster": "dart", "rate_drop": 0.1}])
def test_a_resume_is_exact(data, runs, case, more):
    def attempt(name, diary):
        arguments, results = CASES[case](), {}
        arguments["callbacks"] = [diary, *arguments.get("callbacks", [])]
        return bytes(durable(name, PARAMS | more, **data, **arguments, evals_result=results).save_raw()), results

    expected = attempt("unbroken", whole := Diary())
    with pytest.raises(KeyError, match="planted"):
        attempt("broken", Diary(fail_at=9))
    assert attempt("broken", rest := Diary()) == expected
    assert rest.rounds == whole.rounds[8:]
    assert attempt("broken", nothing := Diary()) == expected
    assert nothing.rounds == []
    assert stored.outcome(runs / "broken") == stored.outcome(runs / "unbroken")
    assert runs.get("broken/model/model.ubj") == expected[0]


def test_the_rounds_are_a_total_and_the_base_model_is_left_alone(data, runs, flights):
    base = xgboost.train(PARAMS, **data | {"num_boost_round": 3})
    before = base.save_raw()
    for rounds in (4, 6):
        assert (
            durable("a", PARAMS, **data | {"num_boost_round": rounds}, xgb_model=base).num_boosted_rounds()
            == 3 + rounds
        )
    assert base.save_raw() == before
    assert len(framework.load("runs/a@4").predict(flights[:5])) == 5
    with pytest.raises(framework.ConfigError, match="dtrain: was"):
        durable("a", PARAMS, **data | {"dtrain": data["evals"][0][0]}, xgb_model=base)


SCRIPT = """
import os, sys, xgboost
from sklearn.datasets import load_digits
from framework.embedded.xgboost import train

class Stop(xgboost.callback.TrainingCallback):
    def after_iteration(self, model, epoch, evals_log):
        if epoch == 6 and len(sys.argv) > 2:
            os.kill(os.getpid(), 15)

params = {"objective": "multi:softprob", "num_class": 10, "subsample": 0.5}
matrix = xgboost.QuantileDMatrix(*load_digits(return_X_y=True))
train(params, matrix, 10, callbacks=[Stop()], storage_url=os.environ["FRAMEWORK_S3_URL"], run_name=sys.argv[1])
"""


def test_a_script_that_gets_sigterm(command, s3):
    command.start_python("-c", SCRIPT, "unbroken").finish()
    command.start_python("-c", SCRIPT, "stopped", "now").finish(143)
    assert stored.steps(s3 / "stopped") == [7]
    command.start_python("-c", SCRIPT, "stopped").finish()
    assert stored.outcome(s3 / "stopped") == stored.outcome(s3 / "unbroken")


def test_a_reused_stopper_and_the_best_checkpoint(data, runs, tmp_path):
    arguments = {**data, "callbacks": [xgboost.callback.EarlyStopping(rounds=4)], "storage_url": tmp_path / "runs"}
    settings = {"retention": "best", "hooks.checkpoint.every_n_steps": 1}
    first, again = (train(PARAMS | {"subsample": None}, **arguments, run_name="a", settings=settings) for _ in range(2))
    assert first.save_raw() == again.save_raw()
    assert stored.steps(runs / "a")[0] == first.best_iteration + 1
