"""The released commit's plugins, unmodified, run against today's framework."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from devtools.command import Command
from devtools.released import check_out_released, install

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PLUGINS = ("lightgbm", "mlflow")
# Every Python process imports a module of this name as it starts. So this one also sees those that the tests start.
WITNESS = """
import atexit, json, os, sys

@atexit.register
def note_imports():
    ours = {name: module for name, module in sys.modules.items() if name.startswith("framework")}
    with open(os.environ["IMPORTS"], "a") as notes:
        print(json.dumps({name: getattr(module, "__file__", None) for name, module in ours.items()}), file=notes)
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A folder with the released `plugins`, and in `site` their installed packages and entry points."""
    folder = tmp_path_factory.mktemp("released-plugins")
    source = check_out_released(folder / "source")
    shutil.move(source / "plugins", folder)
    shutil.rmtree(source)
    install([folder / "plugins" / name for name in PLUGINS], folder / "site")
    (folder / "site/sitecustomize.py").write_text(WITNESS)
    return folder


@pytest.fixture
def command(released, tmp_path):
    environment = {"PYTHONPATH": f"{released / 'site'}:{ROOT}", "IMPORTS": str(tmp_path / "imports.jsonl")}
    with closing(Command(tmp_path, environment)) as command:
        yield command


def assert_old_plugin_met_todays_framework(plugin, released, tmp_path):
    processes = map(json.loads, (tmp_path / "imports.jsonl").read_text().splitlines())
    files = {(name, file) for modules in processes for name, file in modules.items() if file}
    assert any(name.startswith(f"framework_{plugin}.") for name, _ in files)
    for name, file in files:
        home = released / "site" if name.startswith("framework_") else ROOT / "framework"
        assert Path(file).resolve().is_relative_to(home.resolve()), name


@pytest.mark.parametrize("plugin", PLUGINS)
def test_its_own_tests_pass(plugin, released, command, tmp_path):
    """They take their fixtures from the repository's `conftest.py`, as they did."""
    tests = shutil.copytree(released / "plugins" / plugin / "tests", tmp_path / "tests")
    # The `command` fixture sets PYTHONPATH to the folder of `conftest.py`, so that folder must hold both packages.
    shutil.copy(ROOT / "conftest.py", tmp_path)
    for package in (ROOT / "framework", ROOT / "conf", ROOT / "devtools", *(released / "site").iterdir()):
        (tmp_path / package.name).symlink_to(package)
    done = command.start_python("-m", "pytest", tests, "-q", "-o", "markers=slow", "--basetemp=temp").finish(None)
    assert done.code == 0, done.out
    assert "skipped" not in done.out
    assert_old_plugin_met_todays_framework(plugin, released, tmp_path)


def test_lightgbm_trains_publishes_and_predicts(released, command, few_flights, tmp_path):
    settings = ["trainer=lightgbm", *few_flights, "publishing=registry", "model.name=m", "task.format=json"]
    for version, rounds in enumerate((1, 8), 1):
        published = command(*settings, f"trainer.rounds={rounds}").json["published"]["registry"]
        assert published.items() >= {"version": version, "promoted": True}.items()
    command("task=predict", "task.model=models:/m@champion", few_flights[0].replace("data.train", "task.input"))
    assert len((tmp_path / "predictions.csv").read_text().splitlines()) == 1 + 2046
    assert_old_plugin_met_todays_framework("lightgbm", released, tmp_path)


def test_mlflow_tracks_a_run(released, command, few_flights, runs, tmp_path):
    command(*few_flights, "tracking=mlflow", "trainer.rounds=2", "run.name=a")
    [logged] = (tmp_path / "mlruns").rglob("model.ubj")
    assert logged.read_bytes() == runs.get("a/model/model.ubj")
    assert_old_plugin_met_todays_framework("mlflow", released, tmp_path)
