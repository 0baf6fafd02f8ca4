"""`hooks.deliver` shares its destination with the user's own files."""

import json

import pytest
import xgboost

import framework
from devtools import stored
from framework.embedded.xgboost import train

OWN = {f"model.{ending}": b"mine" for ending in ("py", "md", "csv", "onnx", "json", "txt", "pth")}


@pytest.fixture
def served(tmp_path):
    return stored.local(tmp_path / "served")


@pytest.fixture
def deliver(cli, few_flights):
    hook = ["hooks.deliver.type=deliver", "hooks.deliver.destination=served"]
    return lambda name, *more: cli(*few_flights, "trainer.rounds=2", *hook, f"run.name={name}", *more).err


def test_the_users_files_stay(deliver, served, runs, flights):
    for name, content in OWN.items():
        served.put(name, content)
    for name in ("a", "b"):
        assert "also holds model.json, model.onnx, model.pth, model.txt," in deliver(name, f"data.seed={ord(name)}")
        assert stored.everything(served) == OWN | stored.everything(runs / name / "model")
    assert framework.load(served.url).predict(flights[:9]) == framework.load(f"{runs.url}/b").predict(flights[:9])


@pytest.mark.parametrize("earlier", ["storage.url=runs", "storage.url=elsewhere", "hooks.export=null"])
def test_an_earlier_exports_files_go(deliver, served, runs, earlier):
    deliver("a", "trainer=lightgbm", earlier)
    err = deliver("b")
    assert "Removed an earlier export's model.txt" in err
    assert "A copy is kept" not in err
    assert stored.everything(served) == stored.everything(runs / "b/model")


def test_a_file_that_took_an_exports_place_stays(deliver, served):
    deliver("a", "trainer=lightgbm")
    served.put("model.txt", b"mine")
    assert "also holds model.txt" in deliver("b")
    assert served.get("model.txt") == b"mine"


@pytest.mark.parametrize("destination", ["served", "served/model.ubj"])
def test_a_replaced_file_of_the_users_is_kept(deliver, served, runs, destination):
    own = {"schema.json": json.dumps({"title": "orders"}).encode(), "model.ubj": b"mine"}
    for name, content in own.items():
        served.put(name, content)
    assert deliver("a", f"hooks.deliver.destination={destination}").count("A copy is kept") == 2
    assert stored.everything(runs / "a/replaced/attempt-1") == own
    assert stored.everything(served) == stored.everything(runs / "a/model")


def test_two_model_files_cannot_share_a_schema(deliver):
    assert "now describes" not in deliver("a", "hooks.deliver.destination=served/a.ubj")
    assert "now describes b.ubj" in deliver("b", "hooks.deliver.destination=served/b.ubj", "data.drop=[temp]")


@pytest.mark.parametrize("destination", ["served", "served/model.ubj"])
def test_a_model_without_a_schema_does_not_inherit_one(deliver, served, runs, tmp_path, monkeypatch, destination):
    deliver("a")
    monkeypatch.chdir(tmp_path)
    rows, settings = xgboost.DMatrix([[0], [1]], [0, 1]), {"hooks.deliver": {"type": "deliver"}}
    settings["hooks.deliver.destination"] = destination
    for rounds in (2, 3):
        booster = train({}, rows, rounds, storage_url="runs", run_name="b", settings=settings)
        assert stored.everything(served) == {"model.ubj": booster.save_raw()}
    assert not runs.files("b/replaced")


def test_a_destination_that_denies_deletes(deliver, link, s3):
    destination = f"hooks.deliver.destination={s3.url}/served"
    deliver("a", "trainer=lightgbm", destination)
    link.rule = lambda request: "denied" if request.method == "DELETE" else None
    assert "model.txt must be removed by hand" in deliver("b", destination)
    assert "already finished" in deliver("b", destination)
