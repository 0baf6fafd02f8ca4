"""The manifests and the script of docs/clusters.md, against the real command.

No scheduler runs here. Shell scripts stand in for Slurm's `srun` and `scontrol`.
"""

import os
import re
import signal
import sys
from pathlib import Path

import pytest
import yaml

from devtools import stored
from devtools.saboteur import sabotage
from framework import ConfigError, FrameworkError, StorageError, TakenOverError
from framework.core.errors import Interrupted

PAGE = (Path(__file__).parents[2] / "docs/clusters.md").read_text()
FILES = dict(re.findall(r'^```\w+ title="(.+?)"\n(.*?)^```', PAGE, re.DOTALL | re.MULTILINE))
JOB = yaml.safe_load(FILES["job.yaml"])["spec"]
CRON_JOB = yaml.safe_load(FILES["cronjob.yaml"])["spec"]["jobTemplate"]["spec"]
SAVED = {Interrupted(each).exit_code for each in (signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, signal.SIGTERM)}


def container_of(job):
    [container] = job["template"]["spec"]["containers"]
    return container


def codes(job, action):
    """The exit codes of the job's container that lead to this action."""
    rules = [rule.get("onExitCodes") for rule in job["podFailurePolicy"]["rules"] if rule["action"] == action]
    ours = {"containerName": container_of(job)["name"], "operator": "In"}
    return {code for rule in rules if rule and rule.items() >= ours.items() for code in rule["values"]}


def test_the_policies_have_our_exit_codes():
    assert codes(JOB, "Ignore") == codes(CRON_JOB, "Ignore") == SAVED
    assert codes(JOB, "FailJob") == {ConfigError.exit_code, TakenOverError.exit_code}
    counted = f"that no rule matches: {FrameworkError.exit_code}, {StorageError.exit_code} and {128 + signal.SIGKILL}"
    assert counted in FILES["job.yaml"]


def test_the_manifests_commands_train_and_learn(cli, s3, flights, tmp_path):
    def run(job):
        container = container_of(job)
        assert container["command"] == ["python", "-m", "framework"]
        [mount] = container["volumeMounts"]
        here = [
            each.replace("s3://bucket", s3.url).replace(mount["mountPath"], str(tmp_path)) for each in container["args"]
        ]
        done = cli(*here, "task.format=json")
        assert "does not use" not in done.err
        return done.json

    rows = flights[::10].to_parquet(index=False)
    s3.put("flights.parquet", rows)
    assert run(JOB)["status"] == "finished"

    run(CRON_JOB)  # an empty inbox is no failure
    assert not s3.files("runs/models")
    s3.put("inbox/first.parquet", rows)
    run(CRON_JOB)
    cli(
        "task=evaluate", "task.models=models:/late@champion", f"storage.url={s3.url}/runs", f"task.input={s3.url}/inbox"
    )


@pytest.fixture
def sbatch(command, tmp_path):
    """Runs the script once. It returns what `scontrol` was asked to requeue."""

    def sbatch(*arguments, code, srun='shift; exec "$@"', preempted="None", restarts=0):
        scontrol = f'if [ "$1" = requeue ]; then echo "$2" >> requeued; else echo "  PreemptTime={preempted}"; fi'
        (tmp_path / "bin").mkdir(exist_ok=True)
        for name, text in {"srun": srun, "scontrol": scontrol}.items():
            (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
            (tmp_path / "bin" / name).chmod(0o755)
        (tmp_path / "train.sbatch").write_text(FILES["train.sbatch"])
        (tmp_path / "requeued").write_text("")
        variables = {"SLURM_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "4"}
        variables |= {"SLURM_RESTART_COUNT": str(restarts)} if restarts else {}
        variables["PATH"] = f"{tmp_path / 'bin'}:{Path(sys.executable).parent}:{os.environ['PATH']}"
        command.python = "bash"
        command.start_python("train.sbatch", *arguments, env=variables).finish(code)
        return (tmp_path / "requeued").read_text().split()

    return sbatch


def test_the_script_requeues_at_its_signal_and_resumes_to_the_same_model(sbatch, cli, few_flights, runs):
    [name] = re.findall(r"^#SBATCH --signal=(\w+)@", FILES["train.sbatch"], re.MULTILINE)
    training = [*few_flights, "trainer.rounds=12", "trainer.params.subsample=0.7"]
    submitted = [*training, "run.name=requeued", *sabotage(f"SIG{name}", 5)]
    assert sbatch(*submitted, code=138) == ["7"]
    assert stored.steps(runs / "requeued") == [5]
    assert sbatch(*submitted, code=0, restarts=1) == []
    cli(*training, "run.name=unbroken")
    assert stored.outcome(runs / "requeued") == stored.outcome(runs / "unbroken")


@pytest.mark.parametrize(
    ("code", "job", "is_requeued"),
    [
        (FrameworkError.exit_code, {}, False),
        (ConfigError.exit_code, {}, False),
        (StorageError.exit_code, {}, True),
        (TakenOverError.exit_code, {}, False),
        (143, {}, False),
        (143, {"preempted": "2026-01-05T10:00:00"}, True),
        (138, {"restarts": 49}, True),
        (138, {"restarts": 50}, False),
    ],
)
def test_which_ends_the_script_requeues(sbatch, code, job, is_requeued):
    assert sbatch(code=code, srun=f"exit {code}", **job) == (["7"] if is_requeued else [])
