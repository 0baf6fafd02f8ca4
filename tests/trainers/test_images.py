"""Input images that are skipped, or that change while a run trains."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

from framework import HOOKS, Hook
from framework.contracts import Source
from framework.data.images import find_images
from framework.storage import Storage

SMALL = ["trainer=mmcv", "trainer.model.channels=[4]", "trainer.epochs=2", "data.train=train", "run.name=a"]


@HOOKS.register_module("mix_up_images")
class MixUp(Hook):
    """After the first step, every image in the folder is a copy of the first."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def after_step(self, run):
        if run.step == 1:
            first, *others = sorted(Path().glob(f"{self._folder}/*/*.png"))
            for file in others:
                shutil.copyfile(first, file)


def mix_up(folder):
    return ["+hooks.mix.type=mix_up_images", f"+hooks.mix.folder={folder}"]


@pytest.fixture(autouse=True)
def folders(digits, tmp_path):
    for label in "01":
        for number, file in enumerate(sorted((digits / label).iterdir())[:30]):
            (folder := tmp_path / ("train" if number < 20 else "valid") / label).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder)


def test_the_held_out_images_are_scored_whatever_happens_to_the_input(cli, runs):
    settings = [*SMALL, "data.valid=valid", "trainer.batch_size=4"]
    cli(*settings, "run.name=undisturbed")
    cli(*settings, *mix_up("valid"))
    for name in ("insights.json", "metrics.jsonl"):
        assert runs.get(f"a/{name}") == runs.get(f"undisturbed/{name}")
    assert json.loads(runs.get("a/insights.json"))["confusion"][1][1] > 0


def test_a_run_does_not_train_on_changed_images(cli):
    assert "was changed or removed" in cli(*SMALL, *mix_up("train"), code=2).err


def test_settings_for_tables_are_named(cli):
    log = cli(*SMALL, "data.label=digit", "data.weight=size", "data.seed=1").err
    assert log.count("is ignored") == 2
    assert "data.label is ignored" in log
    assert "data.weight is ignored" in log


@pytest.mark.parametrize(("name", "named"), [("train", "scan.gif"), ("all.zip", "0/scan.gif"), ("index.txt", "line 2")])
def test_what_is_skipped_is_logged(tmp_path, caplog, name, named):
    image = next((tmp_path / "train/0").iterdir())
    (tmp_path / "train/0/scan.gif").write_bytes(b"GIF89a")
    (tmp_path / "index.txt").write_text(f"train/0/{image.name} 0\ntrain/0/scan.gif 0\n")
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.write(image, f"0/{image.name}")
        archive.writestr("0/scan.gif", "GIF89a")
    assert find_images(Source(Storage().open(tmp_path / name), "data.train"), tmp_path / "scratch")
    assert named in caplog.text
