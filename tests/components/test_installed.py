"""Components that arrive through entry points, and trainers that take none."""

import json

import pytest

from framework import TRAINERS, ConfigError
from framework.config import Composer
from framework.trainers.xgboost.trainer import XGBoostTrainer

ENTRY_POINTS = """
[framework.objectives]
mine = mine:Loss
[framework.metrics]
mine = mine:Spread
[framework.schedules]
mine = mine:Line
"""
CODE = """
import numpy as np
from framework import Metric, Objective, Schedule

class Loss(Objective):
    problems = ["binary"]
    def __call__(self, truth, margins):
        p = 1 / (1 + np.exp(-margins))
        return p - truth, p * (1 - p)

class Spread(Metric):
    mode = "max"
    def __call__(self, scored):
        return scored.scores[:, 1].std()

class Line(Schedule):
    def __init__(self, rounds: int):
        self.rounds = rounds
    def __call__(self, step):
        return 1 - step / self.rounds
"""


@pytest.mark.slow
def test_a_plugin_trains_a_model_that_predicts_without_it(command, cli, runs, few_flights, tmp_path):
    site = tmp_path / "site"
    (site / "mine-1.dist-info").mkdir(parents=True)
    (site / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (site / "mine-1.dist-info/entry_points.txt").write_text(ENTRY_POINTS)
    (site / "mine.py").write_text(CODE)
    command.environment["PYTHONPATH"] += f":{site}"
    chosen = ["trainer.objective.type=mine", "trainer.metrics=[f1,{type: mine}]", "trainer.schedule.type=mine"]
    done = command(*few_flights, *chosen, "trainer.rounds=4", "run.name=a", "task.format=json").json
    assert list(done["metrics"]) == ["valid/f1", "valid/mine", "valid/logloss"]
    assert json.loads(runs.get("a/identity.json"))["identity"]["trainer.schedule.rounds"] == 4

    rows = few_flights[0].replace("data.train", "task.input")
    assert "Wrote 2,046 predictions" in cli("task=predict", "task.model=a", rows).err
    assert "'mine' is not among the installed" in cli(*few_flights, *chosen, code=2).err


def test_a_trainer_that_inherits_the_default_yaml_need_not_take_components(monkeypatch):
    class Older(XGBoostTrainer):
        def __init__(self, rounds, params, base_model, training_metrics):
            super().__init__(rounds, params, base_model, training_metrics)

    monkeypatch.setitem(TRAINERS.module_dict, "older", Older)
    settings = Composer().settings({"trainer.type": "older"})["trainer"]
    assert isinstance(TRAINERS.build(settings), Older)
    with pytest.raises(ConfigError, match="metrics: no such setting"):
        TRAINERS.build(settings | {"metrics": ["f1"]})
