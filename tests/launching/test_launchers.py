"""Hydra's own joblib and submitit launchers, with real processes. Submitit runs on its local executor."""

import os
import re
import signal
from pathlib import Path

import pytest

from devtools import stored
from devtools.command import wait_for
from devtools.s3_server import KEY, SECRET
from devtools.saboteur import sabotage
from devtools.stored import local
from framework.runs.ledger import Ledger

JOBLIB = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
SUBMITIT = ["hydra/launcher=submitit_local"]
slow = pytest.mark.slow
BOTH = pytest.mark.parametrize("launcher", [JOBLIB, pytest.param(SUBMITIT, marks=slow)], ids=["joblib", "submitit"])
BOTH_SLOW = pytest.mark.parametrize("launcher", [JOBLIB, SUBMITIT], ids=["joblib", "submitit"])


@pytest.fixture
def base(few_flights):
    return [*few_flights, "trainer.rounds=8", "task.format=json"]


def outcomes(root):
    return {name: stored.outcome(root / name) for name in root.folders() if root.files(f"{name}/model")}


def has_checkpoints(runs, count):
    return sum(bool(stored.steps(runs / name)) for name in runs.folders()) >= count


@BOTH
def test_a_study_does_not_depend_on_the_launcher(command, cli, runs, base, tmp_path, launcher):
    study = ["task=tune", *base, "run.name=a", "task.trials=6", "task.batch=3", "trainer.params.eta=interval(0.01,0.3)"]
    study += ["trainer.params.subsample=0.5", "trainer.params.seed=${hydra:job.num}"]
    expected = cli(*study, "storage.url=serial").json
    done = command(*study, *launcher)
    assert done.json == expected
    assert "pruned" in {trial["state"] for trial in expected["trials"]}
    assert outcomes(runs) == outcomes(local(tmp_path / "serial"))
    assert ("[job 6] Trial 5" in done.err) == (launcher is JOBLIB)


@slow
def test_nor_on_which_trial_ends_first(command, cli, runs, base, tmp_path):
    study = ["task=tune", *base, "run.name=a", "task.trials=14", "task.batch=2", "trainer.params.eta=interval(0.01,1)"]
    running = command.start(*study, *JOBLIB, *sabotage("stall", 1, run="-trial-10"))
    wait_for(lambda: (tmp_path / "stalled").exists() and Ledger.latest(runs / "a-trial-11").closed)
    (tmp_path / "stalled").unlink()
    assert running.finish().json == cli(*study, "storage.url=serial").json


@slow
@BOTH_SLOW
def test_folds(command, cli, base, launcher):
    settings = ["task=cv", "task.folds=3", *base, "run.name=a"]
    assert command(*settings, *launcher).json == cli(*settings, "storage.url=serial").json
    assert len(list(command.folder.glob("multirun/*/*/[0-9]"))) == 3
    assert not list(command.folder.glob("multirun/*/*/.*.started"))


@slow
@BOTH_SLOW
@pytest.mark.parametrize("twins", ["retention=all,best", "trainer.params.nthread=1,2"])
def test_jobs_of_one_identity_get_the_runs_of_a_serial_sweep(command, cli, base, launcher, twins):
    settings = ["-m", *base, twins, "trainer.params.max_depth=2,3"]
    names = [job["name"] for job in command(*settings, *launcher).json]
    assert names == [job["name"] for job in cli(*settings, "storage.url=serial").json]
    assert len(set(names)) == 4


@pytest.mark.parametrize("launcher", [pytest.param(JOBLIB, marks=slow), SUBMITIT], ids=["joblib", "submitit"])
def test_exit_codes_come_back_and_no_secret_lands_in_a_file(command, s3, penguins, tmp_path, launcher):
    s3.put("penguins.csv", penguins)
    (tmp_path / "conf/experiment").mkdir(parents=True)
    experiment = "# @package _global_\nvars: {db_password: in-a-file-8191, plain: by-reference-7727}\n"
    (tmp_path / "conf/experiment/e.yaml").write_text(experiment)
    settings = [
        *("-m", "--config-dir", "conf", "+experiment=e", "storage=s3", "task.format=json", "trainer.rounds=2"),
        *(f"storage.options.key={KEY}", f"storage.options.secret={SECRET}", "vars.api_token=${vars.plain}"),
        f"data.train={s3.url.replace('://', f'://{KEY}:{SECRET}@')}/penguins.csv",
        "hydra.job.env_copy=[MY_TOKEN]",
        "data.label=species,${vars.db_password}",
    ]
    wrong = {"AWS_ACCESS_KEY_ID": "some-other-key", "AWS_SECRET_ACCESS_KEY": "some-other", "MY_TOKEN": "copied-5309x"}
    done = command(*settings, *launcher, env=wrong, code=2)
    assert [job["status"] for job in done.json] == ["finished"]
    assert re.search(r"Job 2: .*no column '\*\*\*'", done.err)

    written = stored.everything(local(tmp_path / "multirun"))
    assert {Path(name).name for name in written} >= {"multirun.yaml", "overrides.yaml", "hydra.yaml"}
    assert any(name.endswith("_result.pkl") for name in written) == (launcher is SUBMITIT)
    traces = b"".join([*written.values(), *stored.everything(s3).values(), done.out.encode(), done.err.encode()])
    secrets = (SECRET, "in-a-file-8191", "by-reference-7727", "copied-5309x")
    assert not [secret for secret in secrets if secret.encode() in traces]


@pytest.mark.parametrize(
    "setting",
    [
        "additional_parameters.api_token=in-launcher-4471",
        "setup=['export DB_PASSWORD=in-launcher-4472']",
        "setup=['login ${oc.env:MY_TOKEN}']",
        "comment=${vars.api_token}",
    ],
)
def test_a_secret_among_the_launchers_own_settings_is_refused(cli, tmp_path, monkeypatch, setting):
    monkeypatch.setenv("MY_TOKEN", "in-launcher-4473")
    settings = ["hydra/launcher=submitit_slurm", f"hydra.launcher.{setting}", "vars.api_token=in-launcher-4474"]
    assert "hydra.launcher holds a secret" in cli("task=cv", *settings, "hydra.run.dir=out", code=2).err
    assert "hydra.launcher holds a secret" in cli("-m", *settings, code=2).err
    assert b"in-launcher" not in b"".join(stored.everything(local(tmp_path)).values())


def test_a_launcher_that_starts_no_job_is_a_mistake_in_the_settings(cli, base):
    setup = "hydra.launcher.setup=['export API_TOKEN=$(cat file)']"
    for launcher in (["hydra/launcher=submitit_slurm", setup], [JOBLIB[0], "hydra.launcher.n_jobs=0"]):
        assert "hydra.launcher could not start a job" in cli("-m", *base, *launcher, code=2).err


@pytest.mark.parametrize(
    ("launcher", "number", "to_group"),
    [
        (JOBLIB, signal.SIGTERM, False),
        pytest.param([JOBLIB[0], "hydra.launcher.n_jobs=4"], signal.SIGINT, True, marks=slow),
        pytest.param([JOBLIB[0], "hydra.launcher.n_jobs=1"], signal.SIGHUP, False, marks=slow),
        pytest.param(SUBMITIT, signal.SIGTERM, False, marks=slow),
        pytest.param(SUBMITIT, signal.SIGINT, False, marks=slow),
    ],
)
def test_a_signal_reaches_the_jobs_and_they_save(command, runs, base, launcher, number, to_group):
    settings = ["-m", *base, "trainer.rounds=1000000", "hooks.checkpoint.every_seconds=1", "data.seed=1,2,3"]
    at_once = int(launcher[-1].partition("n_jobs=")[2] or 3)
    running = command.start(*settings, *launcher)
    wait_for(lambda: has_checkpoints(runs, min(at_once, 3)))
    (os.killpg if to_group else os.kill)(running.process.pid, number)
    jobs = running.finish(128 + number).json
    assert len(jobs) == len(runs.folders()) == min(at_once, 3)
    for job in jobs:
        assert (job["status"], job["step"]) == ("interrupted", stored.steps(runs / job["name"])[-1])


@slow
def test_a_killed_command_leaves_no_job_in_the_way_of_its_rerun(command, runs, base):
    settings = ["-m", *base, "trainer.rounds=1000000", "hooks.checkpoint.every_seconds=1", "data.seed=1,2", *JOBLIB]
    running = command.start(*settings)
    wait_for(lambda: has_checkpoints(runs, 2))
    running.process.kill()
    again = command.start(*settings)
    again.wait_for_line(r"(?s)Resuming.*Resuming")
    assert "Another process" not in again.err


@pytest.mark.slow
def test_a_requeued_trial_saves_first_and_resumes(command, cli, base, tmp_path):
    study = ["task=tune", *base, "run.name=a", "task.trials=1", "trainer.params.eta=interval(0.01,1)"]
    assert command(*study, *SUBMITIT, *sabotage("SIGUSR2", 3)).json == cli(*study, "storage.url=serial").json
    logs = "".join(path.read_text() for path in tmp_path.glob("multirun/*/*/.submitit/*/*_log.*"))
    assert "Requeued job" in logs
    assert "a-trial-0 from step 3 (attempt 2)" in logs


@slow
@BOTH_SLOW
def test_a_lost_job_is_no_failed_trial(command, cli, base, launcher):
    study = ["task=tune", *base, "run.name=a", "task.trials=2", "task.batch=2", "trainer.params.eta=interval(0.01,1)"]
    lost = command(*study, *launcher, *sabotage("SIGKILL", 3, run="-trial-1"), code=1)
    assert "Run the same command again" in lost.err
    assert "Traceback" not in lost.err
    assert command(*study, *launcher).json == cli(*study, "storage.url=serial").json


@BOTH
def test_a_study_stops_if_its_file_is_edited_meanwhile(command, cli, base, tmp_path, launcher):
    file = tmp_path / "conf/experiment/e.yaml"
    file.parent.mkdir(parents=True)
    original = "# @package _global_\ntrainer: {params: {max_depth: 2}}\nvars: {db_password: first-one-8191}\n"
    study = ["--config-dir", "conf", "+experiment=e", "task=tune", *base, "run.name=a", "task.trials=2"]
    study.append("trainer.params.eta=interval(0.01,1)")
    file.write_text(original)
    running = command.start(*study, *launcher, *sabotage("stall", 1, run="-trial-0"))
    wait_for((tmp_path / "stalled").exists)
    file.write_text(original.replace("max_depth: 2", "max_depth: 3"))
    (tmp_path / "stalled").unlink()
    assert "A YAML file has changed since the command started" in running.finish(2).err
    assert [trial["number"] for trial in cli("task=status", "run.name=a", "task.format=json").json["trials"]] == [0]

    file.write_text(original)
    assert cli(*study).json == cli(*study, "storage.url=serial").json


@slow
def test_a_storage_failure_in_a_job_is_exit_3_and_starts_no_further_job(command, s3, link, base):
    link.rule = lambda request: "denied" if request.method == "PUT" else None
    done = command("-m", *base, "storage=s3", "data.seed=range(8)", *JOBLIB, code=3)
    assert done.err.count("Not started, since storage has failed") >= 5
