import pytest

from devtools import stored


@pytest.fixture(scope="session")
def tiny_ddpm(digits):
    """The overrides for 2 epochs of 5 steps, with every kind of chance. Steps 2, 4 and 5 of each update the weights."""
    unet = ["block_out_channels=[4,8]", "norm_num_groups=2", "attention_head_dim=4", "dropout=0.2"]
    rest = ["epochs=2", "flip=true", "accumulation=2", "warmup=3", "samples.count=4", "samples.steps=2"]
    own = [*(f"trainer.unet.{each}" for each in unet), *(f"trainer.{each}" for each in rest)]
    return ["trainer=diffusers", f"data.train={digits}/*/*0.png", "run.name=a", *own]


@pytest.fixture(scope="session")
def unbroken_ddpm(tiny_ddpm, cli_in, tmp_path_factory):
    """The folder of that run, with a checkpoint of every step."""
    folder = tmp_path_factory.mktemp("unbroken")
    cli_in(folder, *tiny_ddpm, "retention=all", "hooks.checkpoint.every_n_steps=1")
    return stored.local(folder / "runs/a")
