"""Aliases beside the champion."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from framework.models.versions.registered_model import RegisteredModel, locate

QUICK = ("trainer.rounds=3", "hooks.report=null")


@pytest.fixture(scope="module")
def three_versions(cli_in, few_flights, tmp_path_factory):
    folder = tmp_path_factory.mktemp("aliases")
    for depth in (1, 2, 3):
        cli_in(folder, *few_flights, *QUICK, f"trainer.params.max_depth={depth}", "publishing=registry", "model.name=m")
    cli_in(folder, "task=promote", "model.name=m", "task.version=3")
    return folder / "runs"


@pytest.fixture
def move(cli, three_versions, tmp_path):
    shutil.copytree(three_versions, tmp_path / "runs")
    return lambda task, *more, code=0: cli(f"task={task}", "model.name=m", "task.format=json", *more, code=code)


def test_an_alias_moves_and_rolls_back_apart_from_the_champion(move, runs):
    champions = move("status").json["history"]
    for version in (1, 2, 2):
        moved = move("promote", f"task.version={version}", "task.alias=staging").json
    assert moved == {"name": "m", "champion": 3, "published": {}, "alias": "staging", "version": 2}
    written = {file.name: runs.get(f"models/m/aliases/{file.name}") for file in runs.files("models/m/aliases")}

    move("rollback", "task.alias=staging")

    assert locate("models:/m@staging", runs, "key")[1] == 1
    assert all(runs.get(f"models/m/aliases/{name}") == content for name, content in written.items())
    status = move("status").json
    assert (status["champion"], status["history"], status["aliases"]) == (3, champions, {"staging": 1})
    steps = [(entry["action"], entry["previous"], entry["version"]) for entry in status["alias_history"]["staging"]]
    assert steps == [("promoted by hand", None, 1), ("promoted by hand", 1, 2), ("rolled back", 2, 1)]
    assert "no earlier version under the alias 'staging'" in move("rollback", "task.alias=staging", code=2).err


def test_racing_promotions_leave_one_unbroken_history(move, runs):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda number: RegisteredModel(runs, "m").promote(number, "canary"), [1, 2, 3] * 4))

    entries = RegisteredModel(runs, "m").history("canary").entries
    assert [entry["previous"] for entry in entries] == [None, *(entry["version"] for entry in entries[:-1])]
    assert {entry["version"] for entry in entries} == {1, 2, 3}


def test_a_wrong_alias_is_named(cli, move, few_flights):
    move("promote", "task.version=1", "task.alias=staging")
    source = few_flights[0].replace("data.train", "task.input")

    assert "Did you mean 'staging'?" in cli("task=predict", "task.model=models:/m@stagin", source, code=2).err
    for alias in ("../versions", "Staging", "7", "''"):
        assert "cannot be an alias" in move("promote", "task.version=1", f"task.alias={alias}", code=2).err


def test_a_run_keeps_the_base_that_its_alias_named_at_first(cli, move, few_flights):
    command = (*few_flights, *QUICK, "trainer.base_model=models:/m@staging", "task.format=json")
    move("promote", "task.version=1", "task.alias=staging")
    first = cli(*command).json

    move("promote", "task.version=2", "task.alias=staging")

    again = cli(*command)
    assert "already finished" in again.err
    assert (again.json["name"], again.json["metrics"]) == (first["name"], first["metrics"])
