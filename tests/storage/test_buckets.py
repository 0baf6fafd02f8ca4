"""What the object stores do beyond the contract, with a proxy that breaks single requests."""

import os
from contextlib import suppress
from dataclasses import replace
from urllib.parse import unquote

import pytest

from devtools.loopback import Call, Reply, forward, serving_at_port
from devtools.proxy import proxy
from framework import Storage, StorageError

LARGE = 17 * 2**20


@pytest.fixture(params=["s3", "gcs", "azure"])
def proxied(request):
    """A store, the same store through a proxy, and that proxy."""
    tested = request.getfixturevalue(f"on_{request.param}")
    with proxy(tested.link.port) as link:
        direct = f"http://127.0.0.1:{tested.link.port}"
        options = {name: value.replace(direct, link.endpoint) for name, value in tested.options.items()}
        yield tested.open(20), replace(tested, options=options).open(20), link


def test_a_write_usually_takes_one_request(proxied):
    direct, store, link = proxied
    for content in (b"new", b"replaced"):
        store.put("x", content)
    assert len(link.requests) == 2
    assert direct.get("x") == b"replaced"


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.parametrize("size", [10, pytest.param(LARGE, marks=pytest.mark.slow)])
def test_a_write_whose_every_first_reply_is_lost(proxied, size):
    direct, store, link = proxied
    link.rule = lambda request: None if request.number % 2 else "lost reply"
    if size == LARGE:  # its parts are sent side by side, so their numbers do not alternate
        seen = set()
        link.rule = lambda r: None if (key := (r.path, r.size)) in seen else seen.add(key) or "lost reply"
    for _ in range(2):
        store.put("x", content := os.urandom(size))
        assert direct.get("x") == content


@pytest.mark.slow
@pytest.mark.usefixtures("quick_retries")
def test_a_cut_download_goes_on_where_it_was_cut(proxied):
    direct, store, link = proxied
    direct.put("x", content := os.urandom(LARGE))
    link.rule = lambda request: "cut reply" if request.number == 0 else None
    assert store.get("x") == content
    ranges = [value for r in link.requests[1:] for name, value in r.headers.items() if name.lower().endswith("range")]
    assert ranges
    assert not [each for each in ranges if each.startswith("bytes=0-")]


@pytest.mark.slow
@pytest.mark.usefixtures("quick_retries")
@pytest.mark.parametrize("size", [5, LARGE])
def test_a_file_that_is_replaced_in_mid_download_is_not_mixed(proxied, size):
    direct, store, link = proxied
    direct.put("x", os.urandom(LARGE))
    newer = os.urandom(size)

    def rule(request):
        if request.number == 1:
            direct.put("x", newer)
        return "cut reply" if request.number == 0 else None

    link.rule = rule
    assert store.get("x") == newer


def test_a_denied_request_is_not_repeated(proxied):
    _, store, link = proxied
    link.rule = lambda request: "denied"
    with pytest.raises(StorageError, match="Check the credentials"):
        store.files()
    assert len(link.requests) == 1


@pytest.mark.slow
def test_an_inbox_does_not_download_a_file_that_it_has_used(proxied, cli, flights):
    direct, store, link = proxied
    direct.put("batch.csv", flights[::20].to_csv(index=False).encode())
    options = store.backend._fs.storage_options
    given = {name: options[name] for name in options.keys() - {"config_kwargs", "skip_instance_cache"}}
    settings = [f"data.options.{name}='{value}'" for name, value in given.items()]
    settings += ["task=incremental", "model.name=m", f"task.inbox={store.url}", "data.label=late", "trainer.rounds=2"]
    cli(*settings)
    assert [request for request in link.requests if "batch.csv" in request.path]
    link.requests.clear()
    cli(*settings)
    assert link.requests
    assert not [request for request in link.requests if "batch.csv" in request.path]


@pytest.mark.usefixtures("quick_retries")
def test_a_delete_that_lands_late_spares_a_later_file_or_is_warned_of(proxied, caplog):
    direct, store, link = proxied
    direct.put("x", b"old")
    first_delete = iter(["busy"])  # as a gateway answers that has not given up itself
    link.rule = lambda request: next(first_delete, None) if request.method == "DELETE" else None
    store.delete(["x"])
    store.put("x", b"new")
    late = next(request for request in link.requests if request.method == "DELETE")
    forward(Call("DELETE", late.path, late.headers), int(link.endpoint.rpartition(":")[2]))
    if store.protocol == "s3":
        assert "may still remove the file" in caplog.text
    else:
        assert (direct.get("x"), caplog.records) == (b"new", [])


def test_a_file_that_another_process_has_replaced_is_deleted(proxied):
    direct, store, _ = proxied
    store.put("x", b"old")
    direct.put("x", b"new")
    store.delete(["x"])
    assert direct.files() == []


@pytest.mark.parametrize(
    ("proxied", "suffix", "query"),
    [
        ("gcs", "#123", "generation=123"),
        ("gcs", "?generation=123", "generation=123"),
        ("azure", "?versionid=v1", "versionid=v1"),
    ],
    indirect=["proxied"],
)
def test_a_url_that_names_a_version_asks_for_it(proxied, suffix, query):
    """Neither emulator keeps earlier versions, so this shows only the requests."""
    direct, store, link = proxied
    direct.put("x", b"x")
    options = {
        name: value for name, value in store.backend._fs.storage_options.items() if name != "skip_instance_cache"
    }
    version = Storage().open(f"{store.url}/x{suffix}", options)
    for read in (version.size, version.get):
        link.requests.clear()
        with suppress(StorageError):
            read()
        path, _, sent = link.requests[0].path.partition("?")
        assert unquote(path).endswith("/x")
        assert query in sent.split("&")


@pytest.mark.parametrize("kind", ["s3", "gcs", "azure"])
def test_an_endpoint_that_answers_with_a_web_page_does_not_look_empty(request, kind):
    page = b"<html><body>Log in</body></html>"
    tested = request.getfixturevalue(f"on_{kind}")
    with serving_at_port(lambda _: Reply(200, page, {"content-type": "text/html"})) as port:
        options = {name: value.replace(f":{tested.link.port}", f":{port}") for name, value in tested.options.items()}
        store = replace(tested, options=options).open()
        for operation in (store.files, lambda: store.put("x", b"x")):
            with pytest.raises(StorageError, match="not that of a store"):
                operation()


def test_a_web_page_is_no_finished_upload(on_s3):
    def answer(call):
        completes = call.method == "POST" and "uploadId" in call.query
        return Reply(200, b"<html>Log in</html>") if completes else forward(call, on_s3.link.port)

    with serving_at_port(answer) as port:
        store = replace(on_s3, options={**on_s3.options, "endpoint_url": f"http://127.0.0.1:{port}"}).open()
        with pytest.raises(StorageError, match="not that of a store"):
            store.put("x", bytes(LARGE))
