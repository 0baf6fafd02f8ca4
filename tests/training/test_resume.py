"""A run that is killed, and resumed on an empty disk, ends exactly as an unbroken one."""

import shutil

import pytest

from devtools import stored
from devtools.saboteur import sabotage

SAMPLING = "subsample=0.7 colsample_bytree=0.8 colsample_bynode=0.7"
MODELS = {
    "sampling": (SAMPLING, ""),
    "rows only": ("subsample=0.5", ""),
    "multiclass": (SAMPLING, "data.label=origin"),
    "dart": (f"booster=dart rate_drop=0.3 {SAMPLING}", ""),
    "early stopping": (f"eta=0.1 {SAMPLING}", "hooks.early_stopping.patience=12"),
    "dart, early stopping": ("booster=dart rate_drop=0.1", "hooks.early_stopping.patience=14"),
}
MORE_MODELS = {
    "plain": ("", ""),
    "absolute error": (f"objective=reg:absoluteerror {SAMPLING}", "data.label=distance"),
    "approx": (f"tree_method=approx {SAMPLING}", ""),
    "forest": (f"num_parallel_tree=3 {SAMPLING}", ""),
    "leaf-wise": (f"grow_policy=lossguide max_leaves=9 {SAMPLING}", ""),
    "ranking": (SAMPLING, "data.group=dest"),
    "weights": (SAMPLING, "data.weight=distance"),
    "linear": ("booster=gblinear updater=coord_descent", "data.drop=[carrier,origin,dest,manufacturer]"),
}


def overrides(params, others):
    return ["trainer.rounds=40", *(f"trainer.params.{param}" for param in params.split()), *others.split()]


@pytest.mark.parametrize(
    ("name", "interval"),
    [
        *(
            pytest.param(name, interval, marks=[] if name in ("sampling", "early stopping") else pytest.mark.slow)
            for name, interval in zip(MODELS, [1, 2, 3, 1, 4, 5], strict=True)
        ),
        *(pytest.param(name, 2, marks=pytest.mark.slow) for name in MORE_MODELS),
    ],
)
def test_sigkill_at_several_rounds(command, cli, s3, few_flights, tmp_path, name, interval):
    settings = [*few_flights, "storage=s3", *overrides(*(MODELS | MORE_MODELS)[name])]
    cli(*settings, "run.name=unbroken")
    command.defaults = [*settings, "run.name=killed", f"hooks.checkpoint.every_n_steps={interval}"]
    command(*sabotage("SIGKILL", 7), code=-9)
    shutil.rmtree(tmp_path / ".framework")
    assert f"from step {6 // interval * interval} " in command(*sabotage("SIGKILL", 14, drained=False), code=-9).err
    shutil.rmtree(tmp_path / ".framework")
    assert "Resuming" in command().err
    assert stored.outcome(s3 / "killed") == stored.outcome(s3 / "unbroken")
    assert stored.result(s3 / "killed")["stopped_early"] == ("early stopping" in name)


@pytest.mark.parametrize("name", MORE_MODELS)
def test_a_failure_in_other_kinds_of_model(cli, runs, few_flights, name):
    settings = [*few_flights, *overrides(*MORE_MODELS[name]), "hooks.checkpoint.every_n_steps=3"]
    cli(*settings, "run.name=unbroken")
    cli(*settings, "run.name=broken", *sabotage("raise", 17), code=1)
    assert "from step 15 " in cli(*settings, "run.name=broken").err
    assert stored.outcome(runs / "broken") == stored.outcome(runs / "unbroken")


def test_a_kill_under_the_timer_and_other_threads(command, cli, runs, few_flights):
    settings = [*few_flights, *overrides(SAMPLING, "hooks.checkpoint.every_seconds=0")]
    cli(*settings, "run.name=unbroken")
    command(*settings, "run.name=killed", *sabotage("SIGKILL", 20), code=-9)
    assert "Resuming" in command(*settings, "run.name=killed", "trainer.params.nthread=3").err
    assert stored.outcome(runs / "killed") == stored.outcome(runs / "unbroken")


def test_a_base_model_is_continued_and_left_alone(cli, runs, few_flights):
    settings = [*few_flights, *overrides(SAMPLING, "hooks.checkpoint.every_n_steps=2")]
    cli(*settings, "run.name=whole", "trainer.rounds=25")
    cli(*settings, "run.name=base", "trainer.rounds=10")
    before = stored.everything(runs / "base")
    settings += ["run.name=more", "trainer.base_model=runs/base", "trainer.rounds=15"]
    cli(*settings, *sabotage("raise", 8), code=1)
    cli(*settings)
    assert stored.outcome(runs / "more")["model"] == stored.outcome(runs / "whole")["model"]
    assert stored.result(runs / "more")["step"] == 15
    assert stored.everything(runs / "base") == before


def test_a_copied_run_resumes_elsewhere(cli, runs, s3, few_flights):
    settings = [*few_flights, *overrides(SAMPLING, "hooks.checkpoint.every_n_steps=2")]
    cli(*settings, "run.name=unbroken")
    cli(*settings, "run.name=here", *sabotage("raise", 25), code=1)
    for name, content in stored.everything(runs / "here").items():
        s3.put(f"there/{name}", content)
    assert "from step 24 " in cli(*settings, "storage=s3", "run.name=there").err
    assert stored.outcome(s3 / "there") == stored.outcome(runs / "unbroken")


def test_another_xgboost_version_warns(cli, few_flights, monkeypatch):
    cli(*few_flights, "run.name=a", "trainer.rounds=3")
    assert "may differ" not in cli(*few_flights, "run.name=a", "trainer.rounds=4").err
    monkeypatch.setattr("xgboost.__version__", "3.99.0")
    assert "and this is 3.99.0" in cli(*few_flights, "run.name=a", "trainer.rounds=5").err
