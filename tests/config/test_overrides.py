import shutil

import pytest
import yaml

from devtools import stored
from devtools.stored import local

EXPERIMENT = """\
# @package _global_
defaults:
  - override /retention: best
trainer:
  rounds: 7
  params: {max_depth: 2}
run:
  name: café
storage:
  url: from-experiment
"""


@pytest.fixture
def settings(cli, tmp_path):
    (tmp_path / "mine/experiment").mkdir(parents=True)
    (tmp_path / "mine/experiment/late.yaml").write_text(EXPERIMENT)
    return lambda *arguments: yaml.safe_load(cli("--config-dir", "mine", "--cfg", "job", *arguments).out)


@pytest.mark.parametrize("name", ["my data", "a=b", "set [1]", "été ☃", "a,b", "100%", "#1 (copy)", "it's"])
def test_paths_need_no_quoting(command, cli, penguins, tmp_path, name):
    (tmp_path / name).mkdir()
    shutil.copy(penguins, tmp_path / name / f"{name}.csv")
    places = [f"data.train={name}/{name}.csv", f"storage.url={name}/runs", f"run.work_dir={name}/w", f"run.name={name}"]
    (command if "=" in name or "é" in name else cli)(*places, "data.label=species", "trainer.rounds=2")
    assert stored.result(local(tmp_path / name / "runs") / name)["status"] == "finished"
    cli("task=predict", f"task.model={name}/runs/{name}", f"task.input={name}/{name}.csv", f"task.output={name}/o.csv")
    assert (tmp_path / name / "o.csv").exists()


def test_odd_names_on_s3(cli, s3, penguins):
    s3.put("données [1]/a=b +%.csv", penguins)
    cli("storage=s3", f"data.train={s3.url}/données [1]/a=b +%.csv", "data.label=sex", "run.name=é [*]")
    assert stored.result(s3 / "é [*]")["status"] == "finished"


def test_tuples_and_column_names_need_no_quoting(cli, flights, tmp_path):
    rows = flights[["temp", "seats", "day", "late"]].set_axis(["°C [air]", "a<b", "day, of month", "très tard"], axis=1)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    names = ["data.train=rows.csv", "data.label=très tard", "data.drop=['day, of month']", "trainer.rounds=2"]
    assert "2 numeric columns: °C [air], a<b" in cli(*names, "trainer.params.monotone_constraints=(1,0)").err


def test_later_wins(settings):
    composed = settings("+experiment=late")
    assert (composed["trainer"]["rounds"], composed["retention"]["keep_best"]) == (7, 1)
    assert composed["storage"]["url"] == "from-experiment"
    composed = settings("trainer.rounds=9", "retention=all", "storage=local", "trainer=xgboost", "+experiment=late")
    assert (composed["trainer"]["rounds"], composed["trainer"]["params"]) == (9, {"max_depth": 2})
    assert (composed["retention"], composed["storage"]["url"]) == ({"type": "rules", "keep_all": True}, "runs")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_yaml_saved_on_windows(settings, tmp_path, encoding):
    expected = settings("+experiment=late")
    (tmp_path / "mine/experiment/late.yaml").write_text(EXPERIMENT, encoding=encoding, newline="\r\n")
    assert settings("+experiment=late") == expected


@pytest.mark.usefixtures("settings")
def test_a_yaml_error_names_its_line(cli, tmp_path):
    (tmp_path / "mine/experiment/late.yaml").write_text(EXPERIMENT.replace("  rounds", "\trounds"))
    assert "late.yaml, line 5" in cli("--config-dir", "mine", "+experiment=late", code=2).err


@pytest.mark.parametrize("name", [[], ["run.name=depth"]])
def test_each_sweep_job_has_its_own_run_and_a_rerun_skips_them(cli, runs, few_flights, name):
    sweep = ["-m", *few_flights, *name, "trainer.rounds=2", "task.format=json"]
    first = cli(*sweep, "trainer.params.max_depth=2,3").json
    again = cli(*sweep, "trainer.params.max_depth=2,3,4")
    assert again.err.count("nothing to train") == 2
    assert [job["name"] for job in again.json[:2]] == [job["name"] for job in first]
    assert len(runs.folders()) == 3


def test_a_sweep_is_checked_before_its_first_job(cli, runs, few_flights):
    assert "trainer.rounds is 'x'" in cli("-m", *few_flights, "trainer.rounds=2,x", code=2).err
    assert not runs.files()


def test_an_experiment_may_begin_with_a_document_marker(cli, tmp_path):
    (tmp_path / "mine/experiment").mkdir(parents=True)
    (tmp_path / "mine/experiment/a.yaml").write_text("---\n# @package _global_\ntrainer: {rounds: 7}\n")
    assert "rounds: 7" in cli("--config-dir", "mine", "+experiment=a", "--cfg", "job").out


@pytest.mark.parametrize(
    ("preset", "group", "expected"),
    [
        ("retention: {keep_all: true}", "retention=last", {"type": "rules", "keep_last": 5}),
        ("defaults: [override /publishing: huggingface]\npublishing: {repo_id: a}", "publishing=none", {}),
        ("defaults: [override /miner: threshold]\nminer: {threshold: 0.1}", "miner=none", {}),
        (
            "defaults: [override /trainer: mmcv]\ntrainer: {epochs: 3}",
            "trainer=xgboost",
            {"rounds": 100, "epochs": None},
        ),
        (
            "defaults: [override /publishing: huggingface]\npublishing: {private: false}",
            "publishing=huggingface",
            {"private": False},
        ),
    ],
)
def test_a_group_on_the_command_line_replaces_another_kind(cli, tmp_path, preset, group, expected):
    (tmp_path / "mine/experiment").mkdir(parents=True)
    (tmp_path / "mine/experiment/a.yaml").write_text(f"# @package _global_\n{preset}\n")
    shown = cli("--config-dir", "mine", "+experiment=a", group, "--cfg", "job").out
    section = yaml.safe_load(shown)[group.partition("=")[0]]
    assert (
        {name: section.get(name) for name in expected} if "trainer" in group or "hugg" in group else section
    ) == expected
