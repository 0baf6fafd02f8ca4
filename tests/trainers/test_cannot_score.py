"""Networks that can be trained and exported but not scored: the plan and `load` must agree on which they are."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from mmengine.runner import Runner

from framework.core.errors import CannotScoreError, DamageError
from framework.embedded.mmengine import DurableHook
from framework.runs.ledger import Ledger
from framework.trainers.mmcv.trainer import MMCVTrainer

MINE = Path(__file__).with_name("mine")


@pytest.fixture(autouse=True)
def project(tmp_path, digits, monkeypatch):
    monkeypatch.syspath_prepend(MINE)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pictures").mkdir()
    files = sorted((digits / "7").iterdir())[:4]
    for file in files:
        shutil.copy(file, tmp_path / "pictures")
    (tmp_path / "pictures/list.txt").write_text("\n".join(file.name for file in files))


@pytest.fixture
def train(cli):
    def train(config, ending=""):
        Path(config).write_text(f"{(MINE / config).read_text()}\n{ending}\n")
        cli("trainer=mmcv", f"trainer.config={config}", "hooks.report=null", "run.name=a")
        return Path("runs/a/model")

    return train


def test_a_model_built_in_code_cannot_score_but_damage_is_still_damage(runs):
    from my_toys import Line, Points

    Runner(
        Line(),
        "work",
        torch.utils.data.DataLoader(Points(), 8),
        train_cfg={"by_epoch": True, "max_epochs": 1},
        optim_wrapper={"optimizer": {"type": "SGD", "lr": 0.01}},
        custom_hooks=[DurableHook("runs", "a", {"hooks.report": None})],
        log_level="ERROR",
    ).train()
    assert Ledger.latest(runs / "a").facts["can_score"] is False
    with pytest.raises(CannotScoreError, match=r"built in code.*cannot predict here.*model\.safetensors"):
        MMCVTrainer.load(Path("runs/a/model"))
    weights = Path("runs/a/model/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4])
    with pytest.raises(DamageError):
        MMCVTrainer.load(weights.parent)


@pytest.mark.parametrize(
    ("config", "ending"),
    [
        ("line_config.py", ""),
        ("tagger_config.py", "model.update(gives='boxes')"),
    ],
    ids=["regression", "detector"],
)
def test_a_config_that_gives_no_image_classifier_cannot_score(train, runs, config, ending):
    folder = train(config, ending)
    assert Ledger.latest(runs / "a").facts["can_score"] is False
    with pytest.raises(CannotScoreError, match="cannot predict here"):
        MMCVTrainer.load(folder)


def test_a_classifier_can_score_even_if_its_schema_lists_files(train, runs):
    schema = train("tagger_config.py") / "schema.json"
    assert "can_score" not in Ledger.latest(runs / "a").facts
    schema.write_text(json.dumps(json.loads(schema.read_text()) | {"model_files": ["model.safetensors"]}))
    assert MMCVTrainer.load(schema.parent).classes == ["a", "b", "c", "d"]
