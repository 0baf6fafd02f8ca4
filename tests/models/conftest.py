import random

import pytest

from devtools import stored


@pytest.fixture
def saved(tmp_path):
    """Writes a folder in the shape of a diffusers pipeline's `save_pretrained`, and returns its files."""

    def saved(name, seed=0, **changes):
        weights = random.Random(seed).randbytes
        files = {
            "model_index.json": b'{"_class_name": "DDPMPipeline"}',
            "scheduler/scheduler_config.json": b"{}",
            "unet/config.json": b'{"sample_size": 8}',
            "unet/diffusion_pytorch_model.safetensors": weights(3000),
            "notes on the model.txt": "größe\r\n".encode(),
            "empty": b"",
        }
        files = {file: content for file, content in (files | changes).items() if content is not None}
        for file, content in files.items():
            stored.local(tmp_path / name).put(file, content)
        return files

    return saved
