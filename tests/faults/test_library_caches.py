"""What a kill or a full disk leaves in a library's cache does not stop the next run."""

import pytest

from devtools import stored

DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "zeros": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "unreadable": lambda path: (path.unlink(), path.mkdir()),
}
FORMAT = "import mmengine; print(mmengine.Config(dict(a=[1,2])).pretty_text)"
FORMATTED = "a = [\n    1,\n    2,\n]\n\n"


@pytest.fixture
def cache(command, tmp_path):
    """The user's cache folder on a new machine."""
    command.environment["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def python(command):
    return lambda script, code=0: command.start_python("-c", script).finish(code)


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def break_yapf(python, cache):
    def break_yapf(damage="empty"):
        python("import yapf")
        for path in files_in(cache):
            DAMAGE[damage](path)
        assert "load_grammar" in python("import yapf", code=1).err

    return break_yapf


def test_the_command_trains(command, break_yapf, few_flights, runs):
    break_yapf()
    command(*few_flights, "run.name=a", "trainer.rounds=2")
    assert stored.result(runs / "a")["status"] == "finished"


@pytest.mark.parametrize("damage", DAMAGE)
def test_later_processes_can_import_yapf_by_themselves(python, break_yapf, damage):
    break_yapf(damage)
    assert python(f"from framework import HOOKS; {FORMAT}").out == FORMATTED
    python("import yapf")


@pytest.mark.slow
@pytest.mark.parametrize("module", ["framework.embedded.mmengine", "framework.trainers.mmcv.classifier"])
def test_the_other_ways_to_mmengine(python, break_yapf, module):
    break_yapf()
    assert python(f"import {module}; {FORMAT}").out == FORMATTED


def test_spawned_workers_find_the_cache_filled(python, cache):
    python("from framework import HOOKS")
    assert [path.stat().st_size > 0 for path in files_in(cache)] == [True, True]


@pytest.mark.parametrize("variable", ["XDG_CACHE_HOME", "HOME"])
def test_the_hosts_environment_is_as_before(command, python, break_yapf, monkeypatch, variable):
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    command.environment[variable] = command.environment.pop("XDG_CACHE_HOME")
    break_yapf()
    script = "import os; from framework import HOOKS; print(os.environ.get('XDG_CACHE_HOME'))"
    assert python(script).out == f"{command.environment.get('XDG_CACHE_HOME')}\n"


@pytest.mark.slow
def test_the_caches_of_a_network_run(command, cache, few_digits, runs):
    command(*few_digits, "run.name=first")
    assert {path.relative_to(cache).parts[0] for path in files_in(cache)} >= {"YAPF", "matplotlib"}
    for path in files_in(cache):
        DAMAGE["empty"](path)
    command(*few_digits, "run.name=second")
    assert stored.result(runs / "second")["status"] == "finished"
