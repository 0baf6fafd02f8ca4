"""Script mode as a guest in a user's program: what it stores of a call, and what it leaves alone."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import xgboost
import yaml
from xgboost.callback import EarlyStopping, LearningRateScheduler, TrainingCallback

from devtools import stored
from framework import ConfigError, StorageError
from framework.embedded.xgboost import train


def matrix(names=("a", "b", "ü"), seed=0):
    random = np.random.default_rng(seed)
    codes = random.integers(3, size=60)
    rows = pd.DataFrame({"kind": pd.Categorical.from_codes(codes, names), "size": random.random(60)})
    return xgboost.DMatrix(rows, codes + random.random(60), enable_categorical=True)


@pytest.fixture
def call(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    defaults = {"params": {"max_depth": 2}, "dtrain": matrix(), "num_boost_round": 8, "verbose_eval": False}
    return partial(train, **defaults, evals=[(matrix(seed=1), "valid")], storage_url="runs", run_name="a")


def squared(margins, rows, scale):
    return scale * (margins - rows.get_label()), np.ones(len(margins))


class Ends(TrainingCallback):
    def __init__(self, before, error=None):
        self._before, self._error = before, error

    def before_iteration(self, model, epoch, evals_log):
        if epoch == self._before and self._error:
            raise self._error
        return epoch == self._before

    def after_training(self, model):
        model.set_attr(finished="yes")
        return model


CHANGES = {
    "code.obj": lambda n: {"obj": partial(squared, scale=n)},
    "code.custom_metric": lambda n: {"custom_metric": lambda scores, rows: ("mean", float(scores.mean()) * n)},
    "code.LearningRateScheduler": lambda n: {"callbacks": [LearningRateScheduler(lambda epoch: 0.1 * n)]},
    "had other rates": lambda n: {"callbacks": [LearningRateScheduler([0.1] * 7 + [0.1 * n])]},
    "code.save_best": lambda n: {"callbacks": [EarlyStopping(rounds=3, save_best=n == 2)]},
    "early_stopping": lambda n: {"early_stopping_rounds": 3, "maximize": n == 2},
    "code.last_evals": lambda n: {
        "early_stopping_rounds": 3,
        "evals": [(matrix(), "one"), (matrix(seed=1), "two")][:: 1 if n == 1 else -1],
    },
    "code.categories.dtrain": lambda n: {"dtrain": matrix(("a", f"b{n}", "ü")), "evals": []},
}


@pytest.mark.parametrize("named", CHANGES)
def test_another_call_does_not_get_the_old_model(call, runs, named):
    first = call(**CHANGES[named](1))
    before = stored.everything(runs)
    assert call(**CHANGES[named](1)).save_raw() == first.save_raw()
    with pytest.raises(ConfigError, match=named):
        call(**CHANGES[named](2))
    assert stored.everything(runs) == before


def test_what_is_attached_to_a_matrix_counts_if_it_is_read(call):
    def trained(**attached):
        vars(rows := matrix()).update(attached)
        return call(dtrain=rows, obj=lambda margins, rows: squared(margins, rows, rows.scale)).save_raw()

    assert trained(scale=1, loaded_at=1) == trained(scale=1, loaded_at=2)
    with pytest.raises(ConfigError, match=r"code\.obj"):
        trained(scale=2)


def test_a_value_that_a_callback_changes_is_warned_of(call, caplog):
    state = {"scale": 1}

    class Anneals(TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            state["scale"] *= 0.9

    def objective(margins, rows):
        return squared(margins, rows, state["scale"])

    call(obj=objective, run_name="steady")
    assert "depends on" not in caplog.text
    call(obj=objective, callbacks=[Anneals()])
    assert "What obj depends on changed during training" in caplog.text


def test_a_list_of_rates_may_grow_with_the_run(call):
    def scheduled(rounds, name):
        rates = LearningRateScheduler([0.5 / (number + 1) for number in range(rounds)])
        return call(num_boost_round=rounds, callbacks=[rates], run_name=name).save_raw()

    scheduled(4, "a")
    assert scheduled(8, "a") == scheduled(8, "whole")


def test_a_stop_between_rounds_is_kept(call, runs):
    settings = {"hooks.checkpoint.every_n_steps": 1, "hooks.export.every_n_steps": 1}
    first = call(callbacks=[Ends(before=3)], settings=settings).save_raw()
    assert runs.get("a/model/model.ubj") == first
    runs.put("a/model/model.ubj", b"damaged")
    assert call(callbacks=[Ends(before=None)], settings=settings).save_raw() == first
    assert runs.get("a/model/model.ubj") == first


def test_the_stored_settings_are_the_calls(call, runs):
    call(
        params={"max_depth": np.int64(2)},
        early_stopping_rounds=9,
        settings={"publishing": "registry", "model.name": "m"},
    )
    settings = yaml.safe_load(runs.get("a/config.yaml"))
    assert settings["trainer"] == {
        "type": "xgboost",
        "rounds": 8,
        "params": {"max_depth": 2},
        "early_stopping_rounds": 9,
    }
    assert "data" not in settings
    assert b"trainer.rounds</td><td>8<" in runs.get("a/report.html")
    [card] = [content for name, content in stored.everything(runs / "models").items() if name.endswith("README.md")]
    assert b"| rounds | 8 |" in card


def test_hooks_hear_how_the_call_ended(call, listener):
    settings = {"hooks.webhook": {"type": "webhook", "url": listener.url}}
    with pytest.raises(ConfigError):
        call(settings={**settings, "retention.keep_lats": 1})
    with pytest.raises(KeyError):
        call(callbacks=[Ends(3, KeyError("planted"))], settings=settings)
    call(settings=settings)
    assert [message["status"] for message in listener.messages] == ["failed", "failed", "completed"]
    assert listener.messages[-1]["result"]["step"] == 8


def test_a_hook_that_fails_at_the_end_hides_no_other_error(call, link):
    link.rule = lambda request: "denied"
    settings = {"hooks.webhook": {"type": "webhook", "url": link.endpoint}}
    with pytest.raises(KeyError):
        call(callbacks=[Ends(3, KeyError("planted"))], settings=settings)
    with pytest.raises(StorageError, match="Could not report"):
        call(settings=settings)


HOST = """
import os, sys, hydra, numpy, xgboost
from hydra import version
from omegaconf import OmegaConf
from framework.embedded.xgboost import train

def make(scale, last):
    calls = []
    def objective(margins, rows):
        calls.append(1)
        if len(calls) == last:
            os.kill(os.getpid(), 15)
        return scale * (margins - rows.get_label()), numpy.ones(8)
    return objective

@hydra.main(version_base="1.2", config_path=None)
def main(config):
    OmegaConf.register_new_resolver("now", lambda pattern: "mine", replace=True)
    rows, objective = xgboost.DMatrix(numpy.eye(8), numpy.arange(8)), make(config.scale, config.get("last"))
    train({}, rows, 8, obj=objective, storage_url="runs", run_name="a")
    print(version.getbase(), OmegaConf.create({"a": "${now:%Y}"}).a, OmegaConf.has_resolver("sedna"), file=sys.stderr)

main()
"""


def test_inside_a_hydra_program(command, runs, tmp_path):
    (tmp_path / "host.py").write_text(HOST)
    command.start_python("host.py", "+scale=1", "+last=3").finish(143)
    assert "1.2 mine False" in command.start_python("-c", f"import json\n{HOST}", "+scale=1").finish().err
    assert stored.result(runs / "a")["status"] == "finished"
    assert b"code.obj" in runs.get("a/identity.json")


PLAIN = """
import numpy, xgboost
from framework.embedded.xgboost import train

noise = numpy.random.default_rng(0)
objective = lambda margins, rows: (margins + noise.random(8), numpy.ones(8))
settings = {"data.label": "y", "trainer.rounds": 3, "retention": "all"}
rows = xgboost.DMatrix(numpy.eye(8), numpy.arange(8))
train({}, rows, 8, obj=objective, storage_url="runs", run_name="a", settings=settings)
"""


def test_under_a_debugger_and_without_logging(command, runs, tmp_path):
    (tmp_path / "plain.py").write_text(PLAIN)
    debug = "import io, pdb, sys; sys.stdin = io.StringIO('continue\\nquit\\n'); pdb.main()"
    err = command.start_python("-c", debug, "plain.py").finish().err
    assert stored.result(runs / "a")["step"] == 8
    assert "arguments decide: data.label, trainer.rounds. Remove" in err
    assert "obj depends on noise" in err
