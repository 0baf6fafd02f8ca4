"""`run.from`: reproducing and forking a stored run."""

import shutil
from pathlib import Path

import pytest
import yaml

from devtools.saboteur import sabotage
from framework.config import Composer
from framework.runs import provenance, status
from framework.runs.deletion_mark import Mark

DATA = Path(__file__).parents[1] / "data"
SMALL = ("data.train=penguins.csv", "data.label=species", "trainer.rounds=3", "hooks.report=null")
SOURCE = (*SMALL, "data.drop=[year]", "trainer.params.max_depth=2", "trainer.params.subsample=0.7", "retention=all")


@pytest.fixture(autouse=True)
def penguins(tmp_path):
    return Path(shutil.copy(DATA / "penguins.csv", tmp_path))


@pytest.fixture(scope="module")
def trained(cli_in, tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    shutil.copy(DATA / "penguins.csv", folder)
    cli_in(folder, *SOURCE, "run.name=007", "run.tags.stage=live", "publishing=registry", "model.name=m")
    return folder / "runs"


@pytest.fixture
def source(trained, tmp_path):
    """The finished run `007`, which has published version 1 of `m`."""
    return Path(shutil.copytree(trained, tmp_path / "runs")) / "007"


@pytest.fixture
def composed(cli, source):
    return lambda *arguments: yaml.safe_load(cli("run.from=007", *arguments, "--cfg", "job").out)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def model(run):
    return run.get("model/model.ubj") or pytest.fail(f"{run} has no model")


def edit(source, **sections):
    settings = yaml.safe_load((source / "config.yaml").read_text())
    for name, values in sections.items():
        settings[name] |= values
    (source / "config.yaml").write_text(yaml.safe_dump(settings))


def test_a_copy_has_the_same_model_and_leaves_all_else_alone(cli, runs, source, tmp_path):
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/config.yaml").write_text("trainer: {params: {eta: 0.9}}\nhooks: {early_stopping: {patience: 1}}")
    before = contents(tmp_path / "runs")
    done = cli("--config-dir", "conf", "run.from=007", "run.name=copy")

    assert model(runs / "copy") == model(runs / "007")
    assert "It had publishing" in done.err
    assert "differ" not in done.err
    assert {
        path: content for path, content in contents(tmp_path / "runs").items() if "copy" not in path.parts
    } == before
    assert provenance.tags(runs / "copy") == {}
    assert status.settings(runs / "copy")["run"]["from"] == "007"


def test_a_fork_is_the_run_that_the_longer_command_trains(cli, runs, source):
    changes = ("trainer.params.max_depth=4", "trainer.rounds=4")
    assert "differs from 007 in trainer.params.max_depth." in cli("run.from=007", "run.name=fork", *changes).err
    cli(*SOURCE, *changes, "run.name=typed")
    assert model(runs / "fork") == model(runs / "typed") != model(runs / "007")


@pytest.mark.slow
def test_the_source_may_lie_in_another_storage(cli, runs, s3):
    cli(*SOURCE, "storage=s3", "run.name=a")
    cli(f"run.from={s3.url}/a/", "run.name=here")
    cli("run.from=a", f"storage.url={s3.url}", "run.name=there")
    assert model(runs / "here") == model(s3 / "there") == model(s3 / "a")


def test_the_source_is_never_the_run_that_is_trained(cli, runs, tmp_path):
    name = cli(*SOURCE, "task.format=json").json["name"]
    before = contents(tmp_path / "runs" / name)
    for naming in ([], [f"run.name={name}", "trainer.rounds=9"]):
        assert "Add a new run.name" in cli(f"run.from={name}", *naming, code=2).err
    swept = cli("-m", f"run.from={name}", "trainer.params.max_depth=2,3", "run.tags.a=b", "task.format=json").json
    assert swept[0]["name"] == f"{name}-2"
    assert model(runs / swept[0]["name"]) == model(runs / name) != model(runs / swept[1]["name"])
    assert contents(tmp_path / "runs" / name) == before


def test_groups_and_files_of_the_command_win(composed, tmp_path):
    (tmp_path / "conf/experiment").mkdir(parents=True)
    (tmp_path / "conf/experiment/long.yaml").write_text("# @package _global_\ntrainer: {rounds: 100}")
    assert composed()["retention"] == {"type": "rules", "keep_all": True}
    assert composed("retention=last")["retention"] == {"type": "rules", "keep_last": 5}
    assert composed("trainer=xgboost")["trainer"] == composed()["trainer"]
    assert composed("~trainer.params.subsample")["trainer"]["params"] == {"max_depth": 2}
    longer = composed("--config-dir", "conf", "experiment=long")["trainer"]
    assert (longer["rounds"], longer["params"]["max_depth"]) == (100, 2)
    good = composed("preset=good")
    assert (good["trainer"]["rounds"], good["trainer"]["params"]["max_depth"]) == (5000, 2)
    assert good["hooks"]["early_stopping"]["patience"] == 100


def test_a_file_may_name_the_source_and_what_to_change(cli, source, tmp_path):
    (tmp_path / "fork.yaml").write_text("run: {from: '007'}\ntrainer: {params: {eta: 0.5}}")
    shutil.move(tmp_path / "runs", tmp_path / "moved")
    shown = yaml.safe_load(cli("-cd", ".", "-cn", "fork", "storage.url=moved", "--cfg", "job").out)
    assert shown["trainer"]["params"] == {"max_depth": 2, "subsample": 0.7, "eta": 0.5}


@pytest.mark.slow
def test_another_trainer_keeps_only_the_keys_that_fit(cli, runs, composed):
    assert composed("trainer=xgboost_dask")["trainer"]["params"] == {"max_depth": 2, "subsample": 0.7}
    pytest.importorskip("framework_lightgbm")
    cli("run.from=007", "trainer=lightgbm", "run.name=light")
    trainer = status.settings(runs / "light")["trainer"]
    assert (trainer["type"], trainer["rounds"], trainer["params"]) == ("lightgbm", 3, {})
    cli("run.from=light", "run.name=again")
    assert status.settings(runs / "again")["trainer"] == trainer


def test_the_stored_direction_does_not_outlive_its_metric(composed):
    assert composed()["monitor"] == {"metric": "valid/mlogloss", "mode": "min"}
    assert composed("monitor.metric=valid/auc")["monitor"] == {"metric": "valid/auc", "mode": None}
    assert composed("data.label=body_mass_g")["monitor"] == {"metric": None, "mode": None}


def test_hooks_that_reach_outside_are_left_out(cli, composed, source):
    outward = {
        "tell": {"type": "webhook", "url": "***"},
        "deliver": {"type": "deliver", "destination": "live"},
        "mirror": {"type": "sync", "destination": "mirror"},
    }
    edit(source, hooks=outward)
    settings = composed()
    assert not settings["hooks"].keys() & outward.keys()
    assert (settings["publishing"], settings["hooks"]["report"]) == ({}, None)


def test_masked_secrets_are_asked_for_by_name(cli, runs):
    cli(*SMALL, "run.name=a", "data.options.key=zq1", "data.options.secret=zq2")
    assert "secrets in data.options.key, data.options.secret" in cli("run.from=a", code=2).err
    assert "secrets in data.options.secret." in cli("run.from=a", "data.options.key=zq1", code=2).err
    assert "secrets in data.options.key," in cli("run.from=a", "data.options.key=***", code=2).err
    cli("run.from=a", "run.name=b", "data.options.key=zq1", "~data.options.secret")
    assert model(runs / "b") == model(runs / "a")


def test_stored_text_is_never_interpolated(source, tmp_path, monkeypatch):
    names = ["${oc.env:HOME}", "a\\${b}", "c\\d"]
    edit(source, data={"drop": names})
    monkeypatch.chdir(tmp_path)
    settings = Composer().settings({"run.from": "007", "trainer.rounds": 9})
    assert (settings["data"]["drop"], settings["trainer"]["rounds"]) == (names, 9)


def test_a_variable_that_has_lost_its_references_is_reported(cli, source):
    assert "unused: vars.depth" in cli("run.from=007", "vars.depth=3", "--cfg", "job").err


@pytest.mark.slow
def test_the_base_model_stays_the_champion_of_that_time(cli, runs, source):
    onward = (*SOURCE, "trainer.base_model=models:/m@champion")
    cli(*onward, "run.name=second", "publishing=registry", "model.name=m")
    cli(*onward, "run.name=third")
    cli("run.from=second", "run.name=copy")
    assert model(runs / "copy") == model(runs / "second") != model(runs / "third")


def test_changed_data_is_reported(cli, source, penguins):
    assert "has changed" not in cli("run.from=007", "data.drop=[]").err
    penguins.write_text("".join(penguins.read_text().splitlines(keepends=True)[:-4]))
    assert "data.train has changed since 007 was trained" in cli("run.from=007").err


@pytest.mark.slow
def test_a_study_stands_for_its_winner_and_can_start_from_a_run(cli, runs, source):
    cli("run.from=007", "task=tune", "task.trials=2", "run.name=s", "trainer.params.eta=0.1,0.5")
    cli("run.from=s", "run.name=copy")
    settings = status.settings(runs / "copy")
    assert settings["trainer"]["params"] == {"max_depth": 2, "subsample": 0.7, "eta": 0.5}
    assert model(runs / "copy") == model(runs / settings["run"]["from"])


@pytest.mark.slow
def test_cross_validating_a_runs_settings(cli, source):
    folds = ("task=cv", "task.folds=2", "task.format=json")
    assert cli("run.from=007", *folds, "run.name=f").json["mean"] == cli(*SOURCE, *folds).json["mean"]


def test_a_run_of_format_1(cli, runs):
    old = DATA / "format-1/runs/finished"
    done = cli(f"run.from={old}", "run.name=copy", "task.format=json")
    assert "has changed" not in done.err
    assert done.json["metrics"] == pytest.approx(yaml.safe_load((old / "result.json").read_text())["metrics"])


def test_what_cannot_be_forked_is_refused(cli, source):
    assert "Did you mean '007'?" in cli("run.from=0007", code=2).err
    assert "takes a run, and not a model" in cli("run.from=models:/m@champion", code=2).err
    assert "run.from begins with" in cli("run.from=s3:/bucket/a", code=2).err
    assert "a program of its own" in cli(f"run.from={DATA}/format-2-own-loop/runs/run", code=2).err
    assert "cannot undo a preset" in cli("run.from=007", "preset=none", code=2).err
    edit(source, task={"type": "incremental"})
    assert "Add data.train" in cli("run.from=007", code=2).err
    (source / "config.yaml").write_text("data: [")
    assert "missing or damaged" in cli("run.from=007", code=2).err


@pytest.mark.slow
def test_launched_jobs_start_from_their_sources(command, runs, source):
    command("run.from=007", "run.name=deep", "trainer.params.max_depth=5")
    launcher = ("hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
    copies = command("-m", "run.from=007,deep", *launcher, "task.format=json").json
    assert [model(runs / copy["name"]) for copy in copies] == [model(runs / "007"), model(runs / "deep")]


def test_a_half_deleted_run_is_no_source(cli, runs, source):
    Mark().write(runs / "007")

    assert "half deleted" in cli("run.from=007", "run.name=copy", code=2).err


def test_a_fork_keeps_its_source_as_it_first_found_it(cli, runs, source):
    fork = ("run.from=007", "run.name=fork", "task.format=json")
    cli(*fork, *sabotage("SIGTERM", 2), code=143)
    unbroken = model(runs / "007")
    cli(*SOURCE, "run.name=007", "trainer.rounds=30")

    steps = cli(*fork).json["step"]

    assert model(runs / "fork") == unbroken != model(runs / "007")
    cli("task=delete", "run.name=007", "task.confirm=true")
    assert "already finished" in cli(*fork).err
    assert cli(*fork, f"trainer.rounds={steps + 1}").json["step"] == steps + 1
    assert "no run 'other'" in cli("run.from=other", "run.name=fork", code=2).err


def test_a_stored_source_of_format_1_stands_in_for_the_run(cli, runs, trained, tmp_path):
    shutil.copytree(DATA / "format-1-fork", tmp_path / "runs/fork")

    cli("run.from=007", "run.name=fork")

    assert model(runs / "fork") == (trained / "007/model/model.ubj").read_bytes()
