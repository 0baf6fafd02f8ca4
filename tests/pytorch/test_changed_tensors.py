"""A checkpoint uploads only the tensors that have changed, however they came to change."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from devtools.stored import local, outcome, steps
from framework import ConfigError
from framework.embedded.torch import durable
from framework.trainers.torch import snapshots, state

FROZEN_BYTES = 512 * 512 * 4
DATA = Path(__file__).parents[1] / "data"


def tune(url, name="run", settings=None, meddle=None, total=12):
    """Trains a small head on a frozen layer. The first step is the best."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(512, 512).requires_grad_(False), nn.BatchNorm1d(512), nn.Linear(512, 1))
    optimizer = torch.optim.Adam(model.parameters())
    batches = torch.randn(total, 4, 512)
    settings = {"hooks.checkpoint.every_n_steps": 1, **(settings or {})}
    with durable(url, name, {"model": model, "optimizer": optimizer}, settings=settings) as run:
        for rows in run.batches(batches):
            optimizer.zero_grad()
            model(rows).square().mean().backward()
            optimizer.step()
            if meddle:
                meddle(run.step, model)
            run.log({"valid/loss": run.step} if run.step == 0 else {})


def uploaded(run):
    """The bytes that each step has added."""
    files = list(run.files("checkpoints"))
    return {step: sum(each.size for each in files if f"-s{step:06}." in each.name) for step in steps(run)}


@pytest.mark.parametrize("settings", [{}, {"hooks.early_stopping.patience": 99}])
def test_frozen_weights_and_the_best_model_are_uploaded_twice(runs, settings):
    tune(runs.url, settings={"retention": "all", **settings})
    first, second, *later = uploaded(runs / "run").values()
    assert min(first, second) > FROZEN_BYTES * (1 + len(settings)) * 0.9
    assert len(later) == 10
    assert max(later) < FROZEN_BYTES / 10


@pytest.mark.parametrize(
    ("width", "seconds", "stored"), [(8, 5, [1, 2, 3, 4]), (2048, 5, [3, 4]), (2048, 4, [1, 2, 3, 4])]
)
def test_the_default_timer_stretches_with_the_trained_weights(runs, monkeypatch, width, seconds, stored):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr("framework.hooks.checkpoint.time", clock)
    monkeypatch.setattr("framework.hooks.checkpoint._TRAINING_PER_PAUSE", 0)
    monkeypatch.setattr("framework.training.live_run.LiveRun.is_storing", False)
    settings = {"hooks.checkpoint.every_seconds": seconds}
    with durable(runs.url, "run", {"model": nn.Linear(width, width)}, settings=settings) as run:
        for _ in run.batches(range(4)):
            clock.now += 10
    assert steps(runs / "run") == stored


def unfreeze(step, model):
    model[0].requires_grad_(step >= 4)


def write_one_value(step, model):
    """Through NumPy, so that PyTorch does not know of it, and where no sample looks."""
    if step in (4, 7):
        model[0].weight.detach().numpy()[0, 1] += 1


@pytest.mark.parametrize("meddle", [unfreeze, write_one_value])
@pytest.mark.parametrize("is_large", [False, True])
def test_every_checkpoint_has_the_weights_of_its_step(runs, tmp_path, cli, monkeypatch, meddle, is_large):
    if is_large:  # then the settled tensors are hashed while training goes on
        monkeypatch.setattr(snapshots, "_MOST_HASHED_IN_A_PAUSE", 0)
    expected = {}

    def watched(step, model):
        meddle(step, model)
        expected[step + 1] = {name: each.clone() for name, each in model.state_dict().items()}

    tune(runs.url, settings={"retention": "all"}, meddle=watched)
    stored = steps(runs / "run")
    assert stored[-1] == 12
    assert len(stored) >= (6 if is_large else 12)
    for step in stored:
        cli("task=publish", f"task.model=runs/run@{step}", "publishing=folder", f"publishing.destination={step}")
        weights = load_file(tmp_path / f"{step}/model.safetensors")
        torch.testing.assert_close(weights, expected[step], rtol=0, atol=0)


def test_damage_to_any_one_file_costs_at_most_one_checkpoint(runs, tmp_path, stop_at):
    tune(runs.url, "unbroken")
    with pytest.raises(SystemExit):
        tune(runs.url, settings={"retention.keep_last": 2, **stop_at(9)})
    files = sorted(path.name for path in (tmp_path / "runs/run/checkpoints").iterdir())
    assert any("-s000001." in name for name in files)  # the frozen weights outlive their first checkpoint
    for name in files:
        copy = shutil.copytree(tmp_path / "runs/run", tmp_path / name / "run")
        (copy / "checkpoints" / name).write_bytes(b"damaged")
        trained = []
        tune(copy.parent, meddle=lambda step, model, trained=trained: trained.append(step))
        assert trained[0] in (8, 9)
        assert outcome(local(copy)) == outcome(runs / "unbroken")


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_of_the_state_is_read(version):
    stored = state.read(DATA / f"format-{version}-torch-state")
    assert stored["weights"]["frozen"].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert stored["weights"]["head"].dtype == torch.bfloat16
    assert stored["weights"]["head"].tolist() == [1.5, 2.5]
    assert stored["optimizer"] == {"state": {0: {"step": 3}}, "betas": (0.9, 0.999)}


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / state.STRUCTURE).write_text(json.dumps({"format": state.FORMAT + 1}))
    with pytest.raises(ConfigError, match="Upgrade"):
        state.read(tmp_path)
