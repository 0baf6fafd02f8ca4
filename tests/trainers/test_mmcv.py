"""The built-in image classifier."""

import json
import shutil

import pandas as pd
import pytest
import torch
from safetensors.torch import load

from devtools import stored
from devtools.saboteur import sabotage
from framework.testing import TrainerContract

AUGMENTED = (
    "trainer.train_pipeline=[{type:LoadImageFromFile},{type:RandomFlip,prob:0.5},{type:Resize,scale:[32,32]},"
    "{type:Normalize,mean:[127,127,127],std:[127,127,127]}]"
)


class TestMMCV(TrainerContract):
    @pytest.fixture
    def settings(self, few_digits):
        return [*few_digits, AUGMENTED]


@pytest.mark.slow
def test_a_folder_of_digits_from_training_to_prediction(cli, runs, digits, tmp_path):
    done = cli("trainer=mmcv", f"data.train={digits}", "run.name=a", "trainer.epochs=4", "trainer.export_pth=true")
    assert "validation images" in done.err
    assert stored.result(runs / "a")["metrics"]["valid/accuracy"] >= 0.95
    weights = torch.load(f"{runs.path}/a/model/model.pth", weights_only=True)["state_dict"]
    assert weights.keys() == load(runs.get("a/model/model.safetensors")).keys()
    [scored] = cli("task=evaluate", "run.name=a", f"task.input={digits}/*/*1.png", "task.format=json").json["models"]
    assert scored["metrics"]["accuracy"] >= 0.95
    cli("task=predict", "run.name=a", f"task.input={digits}/7")
    predicted = pd.read_csv(tmp_path / "predictions.csv")
    assert list(predicted.path) == sorted(path.name for path in (digits / "7").iterdir())
    assert (predicted.prediction == 7).mean() >= 0.95


def test_a_kill_in_mid_epoch_on_s3(command, cli, s3, few_digits, tmp_path, monkeypatch):
    settings = [*few_digits, AUGMENTED, "storage=s3", "hooks.checkpoint.every_n_steps=1"]
    cli(*settings, "run.name=unbroken")
    command(*settings, "run.name=killed", "trainer.workers=1", *sabotage("SIGKILL", 8), code=-9)
    shutil.rmtree(tmp_path / ".framework")
    monkeypatch.setattr("torch.load", None)  # the way by which a checkpoint would be unpickled
    assert "from step 7 " in cli(*settings, "run.name=killed").err
    assert stored.outcome(s3 / "killed") == stored.outcome(s3 / "unbroken")


def test_checkpoints_by_epoch_and_an_extension(cli, runs, few_digits):
    settings = [*few_digits, "hooks.checkpoint.every_n_epochs=1", "retention=all"]
    cli(*settings, "run.name=whole", "trainer.epochs=3")
    cli(*settings, "run.name=extended")
    cli(*settings, "run.name=extended", "trainer.epochs=3")
    assert stored.steps(runs / "extended") == [5, 10, 15]
    assert stored.outcome(runs / "extended") == stored.outcome(runs / "whole")


def test_a_stored_model_cannot_choose_code_to_run(cli, runs, few_digits, digits, tmp_path):
    cli(*few_digits, "run.name=a")
    shutil.copytree(f"{runs.path}/a/model", tmp_path / "edited")
    schema = json.loads(runs.get("a/model/schema.json"))
    schema["model"] = {"type": "os.mkdir", "path": str(tmp_path / "ran")}
    (tmp_path / "edited/schema.json").write_text(json.dumps(schema))
    assert "neither a layer" in cli("task=predict", "task.model=edited", f"task.input={digits}/1", code=2).err
    assert not (tmp_path / "ran").exists()


def test_a_broken_image_is_named(cli, runs, digits, tmp_path):
    for name in "01":
        shutil.copytree(digits / name, tmp_path / "images" / name)
    (tmp_path / "images/1/broken.png").write_text("not an image")
    assert "1/broken.png is not a readable image" in cli("trainer=mmcv", "data.train=images", code=2).err
    assert not runs.files()
