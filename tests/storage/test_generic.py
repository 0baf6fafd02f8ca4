"""The backend for any other fsspec file system, and the choice of a backend."""

import os
import sys
import threading
import time
from uuid import uuid4

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from devtools.loopback import Reply, serving_at_port
from framework import STORES, ConfigError, Storage, StorageError
from framework.storage.backends.generic import GenericBackend
from framework.testing import Link


@pytest.mark.parametrize("stalls_in", ["pipe_file", "mv"])
def test_an_abandoned_write_never_lands_after_a_newer_one(stalls_in):
    released, ended = threading.Event(), threading.Event()
    calls = iter([True])

    def stalling(self, *arguments):
        is_first = next(calls, False)
        try:
            assert not is_first or released.wait()
            getattr(MemoryFileSystem, stalls_in)(self, *arguments)
        finally:
            if is_first:
                ended.set()

    kind = type("Stalling", (MemoryFileSystem,), {"protocol": "stalling", stalls_in: stalling})
    fsspec.register_implementation("stalling", kind, clobber=True)
    kind._strip_protocol = classmethod(
        lambda _, path: MemoryFileSystem._strip_protocol(path.removeprefix("stalling://"))
    )
    store = Storage(f"stalling://{uuid4().hex}").root
    with pytest.raises(StorageError):
        store.trying_once(0.5).put("x", b"abandoned")
    store.put("x", b"newer")
    released.set()
    ended.wait()
    time.sleep(0.1)  # for a rename that should not come
    assert store.get("x") == b"newer"


@pytest.mark.slow
def test_a_slow_download_over_http_outlasts_the_retry_budget():
    content = os.urandom(2**21)
    reply = Reply(200, content)
    head = Reply(200, b"", {"content-length": str(len(content))})
    with serving_at_port(lambda request: head if request.method == "HEAD" else reply) as port, Link(port) as link:
        link.bytes_per_second = len(content) / 6
        assert Storage(retry_seconds=4).open(f"http://127.0.0.1:{link.port}/rows.csv").get() == content


def test_it_warns_that_create_is_not_atomic(caplog):
    store = Storage(f"memory://{uuid4().hex}").root
    assert store.create("x", b"first") == store.create("x", b"second") == b"first"
    assert caplog.text.count("create-if-absent") == 1


def test_a_registered_store_serves_its_protocol(monkeypatch):
    class Mine(GenericBackend):
        pass

    monkeypatch.setitem(STORES.module_dict, "memory", Mine)
    assert isinstance(Storage("memory://runs").root.backend, Mine)


@pytest.mark.parametrize(
    ("url", "package", "extra"),
    [("gs://b/x", "gcsfs", "gcs"), ("az://c/x", "adlfs", "azure"), ("sftp://h/x", "paramiko", "sftp")],
)
def test_a_missing_client_is_named(monkeypatch, url, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"framework.storage.backends.{extra}", raising=False)
    with pytest.raises(ConfigError, match=rf"pip install 'durable-training\[{extra}\]'"):
        Storage().open(url)
