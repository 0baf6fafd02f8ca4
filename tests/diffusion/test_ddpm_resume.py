"""However a DDPM's training is cut, the same command gives the unbroken run's model, metrics and grids."""

import json
import shutil
import signal
import socket

import pytest

from devtools import stored
from devtools.command import wait_for
from devtools.saboteur import sabotage

EACH_STEP = "hooks.checkpoint.every_n_steps=1"
slow = pytest.mark.slow

STALL = """
import time
from pathlib import Path

from framework.trainers.diffusers import grids, loop


def stall(*arguments):
    Path("stalled").touch()
    time.sleep(3600)


{} = stall
"""


def everything_of(run):
    return stored.outcome(run) | {"grids": stored.everything(run / "output/samples")}


@pytest.mark.parametrize(
    ("step", "workers"),
    [
        pytest.param(9, 2, id="mid-accumulation-2"),
        pytest.param(4, 0, id="mid-accumulation-0", marks=slow),
        pytest.param(3, 2, id="mid-epoch-2", marks=slow),
        pytest.param(8, 0, id="mid-epoch-0", marks=slow),
        pytest.param(6, 0, id="between-epochs", marks=slow),
    ],
)
def test_a_kill_and_an_empty_disk(command, cli, tiny_ddpm, unbroken_ddpm, s3, tmp_path, step, workers):
    settings = [*tiny_ddpm, "storage=s3", EACH_STEP, f"trainer.workers={workers}"]
    killed = command.start(*settings, *sabotage("SIGKILL", step))
    killed.finish(-signal.SIGKILL)
    killed.kill()  # its workers
    shutil.rmtree(tmp_path / ".framework")
    assert f"from step {step - 1} " in cli(*settings).err
    assert everything_of(s3 / "a") == everything_of(unbroken_ddpm)


@pytest.mark.parametrize("step", [2, 3, 6])
def test_a_resume_from_each_kind_of_step(cli, tiny_ddpm, unbroken_ddpm, runs, step):
    cli(*tiny_ddpm, EACH_STEP, *sabotage("raise", step), code=1)
    assert f"from step {step - 1} " in cli(*tiny_ddpm).err
    assert everything_of(runs / "a") == everything_of(unbroken_ddpm)


@pytest.mark.parametrize(
    "work", ["grids.Grids.draw", pytest.param("loop.Denoising._validation_loss", marks=slow)], ids=["grid", "loss"]
)
def test_sigterm_does_not_wait_for_the_end_of_an_epoch(command, cli, tiny_ddpm, unbroken_ddpm, runs, tmp_path, work):
    (tmp_path / "stall.py").write_text(STALL.format(work))
    running = command.start(*tiny_ddpm, "custom_imports=stall")
    wait_for(lambda: (tmp_path / "stalled").exists() or running.process.poll() is not None)
    running.process.terminate()
    running.finish(143)
    assert stored.steps(runs / "a")[-1] == 4
    cli(*tiny_ddpm)
    assert everything_of(runs / "a") == everything_of(unbroken_ddpm)


def test_more_epochs_extend_a_run_exactly_and_fewer_are_refused(cli, tiny_ddpm, unbroken_ddpm, runs):
    cli(*tiny_ddpm, "trainer.epochs=1")
    assert "from step 5 " in cli(*tiny_ddpm).err
    assert everything_of(runs / "a") == everything_of(unbroken_ddpm)
    assert "trainer.epochs now asks for" in cli(*tiny_ddpm, "trainer.epochs=1", code=2).err


def test_grids_that_were_never_synced_come_back(cli, tiny_ddpm, unbroken_ddpm, runs, tmp_path):
    cli(*tiny_ddpm, "hooks.sync=null", "hooks.export=null")
    shutil.rmtree(tmp_path / ".framework")
    assert "from step 10 " in cli(*tiny_ddpm).err
    assert everything_of(runs / "a") == everything_of(unbroken_ddpm)


def test_a_deleted_runs_grids_do_not_pass_for_the_new_ones(cli, tiny_ddpm, runs, tmp_path):
    cli(*tiny_ddpm)
    shutil.rmtree(tmp_path / "runs")
    cli(*tiny_ddpm, "trainer.epochs=1", "hooks.sync.every_n_epochs=1")
    assert list(stored.everything(runs / "a/output/samples")) == ["epoch-0001.png"]


@pytest.mark.parametrize("change", ["trainer.samples.count=0", "hooks.export.every_n_steps=1"])
def test_sampling_and_exports_do_not_change_the_model(cli, tiny_ddpm, unbroken_ddpm, runs, change):
    cli(*tiny_ddpm, change)
    assert stored.outcome(runs / "a") == stored.outcome(unbroken_ddpm)


@slow
@pytest.mark.parametrize("change", ["flip=false", "shuffle=false", "unet.dropout=0", "seed=1", "ema_decay=0"])
def test_each_setting_has_an_effect(cli, tiny_ddpm, unbroken_ddpm, runs, change):
    cli(*tiny_ddpm, f"trainer.{change}")
    weights = "model/unet/diffusion_pytorch_model.safetensors"
    assert stored.read(runs / "a", weights) != stored.read(unbroken_ddpm, weights)


def test_changed_settings_are_refused_by_name(cli, tiny_ddpm, unbroken_ddpm, digits):
    before = stored.everything(unbroken_ddpm)
    own = ["batch_size=8", "accumulation=1", "learning_rate=0.1", "warmup=0", "ema_decay=0.5", "image_size=4"]
    own += ["channels=3", "shuffle=false", "flip=false", "seed=1", "unet.dropout=0.1", "scheduler.beta_end=0.03"]
    changes = [*(f"trainer.{each}" for each in own), f"data.train={digits}/*/*1.png", "data.seed=1"]
    error = cli(*tiny_ddpm, f"storage.url={unbroken_ddpm.parent.url}", *changes, code=2).err
    for change in changes:
        assert f"{change.partition('=')[0]}: was " in error
    assert stored.everything(unbroken_ddpm) == before


def test_nothing_stored_is_a_pickle_and_the_model_names_no_path(unbroken_ddpm, tmp_path):
    from safetensors import safe_open

    from framework.runs.checkpoints import contents
    from framework.runs.checkpoints.reader import CheckpointReader

    reader = CheckpointReader(unbroken_ddpm)
    reader.unpack(reader.committed()[7], tmp_path / "checkpoint", tmp_path / "journal")
    model = stored.everything(unbroken_ddpm / "model")
    for name, content in model.items():
        assert b"/tmp" not in content
        stored.local(tmp_path / "model").put(name, content)
    files = [*(tmp_path / "checkpoint" / contents.TRAINER).rglob("*.*"), *(tmp_path / "model").rglob("*.*")]
    assert {file.suffix for file in files} == {".json", ".safetensors"}
    for file in files:
        assert json.loads(file.read_bytes()) if file.suffix == ".json" else safe_open(file, "pt").keys()


@pytest.fixture
def torchrun(command, tiny_ddpm):
    def torchrun(processes, *settings):
        launch = ["-m", "torch.distributed.run", "--nproc-per-node", processes, "--master-addr", "127.0.0.1"]
        own = [*tiny_ddpm, "trainer.batch_size=12", EACH_STEP, *settings]
        return command.start_python(*launch, "--master-port", free_port(), "-m", "framework", *own)

    return torchrun


@slow
def test_sigterm_under_torchrun_does_not_wait_for_a_grid(torchrun, runs, tmp_path):
    (tmp_path / "stall.py").write_text(STALL.format("grids.Grids.draw"))
    running = torchrun(2, "custom_imports=stall", "hooks.checkpoint.every_n_steps=100")
    wait_for(lambda: (tmp_path / "stalled").exists() or running.process.poll() is not None)
    running.process.terminate()
    running.finish(None)
    assert (stored.result(runs / "a")["status"], stored.steps(runs / "a")) == ("interrupted", [6])


@slow
@pytest.mark.parametrize("processes", [2, 3])
def test_under_torchrun(command, torchrun, tiny_ddpm, runs, tmp_path, processes):
    torchrun(processes, "run.name=whole").finish()
    torchrun(processes, *sabotage("SIGKILL", 4)).finish(1)
    shutil.rmtree(tmp_path / ".framework")
    assert torchrun(processes).finish().err.count("from step 3 ") == 1
    assert everything_of(runs / "a") == everything_of(runs / "whole")
    assert "processes: was" in command(*tiny_ddpm, "trainer.batch_size=12", code=2).err


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
