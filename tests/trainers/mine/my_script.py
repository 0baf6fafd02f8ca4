"""Keeps its own Runner, and adds one hook."""

import json
import sys
from pathlib import Path

from mmengine.config import Config
from mmengine.runner import Runner

from framework.embedded.mmengine import DurableHook

config = Config.fromfile("my_config.py")
config.work_dir, config.randomness = f"work-{sys.argv[1]}", {"seed": 1}
runner = Runner.from_cfg(config)
runner.register_hook(DurableHook("runs", sys.argv[1], json.loads(sys.argv[2])))
model = runner.train()
Path("weights.txt").write_text(str(sum(tensor.double().sum().item() for tensor in model.parameters())))
