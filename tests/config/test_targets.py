"""A component may be given by `_target_`, with the checks of one that is given by `type`."""

import sys
from pathlib import Path

import pytest
import yaml

from devtools import stored

PARTS = """
from pathlib import Path
import pyarrow.compute as pc
from pydantic import SecretStr
from framework import Hook, Transform

class Note(Hook):
    def __init__(self, code: str, login: SecretStr | None = None):
        self.code = code

    def after_run(self, run):
        Path("note").write_text(self.code)

class Doubled(Transform):
    def __call__(self, table):
        return table.append_column("doubled", pc.multiply(table["distance"], 2))
"""
NOTE = "hooks.n._target_=own_parts.Note"


@pytest.fixture(autouse=True)
def parts(tmp_path, monkeypatch):
    (tmp_path / "own_parts.py").write_text(PARTS)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("own_parts", None)


def test_a_class_that_is_not_registered(cli, runs, few_flights, tmp_path):
    cli(*few_flights, "trainer.rounds=1", NOTE, "hooks.n.code=007", "hooks.n.login=opensesame")
    assert (tmp_path / "note").read_text() == "007"
    assert b"opensesame" not in b"".join(stored.everything(runs).values())


def test_a_registered_class_means_the_same_run_either_way(cli, few_flights):
    settings = [*few_flights, "trainer.rounds=1", "task.format=json"]
    by_type = cli(*settings, "trainer.schedule.type=cosine", "trainer.metrics=[f1]").json
    targets = [
        "trainer._target_=framework.trainers.xgboost.trainer.XGBoostTrainer",
        "trainer.schedule._target_=framework.trainers.boosting.schedules.Cosine",
        "trainer.metrics=[{_target_: framework.models.usual_metrics.F1}]",
    ]
    assert cli(*settings, *targets).json["name"] == by_type["name"]


def test_a_stored_model_causes_no_import(cli, few_flights):
    cli(*few_flights, "trainer.rounds=1", "run.name=a", "data.transforms=[{_target_: own_parts.Doubled}]")
    del sys.modules["own_parts"]
    predict = ["task=predict", "task.model=a", f"task.input={Path(few_flights[0].partition('=')[2])}"]
    assert "custom_imports=[own_parts]" in cli(*predict, code=2).err
    assert "own_parts" not in sys.modules
    cli(*predict, "custom_imports=[own_parts]")


def test_the_later_choice_wins(cli, tmp_path):
    (tmp_path / "mine/experiment").mkdir(parents=True)
    target = "framework.trainers.xgboost_dask.trainer.DaskTrainer"
    (tmp_path / "mine/experiment/e.yaml").write_text(f"# @package _global_\ntrainer: {{_target_: {target}}}")

    def trainer(*later):
        return yaml.safe_load(cli("-cd", "mine", "+experiment=e", *later, "--cfg", "job").out)["trainer"]["type"]

    assert [trainer(), trainer("trainer.type=xgboost"), trainer("trainer=xgboost")] == [
        "xgboost_dask",
        *["xgboost"] * 2,
    ]


MISTAKES = {
    NOTE: "hooks.n.code is required",
    f"{NOTE} hooks.n.code=1 hooks.n.cod=1": "Did you mean 'code'?",
    "hooks.n._target_=own_parts.Nate": "Did you mean 'Note'?",
    "hooks.n._target_=own_parts.Doubled": "must be a subclass of framework.Hook",
    "hooks.n._target_=os.getcwd": "must be a subclass of framework.Hook",
    "hooks.n._target_=nowhere.Note": "hooks.n._target_: cannot import 'nowhere'",
    "hooks.n._target_=Note": "with its module",
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake(cli, runs, mistake):
    assert MISTAKES[mistake] in cli(*mistake.split(), code=2).err
    assert not runs.files()
