import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest
import xgboost

from devtools import stored
from devtools.saboteur import sabotage
from framework import HOOKS, Hook

HEARD = []


@HOOKS.register_module("listener")
class Listener(Hook):
    def __init__(self):
        self.count = 0
        HEARD.clear()

    def before_run(self, run):
        HEARD.append(("before_run", run.step, self.count))

    def after_step(self, run):
        self.count += 1

    def after_checkpoint(self, run):
        HEARD.append(("after_checkpoint", run.stored_step, run.stored_step in stored.steps(run.folder)))

    def after_run(self, run):
        HEARD.append(("after_run", run.status, bool(run.folder.files("model"))))

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


def rounds_in(run):
    return xgboost.Booster(model_file=f"{run.path}/model/model.ubj").num_boosted_rounds()


def test_events_and_state_across_a_failure(cli, few_flights):
    settings = [*few_flights, "trainer.rounds=6", "hooks.checkpoint.every_n_steps=4", "+hooks.listener.type=listener"]
    assert "The hook 'saboteur' failed in after_step" in cli(*settings, *sabotage("raise", 6), code=1).err
    assert list(HEARD) == [("before_run", 0, 0), ("after_checkpoint", 4, True), ("after_run", "failed", False)]
    cli(*settings)
    assert list(HEARD) == [("before_run", 4, 4), ("after_checkpoint", 6, True), ("after_run", "finished", True)]


def test_early_stopping_exports_the_best_step(cli, runs, few_flights):
    cli(*few_flights, "run.name=a", "hooks.early_stopping.patience=4")
    result, best = stored.result(runs / "a"), min(stored.history(runs / "a"), key=lambda row: row["valid/logloss"])
    assert result["best_step"] == best["step"] == result["step"] - 4 == rounds_in(runs / "a")
    assert result["metrics"] == {"valid/logloss": best["valid/logloss"]}


def test_the_monitor_chooses_the_metric(cli, runs, few_flights):
    metrics = ["trainer.params.eval_metric=[auc,logloss]", "monitor.metric=valid/auc"]
    cli(*few_flights, "run.name=a", "hooks.early_stopping.patience=4", *metrics)
    best = max(stored.history(runs / "a"), key=lambda row: row["valid/auc"])
    assert stored.result(runs / "a")["best_step"] == best["step"]


def test_the_export_can_be_kept_current(command, runs, few_flights):
    command(*few_flights, "run.name=a", "hooks.export.every_n_steps=3", *sabotage("SIGKILL", 8), code=-9)
    assert rounds_in(runs / "a") == 6


def test_plain_progress_and_the_closing_summary(cli, runs, few_flights):
    done = cli(*few_flights, "run.name=a", "trainer.rounds=10", "hooks.progress.every_n_steps=4")
    assert re.findall(r"(?m)^step (\d+)/10", done.err) == ["1", "4", "8", "10"]
    assert re.search(r"step 8/10 .* left .*\nstep 10/10 .* stored step 10", done.err)
    assert f"Model: {runs.url}/a/model" in done.err
    assert "lost with the machine" in done.err
    assert not done.out


def test_a_terminal_gets_a_bar(few_flights, tmp_path):
    ours, theirs = pty.openpty()
    command, shown = [sys.executable, "-m", "framework", *few_flights, "trainer.rounds=10"], b""
    with subprocess.Popen(command, cwd=tmp_path, stderr=theirs, env={**os.environ, "TERM": "xterm"}) as process:
        os.close(theirs)
        with suppress(OSError), open(ours, "rb", buffering=0) as terminal:  # noqa: PTH123
            while chunk := terminal.read(4096):
                shown += chunk
    assert process.returncode == 0
    assert "━" in shown.decode()
    assert "stored step 10" in shown.decode()


@pytest.mark.parametrize(
    ("hook", "file"), [("export", "model/"), ("history", "metrics"), ("checkpoint", "checkpoints/")]
)
def test_a_hook_can_be_removed(cli, runs, few_flights, hook, file):
    cli(*few_flights, "run.name=with", "trainer.rounds=2")
    cli(*few_flights, "run.name=without", "trainer.rounds=2", f"hooks.{hook}=null")
    assert any(name.startswith(file) for name in stored.everything(runs / "with"))
    assert not any(name.startswith(file) for name in stored.everything(runs / "without"))
