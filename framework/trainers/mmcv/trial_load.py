"""Loads a Runner's starting weights into a spare model, so that bad ones are refused before the run is stored.

The Runner's own model cannot serve. It gets its weights inside `Runner.train`, after hooks that belong to the run.
"""

from collections.abc import Mapping
from contextlib import redirect_stdout
from io import StringIO

from mmengine.hooks import EMAHook, Hook
from mmengine.runner import Runner, load_checkpoint
from torch import nn

from framework.core.logs import silenced
from framework.trainers.mmcv.arrivals import Load
from framework.trainers.mmcv.starting_weights import weights_only
from framework.trainers.torch import ranks
from framework.trainers.torch.seeds import random_state_kept

_LEAVE_A_CHECKPOINT_ALONE = (Hook.after_load_checkpoint, EMAHook.after_load_checkpoint)


def trial_load(runner: Runner) -> list[Load]:
    """What would become of each checkpoint in `init_cfg` and `load_from`. Raises ConfigError if one is unreadable."""
    if ranks.count() > 1:  # MMEngine's loader for URLs waits for all ranks, and only the leader comes here
        return []

    # A hook may rename the keys of `load_from`, and only the real load calls hooks.
    is_loaded_as_saved = all(type(hook).after_load_checkpoint in _LEAVE_A_CHECKPOINT_ALONE for hook in runner.hooks)
    load_from = runner._load_from if is_loaded_as_saved else None
    if not load_from and not any(map(_names_a_checkpoint, runner.model.modules())):
        return []

    loads: list[Load] = []
    # The real load prints and logs all of it again.
    with random_state_kept(), silenced(), redirect_stdout(StringIO()), weights_only(loads):
        spare = runner.build_model(runner.cfg.model)
        spare._dump_init_info = lambda: None  # it writes straight into the log file
        if hasattr(spare, "init_weights"):
            spare.init_weights()
        if load_from:
            load_checkpoint(spare, load_from, map_location="cpu")
    return loads


def _names_a_checkpoint(layer: nn.Module) -> bool:
    init_cfg = getattr(layer, "init_cfg", None)
    entries = init_cfg if isinstance(init_cfg, list) else [init_cfg]
    return any(isinstance(entry, Mapping) and "checkpoint" in entry for entry in entries)
