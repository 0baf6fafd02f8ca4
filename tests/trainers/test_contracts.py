"""The contract suites on the built-ins, and each hook under each trainer."""

import pytest

from framework import HOOKS, Hook
from framework.testing import HookContract, TrainerContract
from framework.trainers.xgboost.trainer import XGBoostTrainer


class TestXGBoost(TrainerContract):
    @pytest.fixture(params=["gbtree", "dart"])
    def settings(self, request, few_flights):
        return [
            *few_flights,
            "trainer.rounds=8",
            "trainer.params.subsample=0.6",
            f"trainer.params.booster={request.param}",
        ]


class TestBuiltInHooks(HookContract):
    """Those that are on by default take part in every case."""

    @pytest.fixture(params=["hooks.early_stopping.patience=3", "hooks.export.every_n_steps=2"])
    def settings(self, request):
        return request.param.split()


@HOOKS.register_module("forgetful")
class Forgetful(Hook):
    steps = 0

    def after_step(self, run):
        self.steps += 1

    def state_dict(self):
        return {"steps": self.steps}


def test_the_suite_catches_a_hook_that_forgets(tmp_path):
    with pytest.raises(AssertionError, match="load_state_dict"):
        HookContract().test_it_survives_a_resume(["hooks.mine.type=forgetful"], tmp_path)


def test_the_suite_catches_a_trainer_that_restarts_its_seeds(few_flights, tmp_path, monkeypatch):
    def train(self, first_step, step_done):
        run_round, number = self._start_boosting(), 0
        while step_done(run_round(number)):
            number += 1

    monkeypatch.setattr(XGBoostTrainer, "train", train)
    settings = [*few_flights, "trainer.rounds=8", "trainer.params.subsample=0.6"]
    with pytest.raises(AssertionError, match="unbroken run"):
        TrainerContract().test_a_resume_is_exact(settings, tmp_path)


@pytest.mark.parametrize(("trainer", "extra"), [("mmcv", "mmcv"), ("xgboost_dask", "dask")])
def test_a_missing_extra_names_the_install_command(cli, monkeypatch, trainer, extra):
    monkeypatch.setattr("framework.errors.find_spec", lambda name: None)
    assert f"pip install 'durable-training[{extra}]'" in cli(f"trainer={trainer}", code=2).err


def test_the_xgboost_path_imports_no_other_engine(command, few_flights):
    done = command.start_python("-X", "importtime", "-m", "framework", *few_flights, "trainer.rounds=2").finish()
    imported = {line.rpartition("|")[2].strip() for line in done.err.splitlines()}
    assert "xgboost" in imported
    assert not imported & {"torch", "cv2", "dask", "distributed", "lightgbm", "mlflow", "huggingface_hub"}
