"""The contract suites on the built-ins, and each hook under each trainer."""

import os

import pytest

import framework
from devtools import stored
from devtools.saboteur import sabotage
from framework import HOOKS, TRAINERS, Hook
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

    @pytest.fixture(
        params=[
            "hooks.early_stopping.patience=3",
            "hooks.export.every_n_steps=2",
            "publishing=registry",
            "hooks.mine.type=deliver hooks.mine.destination=served",
        ]
    )
    def settings(self, request):
        return request.param.split()


@pytest.mark.parametrize("trainer", ["xgboost", "xgboost_dask", "mmcv", "lightgbm"])
def test_each_hook_under_each_trainer(request, cli, s3, hub, listener, few_flights, few_digits, tmp_path, trainer):
    settings = few_digits if trainer == "mmcv" else [*few_flights, f"trainer={trainer}", "trainer.rounds=10"]
    settings = [*settings, *(request.getfixturevalue("cluster") if trainer == "xgboost_dask" else ())]
    settings += ["storage=s3", "retention=best", "hooks.checkpoint.every_n_steps=1", "hooks.early_stopping.patience=20"]
    cli(*settings, "run.name=unbroken")
    settings += ["run.name=a", "model.name=m", "publishing=[registry,huggingface]", "hooks.export.every_n_steps=3"]
    settings += ["hooks.deliver.type=deliver", "hooks.deliver.destination=served", "tracking=mlflow"]
    settings += ["hooks.webhook.type=webhook", f"hooks.webhook.url={listener.url}", "task.format=json"]
    settings += [f"hooks.mlflow.tracking_uri=sqlite:///{tmp_path}/mlflow.db"]
    cli(*settings, *sabotage("SIGTERM", 7), code=143)
    done = cli(*settings)
    assert stored.outcome(s3 / "a") == stored.outcome(s3 / "unbroken")
    assert stored.result(s3 / "a")["best_step"] in stored.steps(s3 / "a")
    model = stored.everything(s3 / "a/model")
    assert stored.everything(stored.local(tmp_path / "served")) == model
    assert hub.files("me/a").items() > model.items()
    assert framework.load("models:/m@champion", storage_url=s3.url).classes == framework.load("hf://me/a").classes
    assert {"logs/attempt-1.log", "logs/attempt-2.log"} <= stored.everything(s3 / "a/output").keys()
    assert b"Confusion matrix" in s3.get("a/report.html")
    assert "step 10/10" in done.err
    assert done.json["mlflow_run_id"]
    assert [message["status"] for message in listener.messages] == ["failed", "completed"]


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


IN_MEMORY = {}
"""What the planted components remember of each run, outside its checkpoints."""


@HOOKS.register_module("global_hook")
class GlobalHook(Hook):
    def after_step(self, run):
        self.seen = IN_MEMORY.setdefault(run.url, set())
        self.seen.add(run.step)

    def state_dict(self):
        return {"seen": sorted(getattr(self, "seen", ()))}


@TRAINERS.register_module("global_trainer")
class GlobalTrainer(XGBoostTrainer):
    def train(self, first_step, step_done):
        run_round = self._start_boosting(self._params).run_round
        seen = IN_MEMORY.setdefault(self.output_dir, set())
        for step in range(first_step, self._rounds):
            seen.add(step)
            if not step_done(run_round(sum(earlier < step for earlier in seen))):
                return


def test_the_suite_catches_a_hook_with_state_in_a_global(tmp_path):
    with pytest.raises(AssertionError, match="load_state_dict"):
        HookContract().test_it_survives_a_resume(["hooks.mine.type=global_hook"], tmp_path)


def test_the_suite_catches_a_trainer_with_state_in_a_global(few_flights, tmp_path):
    settings = [*few_flights, "trainer.type=global_trainer", "trainer.rounds=8", "trainer.params.subsample=0.6"]
    with pytest.raises(AssertionError, match="metrics of an unbroken run"):
        TrainerContract().test_a_resume_is_exact(settings, tmp_path)


@HOOKS.register_module("stopper")
class Stopper(Hook):
    def __init__(self, declares: str, at: int = 4):
        self._declares, self._at, self._step = declares, at, 0

    def after_step(self, run):
        self._step = run.step
        if run.step == self._at:
            run.request_stop()

    def identity(self):
        values = {"too little": 1, "a set": {self._at}, "its state": self._step, "its process": [self._at, os.getpid()]}
        return {"value": values[self._declares]} if self._declares in values else {}


@pytest.mark.parametrize(
    ("declares", "complaint"),
    [
        ("nothing", "must say so in `identity`"),
        ("too little", "hooks.mine.at=2 changes the model"),
        ("a set", "JSON values"),
        ("its state", "settings alone"),
        ("its process", "(?s)in a new process.*hooks.mine.value: was"),
    ],
)
def test_the_suite_catches_a_false_identity(few_flights, tmp_path, declares, complaint):
    suite = HookContract()
    suite.training = [*suite.training, *few_flights]
    settings = ["hooks.mine.type=stopper", f"hooks.mine.declares={declares}"]
    with pytest.raises(AssertionError, match=complaint):
        suite.test_it_declares_its_effect_on_the_model([*settings, "hooks.early_stopping.patience=20"], tmp_path)


@HOOKS.register_module("periodic")
class Periodic(Hook):
    def __init__(self, every: int = 1):
        self._every = every

    def after_step(self, run):
        self.is_due = run.step % self._every == 0

    def identity(self):
        return {"version": 1}


@pytest.mark.slow
def test_the_suite_passes_a_hook_that_fails_on_a_made_up_value(few_flights, tmp_path):
    suite = HookContract()
    suite.training = [*suite.training, *few_flights]
    suite.test_it_declares_its_effect_on_the_model(["hooks.mine.type=periodic"], tmp_path)


def test_the_suite_catches_a_trainer_that_restarts_its_seeds(few_flights, tmp_path, monkeypatch):
    def train(self, first_step, step_done):
        run_round = self._start_boosting(self._params).run_round
        number = 0
        while step_done(run_round(number)):
            number += 1

    monkeypatch.setattr(XGBoostTrainer, "train", train)
    settings = [*few_flights, "trainer.rounds=8", "trainer.params.subsample=0.6"]
    with pytest.raises(AssertionError, match="unbroken run"):
        TrainerContract().test_a_resume_is_exact(settings, tmp_path)


@pytest.mark.parametrize(("trainer", "extra"), [("mmcv", "mmcv"), ("xgboost_dask", "dask")])
def test_a_missing_extra_names_the_install_command(cli, monkeypatch, trainer, extra):
    monkeypatch.setattr("framework.core.errors.find_spec", lambda name: None)
    assert f"pip install 'durable-training[{extra}]'" in cli(f"trainer={trainer}", code=2).err


def test_the_xgboost_path_imports_no_other_engine(command, few_flights):
    done = command.start_python("-X", "importtime", "-m", "framework", *few_flights, "trainer.rounds=2").finish()
    assert "xgboost" in done.imported
    assert not done.imported & {"torch", "cv2", "dask", "distributed", "lightgbm", "mlflow", "huggingface_hub"}
