"""Users' own MMEngine configs and Runners, in one process and under torchrun."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
from sklearn.datasets import load_digits

from devtools import stored
from devtools.command import wait_for
from devtools.s3_server import free_port
from devtools.saboteur import sabotage

MINE = Path(__file__).with_name("mine")
CONFIG = ["trainer=mmcv", "trainer.config=my_config.py", "hooks.checkpoint.every_n_steps=1"]
BY_ITERATION = [
    "trainer.cfg_options.train_cfg={_delete_:true,by_epoch:false,max_iters:25,val_interval:8}",
    "trainer.cfg_options.train_dataloader.sampler.type=InfiniteSampler",
]


@pytest.fixture(autouse=True)
def project(tmp_path):
    shutil.copytree(MINE, tmp_path, dirs_exist_ok=True)
    pixels, labels = load_digits(return_X_y=True)
    torch.save((torch.tensor(pixels / 16).float(), torch.tensor(labels)), tmp_path / "digits.pt")


@pytest.mark.parametrize(("options", "steps"), [([], 30), (BY_ITERATION, 25)])
def test_a_config_resumes_exactly(cli, runs, options, steps):
    """It has two schedulers, an average of the weights, noise, dropout and accumulated gradients."""
    cli(*CONFIG, *options, "run.name=unbroken")
    for step in (4, 11, 17):
        cli(*CONFIG, *options, "run.name=broken", *sabotage("raise", step), code=1)
    assert "from step 16 " in cli(*CONFIG, *options, "run.name=broken").err
    assert stored.outcome(runs / "broken") == stored.outcome(runs / "unbroken")
    assert stored.result(runs / "broken")["step"] == steps
    assert not [entry for entry in runs.files() if entry.name.endswith(".pth")]


def test_options_override_the_config(cli, runs):
    cli(*CONFIG, "run.name=a", "trainer.epochs=1")
    assert stored.result(runs / "a")["step"] == 10
    assert "model.width: was 32, now 8" in cli(*CONFIG, "run.name=a", "trainer.cfg_options.model.width=8", code=2).err
    assert "Did you mean 'model'" in cli(*CONFIG, "trainer.cfg_options.modle.width=8", code=2).err


def test_an_old_config_is_refused(cli, tmp_path):
    (tmp_path / "old.py").write_text("lr_config = dict(policy='step')\ntotal_epochs = 12\n")
    assert "mmcv 1.x config" in cli("trainer=mmcv", "trainer.config=old.py", code=2).err


@pytest.mark.slow
def test_one_hook_makes_a_runner_durable(command, runs, tmp_path):
    def train(name, *overrides, code=0):
        settings = {key.lstrip("+"): value for key, value in (each.split("=") for each in [CONFIG[2], *overrides])}
        command.start_python("my_script.py", name, json.dumps(settings)).finish(code)
        return code or (tmp_path / "weights.txt").read_text()

    expected = train("unbroken")
    train("killed", *sabotage("SIGKILL", 14), code=-9)
    shutil.rmtree(tmp_path / "work-killed")
    assert train("killed") == expected
    assert stored.outcome(runs / "killed") == stored.outcome(runs / "unbroken")
    assert train("killed") == expected, "a finished run must still leave its weights in the Runner"
    synced = [entry.name for entry in runs.files("killed/output")]
    assert "my_config.py" in synced
    assert not [name for name in synced if name.endswith(".pth")]


@pytest.mark.slow
def test_two_ranks_agree_on_when_to_save_and_stop(command, runs, tmp_path):
    def torchrun(*settings):
        launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        arguments = ["-m", "torch.distributed.run", *launch, "-m", "framework", *CONFIG, *settings]
        return command.start_python(*arguments, env={"GLOO_SOCKET_IFNAME": "lo"})

    torchrun("run.name=unbroken").finish()
    running = torchrun("run.name=stopped", *sabotage("stall", 7))
    wait_for(lambda: (tmp_path / "stalled").exists())
    children = Path(f"/proc/{running.process.pid}/task/{running.process.pid}/children").read_text().split()
    [second] = [pid for pid in children if b"\0RANK=1\0" in Path(f"/proc/{pid}/environ").read_bytes()]
    os.kill(int(second), signal.SIGTERM)
    (tmp_path / "stalled").unlink()
    running.finish(1)  # torchrun's own code for ranks that exit with 143
    assert stored.result(runs / "stopped").items() >= {"status": "interrupted", "step": 8}.items()
    assert "from step 8 " in torchrun("run.name=stopped").finish().err
    assert stored.outcome(runs / "stopped") == stored.outcome(runs / "unbroken")
    assert [entry.name for entry in runs.files("unbroken/attempts")] == ["1.json", "1.ledger.json"]
    assert stored.result(runs / "unbroken")["step"] == 15
