"""Each format's runs and models keep the rules that they were made under. `tests/data/README.md` has the commands."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import framework
from devtools import stored

DATA = Path(__file__).parents[1] / "data"
READING = ["data.train=visits.csv", "data.label=y", "data.missing=[-999]", "data.text_columns=[store]"]
SETTINGS = [*READING, "trainer.params.monotone_constraints.x=1", "trainer.rounds=6"]


@pytest.fixture(params=[1, 2], autouse=True)
def version(request, tmp_path):
    shutil.copytree(DATA / f"format-{request.param}-visits", tmp_path, dirs_exist_ok=True)
    shutil.copy(DATA / "visits.csv", tmp_path)
    return request.param


@pytest.fixture
def name(runs, version):
    [name] = runs.folders()
    return name


@pytest.mark.parametrize("is_named", [False, True])
def test_the_same_command_finds_its_run_and_ends_it(cli, runs, tmp_path, name, is_named):
    settings = [*SETTINGS, *([f"run.name={name}"] if is_named else [])]
    assert "from step 3 " in cli(*settings).err
    unbroken = stored.local(tmp_path / "unbroken") / name
    assert stored.history(runs / name) == [pytest.approx(row) for row in stored.history(unbroken)]
    assert runs.get(f"{name}/model/schema.json") == unbroken.get("model/schema.json")
    assert "already finished" in cli(*settings).err
    cli("task=status", "task.verify=true")


@pytest.mark.parametrize(
    "change",
    [
        "trainer.params.eta=0.1",
        "trainer.rounds=7",
        "data.timezone=Asia/Tokyo",
        "data.missing=[1]",
        "data.missing=[-999,77]",
    ],
)
def test_another_command_gets_a_run_of_today(cli, runs, name, change):
    new = cli(*SETTINGS, change, "task.format=json").json["name"]
    assert new != name
    assert json.loads(runs.get(f"{new}/model/schema.json"))["format"] == 2


def test_another_setting_under_its_name_is_refused(cli, name):
    err = cli(*SETTINGS, f"run.name={name}", "trainer.params.eta=0.1", code=2).err
    assert [line.strip() for line in err.splitlines() if ": was " in line] == [
        "trainer.params.eta: was not set, now 0.1"
    ]


def test_another_missing_value_under_its_name_is_refused(cli, name):
    assert "missing: was [" in cli(*SETTINGS, f"run.name={name}", "data.missing=[-999,77]", code=2).err


@pytest.mark.parametrize("reference", ["{}", "{}@6", "unbroken/{}/model", "models:/visits@champion"])
def test_the_model_predicts_as_it_did_with_its_missing_values(tmp_path, monkeypatch, name, reference):
    monkeypatch.chdir(tmp_path)
    predicted = framework.load(reference.format(name), storage_url="unbroken").predict("visits.csv").to_pandas()
    pd.testing.assert_frame_equal(predicted, pd.read_csv("predictions.csv"), check_dtype=False, atol=1e-4)


def test_evaluating_the_model_uses_its_missing_values(cli, name):
    evaluate = ["task=evaluate", f"task.models=unbroken/{name}", "task.input=visits.csv", "task.format=json"]
    assert cli(*evaluate).json == cli(*evaluate, "data.missing=[-999]").json != cli(*evaluate, "data.missing=[]").json


def test_a_run_that_continues_from_the_model_keeps_its_terms(cli, runs, version, name):
    cli(*READING[:2], f"trainer.base_model=unbroken/{name}", "trainer.rounds=2", "run.name=more")
    schema = json.loads(runs.get("more/model/schema.json"))
    assert (schema["format"], schema["constraints"]) == (2, {"monotone_constraints": {"x": 1}})
    assert schema["conventions"]["missing"] == ["-999"]
    assert schema["conventions"]["dates"]["when"]["zone"] == {1: "UTC", 2: None}[version]
    assert schema["conventions"]["matches_by_value"] == (version == 2)


def test_another_spelling_of_a_missing_value_matches_or_gets_a_warning(cli, tmp_path, version, name):
    rows = pd.read_csv(tmp_path / "visits.csv", dtype=str)
    rows.replace({"x": {"-999": "-999.0"}}).to_csv(tmp_path / "respelled.csv", index=False)
    evaluate = ["task=evaluate", f"task.models=unbroken/{name}", "task.format=json"]
    plain, respelled = (cli(*evaluate, f"task.input={file}.csv") for file in ("visits", "respelled"))
    if version == 1:
        assert "add that spelling to data.missing" in respelled.err
    else:
        assert respelled.json["models"] == plain.json["models"]
