"""What a kill or a full disk leaves in a library's cache does not stop the next run."""

import pytest

from devtools import stored


@pytest.fixture
def cache(command, tmp_path):
    """The user's cache folder on a new machine."""
    command.environment["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    return tmp_path / "cache"


def empty_each_file(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    for path in files:
        path.write_bytes(b"")


@pytest.fixture
def damaged_grammar(command, cache):
    command.start_python("-c", "import yapf").finish()
    empty_each_file(cache)
    assert "EOFError" in command.start_python("-c", "import yapf").finish(1).err


def test_the_command_trains(command, damaged_grammar, few_flights, runs):
    command(*few_flights, "run.name=a", "trainer.rounds=2")
    assert stored.result(runs / "a")["status"] == "finished"


@pytest.mark.parametrize("module", ["framework.embedded.mmengine", "framework.trainers.mmcv.classifier"])
def test_the_other_ways_to_mmengine(command, damaged_grammar, module):
    script = f"import {module}, mmengine; print(mmengine.Config(dict(a=[1,2])).pretty_text)"
    assert command.start_python("-c", script).finish().out.startswith("a = [\n    1,\n")


def test_processes_that_start_together_have_no_cache_to_race_for(command, cache):
    command.start_python("-c", "from framework import HOOKS").finish()
    assert not cache.exists()


@pytest.mark.parametrize("value", [None, "/elsewhere"])
def test_the_hosts_environment_is_as_before(command, monkeypatch, value):
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    script = "import os; from framework import HOOKS; print(os.environ.get('XDG_CACHE_HOME'))"
    running = command.start_python("-c", script, env=value and {"XDG_CACHE_HOME": value})
    assert running.finish().out == f"{value}\n"


@pytest.mark.slow
def test_the_caches_of_a_network_run(command, cache, few_digits, runs):
    command(*few_digits, "run.name=first")
    empty_each_file(cache)
    command(*few_digits, "run.name=second")
    assert stored.result(runs / "second")["status"] == "finished"
