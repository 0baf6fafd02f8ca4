"""The command among other processes: signals at any moment, and streams that nobody reads."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from devtools import stored
from framework import TASKS, ConfigError, Task

SIGNALLED_IMPORT = """
import os, runpy, sys

class Importer:
    def find_spec(self, name, *_):
        if name == module:
            sys.meta_path.remove(self)
            try:
                os.kill(os.getpid(), number)
            except BaseException:
                pass

module, number = sys.argv.pop(1), int(sys.argv.pop(1))
sys.meta_path.insert(0, Importer())
runpy.run_module("framework", run_name="__main__", alter_sys=True)
"""
TALKER = """
from framework import HOOKS, Hook

@HOOKS.register_module("talker")
class Talker(Hook):
    def after_step(self, run):
        print("step", run.step, flush=True)
"""


@pytest.mark.parametrize(
    ("module", "number"),
    [("pydantic", signal.SIGINT), ("hydra", signal.SIGTERM), ("framework.tasks.train", signal.SIGTERM)],
)
def test_a_signal_during_start_up(command, runs, module, number):
    done = command.start_python("-c", SIGNALLED_IMPORT, module, int(number)).finish(128 + number)
    assert done.err == f"Stopped by {number.name}.\n"
    assert not runs.files()


@pytest.mark.parametrize("moment", ["built", "run"])
@pytest.mark.parametrize("library", ["wraps", "explains", "swallows", "swallows and waits"])
def test_a_library_that_catches_the_signal(cli, monkeypatch, moment, library):
    def call_library(now):
        if now != moment:
            return
        try:
            signal.raise_signal(signal.SIGTERM)
        except BaseException as error:
            if not library.startswith("swallows"):
                raise (RuntimeError if library == "wraps" else ConfigError)("no") from error
        while library.endswith("waits"):
            pass

    class Careless(Task):
        def __init__(self, format="table"):
            call_library("built")

        def run(self, job):
            call_library("run")

    monkeypatch.setattr(TASKS, "_module_dict", {"careless": Careless})
    assert cli("task.type=careless", code=143).err == "Stopped by SIGTERM.\n"


@pytest.fixture
def shell(tmp_path):
    """The exit code of the command with a redirection. Descriptor 9 is a pipe whose reader has left."""

    def shell(redirection, *arguments):
        reader, writer = os.pipe()
        os.close(reader)
        script = f'exec 9<&0 </dev/null; exec "$@" {redirection}'
        command = ["sh", "-c", script, "sh", sys.executable, "-m", "framework", *arguments]
        environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
        with os.fdopen(writer, "wb") as pipe:
            return subprocess.run(command, cwd=tmp_path, env=environment, stdin=pipe).returncode

    return shell


@pytest.mark.parametrize(("redirection", "form"), [(">&9 2>&9", "table"), ("<&- >&- 2>&-", "json")])
def test_a_run_without_a_reader(shell, runs, few_flights, tmp_path, redirection, form):
    (tmp_path / "talker.py").write_text(TALKER)
    hook = ["custom_imports=[talker]", "hooks.t.type=talker"]
    assert shell(redirection, *few_flights, *hook, "run.name=a", "trainer.rounds=3", f"task.format={form}") == 0
    assert stored.result(runs / "a")["status"] == "finished"


@pytest.mark.parametrize(
    ("redirection", "argument", "code"),
    [(">&9", "task=status", 0), ("2>&9", "trainer.round=1", 2), (">/dev/full", "task=status", 3)],
)
def test_other_outcomes_without_a_reader(shell, redirection, argument, code):
    assert shell(redirection, argument) == code
