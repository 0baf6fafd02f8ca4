"""Every kind of store keeps the same promises."""

import os
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

from devtools import stored
from framework.storage import Entry, Storage


@pytest.fixture(params=["runs", "s3", "memory"])
def store(request):
    if request.param == "memory":
        return Storage(f"memory://{uuid4().hex}").root
    return request.getfixturevalue(request.param)


def test_absent_things(store, tmp_path):
    assert (store.get("x"), store.size("x"), store.files(), store.folders()) == (None, None, [], [])
    assert not store.download("x", tmp_path / "x")
    assert not (tmp_path / "x").exists()
    store.delete(["x", "y"])


def test_names_are_literal(store):
    for name in ("m1.pt", "m[1].pt", "m*.pt", "a b/é+%20.pt"):
        store.put(name, name.encode())
    assert store.get("m[1].pt") == b"m[1].pt"
    store.delete(["m[1].pt", "m*.pt"])
    assert store.files() == [Entry("a b/é+%20.pt", 13), Entry("m1.pt", 5)]
    assert store.folders() == ["a b"]


def test_a_folder_is_not_a_prefix(store):
    store.put("run/a", b"")
    store.put("run-2/b", b"")
    assert store.files("run") == [Entry("a", 0)]
    assert store.get("run") is None


def test_a_large_file(store, tmp_path):
    (tmp_path / "up").write_bytes(content := os.urandom(17 * 2**20))
    store.put("large", tmp_path / "up")
    assert store.download("large", tmp_path / "down")
    assert (tmp_path / "down").read_bytes() == content


@pytest.mark.parametrize("kind", ["runs", "s3"])
def test_a_race_to_create_has_one_winner(request, server, kind):
    if kind == "s3" and not server.is_real:
        pytest.skip("moto's create-if-absent is not atomic")
    store = request.getfixturevalue(kind)
    with ThreadPoolExecutor(6) as pool:
        for name in map(str, range(15)):
            assert len(set(pool.map(store.create, [name] * 6, [b"%d" % n for n in range(6)]))) == 1


def test_a_run_on_another_file_system(cli, runs, few_flights):
    url = f"memory://{uuid4().hex}"
    for rounds in (3, 6):
        cli(*few_flights, "run.name=a", f"storage.url={url}", f"trainer.rounds={rounds}")
    cli(*few_flights, "run.name=a", "trainer.rounds=6")
    assert stored.outcome(Storage(url).root / "a") == stored.outcome(runs / "a")
