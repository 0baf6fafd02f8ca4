"""The released commit begins the work and is interrupted. Today's code ends it as that commit would have."""

import shutil
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
import torch
from sklearn.datasets import load_digits

from devtools import stored
from devtools.command import Command
from devtools.released import install_released
from devtools.saboteur import sabotage

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
EACH_STEP = "hooks.checkpoint.every_n_steps=1"
SCRIPT = """
import json, sys
import numpy, xgboost
from framework.embedded.xgboost import train

def squared(scores, rows):
    return scores - rows.get_label(), numpy.ones(len(scores))

random = numpy.random.default_rng(0)
rows = xgboost.DMatrix(random.random((300, 4)), random.random(300))
settings = dict(setting.lstrip("+").split("=") for setting in sys.argv[2:])
train({"subsample": 0.6}, rows, 12, [(rows, "fit")], obj=squared, early_stopping_rounds=20,
      storage_url=sys.argv[1], run_name="script", settings=settings)
"""


@pytest.fixture(scope="session")
def released_python(tmp_path_factory):
    return install_released(tmp_path_factory.mktemp("released"))


@pytest.fixture
def released(released_python, tmp_path):
    """The released command, in the same folder as `command`."""
    shutil.copytree(ROOT / "devtools", tmp_path / "devtools")  # for the saboteur
    with closing(Command(tmp_path, {"PYTHONPATH": ""}, python=str(released_python))) as released:
        where = released.start_python("-c", "import framework; print(framework.__file__)").finish().out
        assert where.startswith(str(released_python.parents[1]))
        yield released


@pytest.fixture
def dated(flights, tmp_path):
    """Flights with each thing that is now read in another way: zones, a day-first date, and spellings of numbers."""
    rows = flights[::8].reset_index(drop=True)
    times = pd.Series(pd.date_range("2013-01-01", periods=len(rows), freq="3h", tz="America/New_York"))
    rows = rows.assign(when=times, booked=times.dt.strftime("%d/%m/%Y"), temp=rows.temp.where(rows.index % 9 > 0, -999))
    rows = rows.assign(gate=[f"{n % 5}{'.0' * (n % 2)}" for n in range(len(rows))])
    rows.to_csv(tmp_path / "dated.csv", index=False)
    return rows


READING = ["data.label=late", "data.missing=[-999]", "data.text_columns=[gate]"]


def assert_same_runs(tmp_path):
    """`unbroken` holds what the released commit makes when it is left alone."""
    ours, theirs = stored.local(tmp_path / "runs"), stored.local(tmp_path / "unbroken")
    assert ours.folders() == theirs.folders()
    for name in set(theirs.folders()) - {"models"}:
        assert stored.outcome(ours / name) == stored.outcome(theirs / name)


def predictions(command, tmp_path, model, *settings):
    command("task=predict", f"task.model={model}", "task.input=dated.csv", *settings)
    return (tmp_path / "predictions.csv").read_text()


@pytest.mark.parametrize(
    "extra",
    [
        "",
        "run.name=named",
        "trainer=xgboost_dask",
        "trainer=lightgbm",
        "-m trainer.params.max_depth=2,3",
        "trainer.params.interaction_constraints=[[when,temp],[distance]]",
    ],
)
def test_a_table_run(released, command, dated, tmp_path, extra):
    if "lightgbm" in extra:
        shutil.copytree(Path(released.python).parents[2] / "source/plugins/lightgbm", tmp_path / "plugin")
        released.environment["PYTHONPATH"] = str(tmp_path / "plugin")
    settings = ["data.train=dated.csv", *READING, "trainer.rounds=12", "trainer.params.subsample=0.7", *extra.split()]
    released(*settings, "storage.url=unbroken")
    released(*settings, EACH_STEP, *sabotage("SIGKILL", 7), code=-9)
    [name] = stored.local(tmp_path / "runs").folders()
    assert "from step 6 " in command(*settings).err
    assert "already finished" in command(*settings).err
    if "-m" in extra.split():  # the job that had not begun is a run of today's
        assert stored.outcome(stored.local(tmp_path / "runs") / name) == stored.outcome(
            stored.local(tmp_path / "unbroken") / name
        )
    else:
        assert_same_runs(tmp_path)
    assert predictions(command, tmp_path, name) == predictions(released, tmp_path, name, "data.missing=[-999]")


def test_the_image_classifier(released, command, few_digits, tmp_path):
    released(*few_digits, "storage.url=unbroken")
    released(*few_digits, *sabotage("SIGTERM", 7), code=143)
    assert "from step 7 " in command(*few_digits).err
    assert_same_runs(tmp_path)


def test_an_mmengine_config(released, command, tmp_path):
    shutil.copytree(ROOT / "tests/trainers/mine", tmp_path, dirs_exist_ok=True)
    pixels, labels = load_digits(return_X_y=True)
    torch.save((torch.tensor(pixels / 16).float(), torch.tensor(labels)), tmp_path / "digits.pt")
    shutil.copy(tmp_path / "digits.pt", tmp_path / "other.pt")
    settings = ["trainer=mmcv", "trainer.config=my_config.py"]
    released(*settings, "storage.url=unbroken")
    released(*settings, *sabotage("SIGTERM", 14), code=143)
    assert "from step 14 " in command(*settings).err
    assert_same_runs(tmp_path)
    other = "trainer.cfg_options.train_dataloader.dataset.path=other.pt"
    assert "Starting" in command(*settings, other).err, "format 1 took this for the same run"


def test_a_number_that_format_1_took_for_a_path(released, command, tmp_path):
    shutil.copytree(ROOT / "tests/trainers/mine", tmp_path, dirs_exist_ok=True)
    config = (tmp_path / "line_config.py").read_text()
    settings = ["trainer=mmcv", "trainer.config=line_config.py", "trainer.epochs=1"]
    (tmp_path / "line_config.py").write_text(f"{config}\nmodel.update(drop_path=0.1)\n")
    released(*settings)
    assert "already finished" in command(*settings).err
    (tmp_path / "line_config.py").write_text(f"{config}\nmodel.update(drop_path=0.2)\n")
    assert "Starting" in command(*settings).err


def test_script_mode(released, command, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    released.start_python("script.py", "unbroken").finish()
    released.start_python("script.py", "runs", *sabotage("SIGTERM", 7)).finish(143)
    command.start_python("script.py", "runs").finish()
    assert_same_runs(tmp_path)
    assert stored.local(tmp_path / "runs").get("script/checkpoints/a001-s000007.ckpt")


def test_a_registry_and_a_run_from_its_champion(released, command, dated, tmp_path):
    first = ["data.train=dated.csv", *READING, "trainer.rounds=2", "publishing=registry", "model.name=m"]
    second = [*first, "trainer.rounds=8", "trainer.params.eta=0.05", "trainer.base_model=models:/m@champion"]
    for settings in (first, second):
        released(*settings, "storage.url=unbroken")
    released(*first)
    released(*second, *sabotage("SIGTERM", 4), code=143)
    assert "from step 4 " in command(*second).err
    for settings in (first, second):
        assert "already finished" in command(*settings).err
    assert_same_runs(tmp_path)
    ours, theirs = (
        each("task=status", "model.name=m", "task.verify=true", "task.format=json", f"storage.url={url}").json
        for each, url in ((command, "runs"), (released, "unbroken"))
    )
    assert [(v["files"], v["promoted"]) for v in ours["versions"]] == [
        (v["files"], v["promoted"]) for v in theirs["versions"]
    ]
    assert ours["champion"] == 2


@pytest.mark.parametrize(("warm_start", "stopped"), [("continue", 1), ("continue", 2), ("refit", 2)])
def test_an_incremental_model(released, command, dated, tmp_path, warm_start, stopped):
    loop = ["task=incremental", "model.name=m", "task.inbox=inbox", "task.settle_seconds=0", "task.format=json"]
    loop += [*READING, "trainer.rounds=8", "gate.conditions=[]", f"task.warm_start.type={warm_start}"]
    (tmp_path / "inbox").mkdir()
    for cycle in range(1, stopped + 1):
        dated[cycle::3].to_csv(tmp_path / f"inbox/{cycle}.csv", index=False)
        released(*loop, "storage.url=unbroken")
        released(*loop) if cycle < stopped else released(*loop, *sabotage("SIGTERM", 4), code=143)
    assert "from step 4 " in command(*loop).err
    assert_same_runs(tmp_path)
    champion = "models:/m@champion"
    assert predictions(command, tmp_path, champion, *READING) == predictions(released, tmp_path, champion, *READING)

    dated[1::3][::-1].to_csv(tmp_path / "inbox/used-before.csv", index=False)
    dated[0::3].to_csv(tmp_path / "inbox/new.csv", index=False)
    assert command(*loop).json.items() >= {"cycle": stopped + 1, "batches": ["new.csv"], "promoted": True}.items()


def test_an_inbox_knows_its_rows_whatever_their_spelling(released, command, dated, tmp_path):
    loop = ["task=incremental", "model.name=m", "task.inbox=inbox", "task.settle_seconds=0", "task.min_rows=10"]
    loop += [*READING, "trainer.rounds=2", "gate.conditions=[]"]
    (tmp_path / "inbox").mkdir()
    dated[:300].to_csv(tmp_path / "inbox/grows.csv", index=False)
    assert "-999.0" in (tmp_path / "inbox/grows.csv").read_text()
    released(*loop)
    dated[:400].to_csv(tmp_path / "inbox/grows.csv", index=False)
    assert "Cycle 2: 100 new rows" in command(*loop).err
