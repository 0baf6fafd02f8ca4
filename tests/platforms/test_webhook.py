"""The webhook's retries, deadline and secrecy, against servers on loopback."""

import logging
import socket
import threading
import time
from contextlib import suppress

import pytest

from devtools.loopback import Reply, serving
from framework import ConfigError, StorageError
from framework.hooks.webhook import Webhook

SECRET_PATH = "/hooks/T1-another-secret-path"


@pytest.fixture
def pauses(monkeypatch):
    """The waits between tries, which are recorded and skipped."""
    monkeypatch.setattr(time, "sleep", (seconds := []).append)
    return seconds


def report(url, **settings):
    Webhook(url, **settings).after_task("train", {"step": 2}, None)


def test_failures_that_may_pass_are_retried_with_growing_pauses(pauses):
    cut = None
    replies = [cut, Reply(408), Reply(429), Reply(500), Reply(503), Reply(599), Reply(204, b"")]
    calls = []
    with serving(lambda call: calls.append(call) or replies.pop(0)) as url:
        report(url, tries=9, headers={"X-Team": "blue"})
    assert [(call.json["result"], call.headers["x-team"]) for call in calls] == [({"step": 2}, "blue")] * 7
    assert pauses == [0.5, 1, 2, 4, 8, 8]


@pytest.mark.parametrize(("status", "calls"), [(400, 1), (401, 1), (404, 1), (503, 3)])
def test_when_it_gives_up(listener, pauses, status, calls):
    listener.status_for = lambda call: status
    with pytest.raises(StorageError, match=f"Could not report to {listener.url}: HTTP Error {status}"):
        report(listener.url, tries=3)
    assert listener.calls == calls


def test_a_refused_connection_is_retried(pauses):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(StorageError, match="refused"):
            report(f"http://127.0.0.1:{deaf.getsockname()[1]}", tries=3)
    assert len(pauses) == 2


def test_a_server_that_trickles_gets_only_its_timeout():
    done = threading.Event()

    def trickle(server):
        with suppress(OSError), server.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 200 OK\r\nX-Slow: ")
            for _ in range(200):
                if done.wait(0.05):
                    return
                connection.sendall(b"a")

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=trickle, args=(server,), daemon=True).start()
        with pytest.raises(StorageError, match="no answer"):
            report(f"http://127.0.0.1:{server.getsockname()[1]}", tries=1, timeout_seconds=0.3)
        done.set()


@pytest.mark.parametrize("status", [301, 307, 308])
def test_a_redirect_is_an_error(pauses, status):
    calls = []

    def answer(call):
        calls.append((call.method, call.path))
        return Reply(status, headers={"Location": "/new"}) if call.path == "/old" else Reply()

    with serving(answer) as url, pytest.raises(StorageError, match="Redirects are not followed"):
        report(f"{url}/old")
    assert calls == [("POST", "/old")]


@pytest.mark.parametrize(("status", "is_doubted"), [(302, True), (303, False)])
def test_a_server_may_take_the_report_and_point_to_its_answer(caplog, status, is_doubted):
    calls = []
    with serving(lambda call: calls.append(call.method) or Reply(status, headers={"Location": "/done"})) as url:
        report(url)
    assert calls == ["POST"]
    assert ("Check that it has taken the report" in caplog.text) == is_doubted


def test_the_environments_proxy_is_used(listener, monkeypatch):
    paths = []
    with serving(lambda call: paths.append(call.path) or Reply()) as proxy:
        monkeypatch.setenv("http_proxy", proxy)
        report(f"{listener.url}/a")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        report(f"{listener.url}/b")
    assert (paths, listener.calls) == ([f"{listener.url}/a"], 1)


def test_neither_the_path_nor_a_header_is_shown(caplog, pauses):
    caplog.set_level(logging.DEBUG)
    with serving(lambda call: None) as url, pytest.raises(StorageError) as failure:
        report(url + SECRET_PATH, tries=2, headers={"Authorization": "Bearer secret-token"})
    assert "secret" not in f"{failure.value} {caplog.text}"


def test_a_token_with_a_line_break_is_refused_and_not_shown(listener):
    with pytest.raises(ConfigError, match="'Authorization' holds a line break") as failure:
        report(listener.url, headers={"Authorization": "Bearer secret-token\n"})
    assert "secret" not in str(failure.value)
