"""Embedded calls leave the global state of the program that makes them alone. `host.py` lists what is compared."""

import json
import shutil
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture
def changes(command, tmp_path):
    def changes(scenario):
        # From another folder than the current one, so that adding the current one to `sys.path` would show.
        path = f"{command.environment['PYTHONPATH']}:{HERE.parent / 'trainers/mine'}"
        command.start_python(HERE / "host.py", scenario, env={"PYTHONPATH": path}).finish()
        calls = json.loads((tmp_path / "changes.json").read_text())
        assert len(calls) > 1
        return {f"{call}: {name}": values for call, changed in calls.items() for name, values in changed.items()}

    return changes


@pytest.mark.parametrize("scenario", ["imports", "hydra_app", "hydra_later"])
def test_xgboost_and_load(changes, scenario):
    assert changes(scenario) == {}


def test_durable_hook_and_load(changes, cli, digits, few_digits, tmp_path):
    cli(*few_digits, "trainer.epochs=1", "run.name=built-in", "hooks.report=null")
    shutil.copy(HERE.parent / "trainers/mine/tagger_config.py", tmp_path)
    (tmp_path / "pictures").mkdir()
    files = sorted((digits / "7").iterdir())[:4]
    for file in files:
        shutil.copy(file, tmp_path / "pictures")
    (tmp_path / "pictures/list.txt").write_text("\n".join(file.name for file in files))
    # Configs name the hook by its type, so that one entry is meant.
    assert list(changes("runner")) == ["import: registered hook DurableHook"]
