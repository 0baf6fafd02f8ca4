"""What a later attempt must learn from an earlier one, beside the model."""

from dataclasses import replace

import pytest

from devtools import stored
from devtools.saboteur import sabotage
from framework import HOOKS, Hook
from framework.trainers.xgboost.trainer import XGBoostTrainer


@pytest.fixture
def settings(few_flights):
    return [*few_flights, "run.name=a", "trainer.rounds=8", "hooks.checkpoint.every_n_steps=1"]


@pytest.fixture
def stops_after_three(monkeypatch):
    """The trainer ends by itself after three steps of each attempt."""
    loop = XGBoostTrainer.train

    def train(trainer, first_step, step_done):
        answers = iter([True, True, False])
        loop(trainer, first_step, lambda *arguments, **options: step_done(*arguments, **options) and next(answers))

    monkeypatch.setattr(XGBoostTrainer, "train", train)


@pytest.mark.usefixtures("stops_after_three")
@pytest.mark.parametrize("damaged", ["model/model.ubj", "result.json", "attempts/1.ledger.json"])
def test_a_trainers_own_stop_outlasts_repairs(cli, runs, settings, damaged):
    cli(*settings)
    expected = stored.outcome(runs / "a")
    assert (expected["result"]["step"], expected["result"]["stopped_early"]) == (3, True)
    for name, rounds in ((damaged, 8), ("metrics.jsonl", 20)):
        runs.put(f"a/{name}", b"damaged")
        assert "from step 3 " in cli(*settings, f"trainer.rounds={rounds}").err
        assert stored.outcome(runs / "a") == expected


@pytest.mark.usefixtures("stops_after_three")
def test_a_trainers_own_stop_outlasts_a_crash_before_the_export(cli, runs, settings, monkeypatch):
    def crash(trainer, step):
        raise SystemExit

    with monkeypatch.context() as broken, pytest.raises(SystemExit):
        broken.setattr(XGBoostTrainer, "export", crash)
        cli(*settings)
    cli(*settings)
    assert stored.result(runs / "a").items() >= {"status": "finished", "step": 3, "stopped_early": True}.items()


@HOOKS.register_module("tally")
class Tally(Hook):
    def before_run(self, run):
        self.steps = getattr(self, "steps", 0)

    def after_step(self, run):
        self.steps += 1

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]


@pytest.mark.parametrize(("before", "after"), [("old", "old"), ("old", "new"), ("old", None), (None, "new")])
def test_state_that_finds_no_hook_is_named(cli, settings, before, after):
    first, second = ([f"hooks.{name}.type=tally"] if name else [] for name in (before, after))
    cli(*settings, *first, *sabotage("raise", 4), code=1)
    err = cli(*settings, *second).err
    assert ("holds state for hooks.old" in err) == (before == "old" and after != "old")
    assert ("holds no state for hooks." in err) == (after == "new")


def test_only_a_recorded_version_can_differ(cli, settings, monkeypatch):
    prepare = XGBoostTrainer.prepare
    cli(*settings, *sabotage("raise", 4), code=1)
    environment = {"XGBoost": "0.1", "never recorded": "1"}
    monkeypatch.setattr(XGBoostTrainer, "prepare", lambda *given: replace(prepare(*given), environment=environment))
    err = cli(*settings).err
    assert "and this is 0.1" in err
    assert "never recorded" not in err
