"""Servers for the tests. `serve` runs the real task on a thread, and a test that needs signals starts a process."""

import json
import socket
import threading
from contextlib import ExitStack, suppress

import pytest

from devtools.command import wait_for
from devtools.serving import Client
from framework.config import Composer
from framework.core.background import in_background
from framework.core.errors import Interrupted
from framework.tasks.execution import Caller, build, execute

QUICK = ("trainer.rounds=10", "hooks.report=null")


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Starts `task=serve` with these settings in `tmp_path`, and returns a client. Its `stop` gives the outcome."""
    monkeypatch.chdir(tmp_path)
    stopping = threading.Event()
    monkeypatch.setattr("framework.core.signals.received", lambda: Interrupted(15) if stopping.is_set() else None)
    # Here `cli` shares the server's process. The server's threads must not borrow a folder that ends with such a job.
    monkeypatch.setattr("framework.core.scratch._current_area", lambda: None)

    def start(model, **settings):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        named = {key.replace("__", "."): value for key, value in settings.items()}
        config = Composer().settings({"task": "serve", "task.model": str(model), "task.port": port, **named})
        job = build(config)
        outcome = in_background(lambda: execute(job, Caller.PROGRAM))

        def is_listening():
            if outcome.done():
                outcome.result().unwrap()
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                return True

        def stop():
            stopping.set()
            return outcome.result()

        stack.callback(stop)
        wait_for(is_listening)
        client = Client(port)
        stack.callback(client.close)
        client.stop = stop
        return client

    with ExitStack() as stack:
        yield start


@pytest.fixture(scope="session")
def registry(cli_in, few_flights, tmp_path_factory):
    """A storage whose model `late` has the versions 1 and 2, and 1 as its champion. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("registry")
    for depth in (2, 5):
        cli_in(
            folder, *few_flights, *QUICK, f"trainer.params.max_depth={depth}", "publishing=registry", "model.name=late"
        )
    cli_in(folder, "task=promote", "model.name=late", "task.version=1")
    return folder / "runs"


@pytest.fixture(scope="session")
def records(flights):
    """Real flights as a client sends them, without their label."""
    return json.loads(flights[3::100].drop(columns="late").to_json(orient="records"))
