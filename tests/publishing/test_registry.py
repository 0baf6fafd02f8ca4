import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import framework
from devtools import stored
from devtools.saboteur import sabotage
from framework import StorageError
from framework.models.versions.registered_model import RegisteredModel
from framework.testing import FaultyStorage

REGISTRY = ["publishing=registry", "model.name=m"]


def lineage(model):
    return model["champion"], [(each["version"], each["parent"], each["promoted"]) for each in model["versions"]]


@pytest.fixture(params=["local", "s3"])
def root(request, runs):
    return runs if request.param == "local" else request.getfixturevalue("s3")


def test_versions_the_gate_and_the_champion(train, cli, status, root, few_flights):
    here = f"storage.url={root.url}"
    for name, rounds in (("fair", 5), ("better", 15), ("worse", 2)):
        published = train(name, rounds, *REGISTRY, here).json["published"]["registry"]
    assert (published["version"], published["promoted"]) == (3, False)
    model = status(here)
    assert lineage(model) == (2, [(1, None, True), (2, 1, True), (3, 2, False)])
    gate = model["versions"][2]["gate"]
    scores = [stored.result(root / name)["metrics"]["valid/logloss"] for name in ("worse", "better")]
    assert [gate[side]["logloss"] for side in ("candidate_metrics", "champion_metrics")] == pytest.approx(
        scores, abs=1e-6
    )
    assert model["versions"][2]["run"] == "worse"
    assert RegisteredModel(root, "m").files(2) == stored.everything(root / "better/model")

    frozen = stored.everything(root / "models/m")
    assert cli("task=rollback", "model.name=m", here, "task.format=json").json["champion"] == 1
    assert "no earlier champion" in cli("task=rollback", "model.name=m", here, code=2).err
    train("better", 15, *REGISTRY, here)
    train("same model", 15, *REGISTRY, here)
    assert lineage(status(here)) == (1, lineage(model)[1]), "neither a rerun nor a copy may undo the rollback"
    cli("task=promote", "model.name=m", "task.version=3", here)
    assert [entry["action"] for entry in status(here)["history"]][2:] == ["rolled back", "promoted by hand"]
    assert stored.everything(root / "models/m").items() > frozen.items()
    rows = few_flights[0].partition("=")[2]
    champion, worse = (framework.load(each, storage_url=root.url) for each in ("models:/m@champion", "worse"))
    assert champion.predict(rows) == worse.predict(rows)
    assert "champion" in cli("task=status", "model.name=m", here).out


def test_publishers_at_once_get_different_numbers(root, server):
    barrier = threading.Barrier(6)

    def publish(number):
        registered = RegisteredModel(root, "m")
        barrier.wait()
        version = registered.add({"model": b"%d" % min(number, 3)}, b"card", {}, lambda champion: {"promoted": True})
        registered.apply_decision(version, lambda champion: {"promoted": True})
        return version

    with ThreadPoolExecutor(6) as pool:
        versions = list(pool.map(publish, range(6)))
    assert sorted(versions[:4]) == [1, 2, 3, 4]
    assert versions[3] == versions[4] == versions[5]
    assert sorted(RegisteredModel(root, "m").history().stack) == [1, 2, 3, 4]


def test_a_crash_at_any_point_leaves_no_half_version(runs):
    files = {"model": b"1", "schema.json": b"2"}

    def publish(root, name):
        registered = RegisteredModel(root, name)
        registered.apply_decision(registered.add(files, b"card", {}, lambda champion: {"promoted": True}), None)

    for last in range(100):

        def crash(operation, last=last):
            if operation.number > last:
                raise StorageError("crash")
            return operation.perform()

        try:
            publish(FaultyStorage(runs.url, crash).root, str(last))
            break
        except StorageError:
            assert RegisteredModel(runs, str(last)).verify() == []
        publish(runs, str(last))
        assert lineage(RegisteredModel(runs, str(last)).describe()) == (1, [(1, None, True)])
    assert 8 < last < 99


def test_a_decision_against_a_replaced_champion_is_made_again(runs):
    registered = RegisteredModel(runs, "m")
    first, second = (
        registered.add({"model": name}, None, {}, lambda champion: {"promoted": True}) for name in (b"a", b"b")
    )
    registered.apply_decision(second, None)
    registered.apply_decision(first, lambda champion: {"promoted": champion != second})
    assert lineage(registered.describe()) == (2, [(1, None, False), (2, None, True)])


@pytest.mark.parametrize(
    ("conditions", "promoted"),
    [
        ("[]", True),
        ("[{metric:auc,operator:ge,threshold:0.5},{metric:logloss_delta,operator:lt,threshold:0.5}]", True),
        ("[{metric:auc,operator:ge,threshold:0.5},{metric:logloss_delta,operator:lt,threshold:0}]", False),
        ("[{metric:recall,class:0,operator:gt,threshold:0.9}]", True),
        ("[{metric:recall,class:1,operator:gt,threshold:0.9}]", False),
    ],
)
def test_conditions(train, conditions, promoted):
    train("a", 15, *REGISTRY)
    assert (
        train("b", 4, *REGISTRY, f"gate.conditions={conditions}").json["published"]["registry"]["promoted"] == promoted
    )


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("gate.conditions=[{metric:acu_delta,operator:ge,threshold:0}]", "Did you mean 'auc'"),
        ("gate.conditions=[{metric:rmse,operator:ge,threshold:0}]", "'rmse' is unknown"),
        ("gate.conditions=[{metric:auc,operator:over,threshold:0}]", "'over' is no operator"),
        ("gate.conditions=[{metric:recall,class:7,operator:ge,threshold:0}]", "no class '7'"),
        ("gate.conditions=[{metric:auc,operator:ge}]", "threshold is required"),
        ("publishing.licence=mit", "Did you mean 'license'"),
        ("trainer.base_model=models:/other@champion", "no model 'other'"),
    ],
)
def test_a_mistake_is_refused_before_training(train, runs, mistake, message):
    assert message in train("a", 3, *REGISTRY, mistake, code=2).err
    assert not runs.files()


@pytest.mark.parametrize("name", ["next", "null"])
def test_the_champion_is_resolved_once(train, cli, status, runs, name):
    train("first", 3, *REGISTRY)
    settings = [*REGISTRY, "trainer.base_model=models:/m@champion", "hooks.checkpoint.every_n_steps=1"]
    train(name, 20, *settings, *sabotage("raise", 5), code=1)
    train("second", 8, *REGISTRY)
    done = train(name, 20, *settings)
    assert "from step 4 " in done.err
    assert lineage(status()) == (3, [(1, None, True), (2, 1, True), (3, 1, True)])
    assert train(name, 20, *settings).json["published"] == done.json["published"]
    assert len(status()["versions"]) == 3


def test_publishing_an_existing_model(train, cli, status, runs, few_flights, tmp_path):
    for name, rounds in (("fair", 5), ("better", 15), ("worse", 2)):
        train(name, rounds)
        cli("task=publish", f"task.model=runs/{name}", *REGISTRY)
    assert lineage(status()) == (2, [(1, None, True), (2, 1, True), (3, 2, False)])
    assert status()["versions"][1]["metrics"] == stored.result(runs / "better")["metrics"]
    train("bare", 25)
    for name, content in stored.everything(runs / "bare/model").items():
        stored.local(tmp_path / "copy").put(name, content)
    assert "Set data.valid" in cli("task=publish", "task.model=copy", *REGISTRY, code=2).err
    cli("task=publish", "task.model=copy", *REGISTRY, few_flights[0].replace("train", "valid", 1))
    assert status()["champion"] == 4


def test_damage_and_newer_formats_are_noticed(train, cli, status, runs):
    train("a", 3, *REGISTRY)
    runs.put(f"models/m/{status()['versions'][0]['folder']}/model.ubj", b"{}")
    assert "version 1" in cli("task=status", "model.name=m", "task.verify=true", code=1).err
    with pytest.raises(framework.FrameworkError, match="does not match its hash"):
        framework.load("models:/m/1", storage_url=runs.url)
    record = json.loads(runs.get("models/m/champion/1.json"))
    for change, code, message in (({"version": 7}, 1, "is damaged"), ({"format": 2}, 2, "Upgrade")):
        runs.put("models/m/champion/1.json", json.dumps(record | change).encode())
        assert message in cli("task=status", "model.name=m", code=code).err


def test_the_champion_is_not_scored_on_rows_that_it_trained_on(train):
    """Dropping a column reshuffles the split."""
    train("overfitted", 150, *REGISTRY, "trainer.params.eta=0.5", "trainer.params.max_depth=8")
    published = train("modest", 20, *REGISTRY, "data.drop=[visib]").json["published"]["registry"]
    assert published["promoted"]
    assert 50 < published["gate"]["rows"] < 120
