"""A server follows its alias, whatever happens to the store."""

import shutil
import threading
from contextlib import closing

import pytest

import framework
from devtools.command import wait_for
from devtools.serving import Client
from framework.models.reference import resolve
from framework.models.versions.registered_model import RegisteredModel


@pytest.fixture
def own(registry, tmp_path):
    """A copy of the registry, as the default storage."""
    return shutil.copytree(registry, tmp_path / "runs")


def move(cli, *arguments):
    cli("model.name=late", *arguments)


def becomes(client, **state):
    return wait_for(lambda: (now := client.ping().json).items() >= state.items() and now, str(state))


@pytest.mark.parametrize("alias", ["champion", "staging"])
def test_promotions_and_rollbacks_under_load_give_no_failed_or_mixed_reply(cli, serve, own, records, alias):
    rows = records[:100]
    expected = {n: framework.load(f"models:/late/{n}", storage_url=str(own)).predict(rows).to_pylist() for n in "12"}
    move(cli, "task=promote", "task.version=1", f"task.alias={alias}")
    client = serve(f"models:/late@{alias}", task__poll_seconds=0.05)
    is_done = threading.Event()
    replies = []

    def load(count):
        with closing(Client(client.port)) as busy:
            while not is_done.wait(0.005):
                replies.append((count, busy.post(rows[:count])))

    threads = [threading.Thread(target=load, args=[count]) for count in (1, 100)]
    for thread in threads:
        thread.start()
    for version, arguments in [("2", ["task=promote", "task.version=2"]), ("1", ["task=rollback"])]:
        move(cli, *arguments, f"task.alias={alias}")
        wait_for(lambda version=version: replies and replies[-1][1].version == version)
    assert all(thread.is_alive() for thread in threads)
    is_done.set()
    for thread in threads:
        thread.join()

    assert expected["1"] != expected["2"]
    for count, reply in replies:
        assert reply.status == 200, reply.json
        assert reply.json == {"predictions": expected[reply.version][:count]}


def test_a_damaged_version_is_not_served_until_it_is_repaired(cli, serve, own, records, caplog):
    client = serve("models:/late@champion", task__poll_seconds=0.05)
    before = client.predict(records[:1])
    file = own / "models/late" / cli("task=status", "model.name=late", "task.format=json").json["versions"][1]["folder"]
    whole = (file / "model.ubj").read_bytes()
    (file / "model.ubj").write_bytes(whole[:-9] + b"x" * 9)

    RegisteredModel(framework.Storage(str(own)).root, "late").history().append("promoted by hand", 2)

    [problem] = becomes(client, status="degraded", version="1")["problems"]
    assert "Cannot serve version 2, so version 1 is still served" in problem and "model.ubj" in problem
    assert client.ping().status == 200
    assert client.predict(records[:1]) == before
    (file / "model.ubj").write_bytes(whole)
    becomes(client, status="ok", version="2")
    assert caplog.text.count("Cannot serve version 2") == 1


def test_a_version_that_does_not_suit_the_settings_is_not_served(cli, serve, own, few_flights):
    client = serve("models:/late@champion", task__poll_seconds=0.05, miner="cross_entropy")
    cli(few_flights[0], "data.label=distance", "trainer.rounds=2", "run.name=r", "hooks.report=null")

    registered = RegisteredModel(framework.Storage(str(own)).root, "late")
    files = resolve("r", framework.Storage(str(own)), "")
    registered.promote(registered.add(files, None, {"run": None}, lambda _: {"promoted": False}))

    assert "A miner needs class probabilities" in becomes(client, status="degraded", version="1")["problems"][0]


def test_an_outage_of_the_store_fails_no_request_and_loses_no_hard_row(cli, serve, registry, records, s3, link):
    for file in registry.glob("models/**/*.*"):
        s3.put(str(file.relative_to(registry)), file)
    hard = {"miner": "threshold", "miner.threshold": 1, "task.hard_folder": f"{s3.url}/hard", "task.hard_seconds": 0.05}
    client = serve("models:/late@champion", storage="s3", storage__retry_seconds=2, task__poll_seconds=0.05, **hard)

    before = framework.load("models:/late/1", storage_url=str(registry)).predict_proba(records[:5])[:, 1]

    link.rule = lambda request: "cut"
    client.predict(records[5:12])
    wait_for(lambda: len(client.ping().json["problems"]) == 2)
    assert [row["probability_1"] for row in client.predict(records[:5])] == before.tolist()
    assert "Cannot look up models:/late@champion, so version 1 is still served" in client.ping().json["problems"][0]
    link.rule = lambda request: None
    move(cli, "storage=s3", "task=promote", "task.version=2")

    becomes(client, status="ok", version="2")
    client.stop()
    assert sorted(s3.get(f"hard/{file.name}").count(b"\n") - 1 for file in s3.files("hard")) == [5, 7]
