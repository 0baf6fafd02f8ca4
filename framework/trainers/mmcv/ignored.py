"""Warnings about settings that are set and have no effect."""

import logging
from collections.abc import Mapping
from typing import Any

from mmengine.hooks import CheckpointHook
from mmengine.runner import Runner

log = logging.getLogger(__name__)

_SCALE = [127.5, 127.5, 127.5]
RECIPE_DEFAULTS: dict[str, Any] = {
    "model": {"type": "ConvClassifier"},
    "pipeline": [
        {"type": "LoadImageFromFile"},
        {"type": "Resize", "scale": [32, 32]},
        {"type": "Normalize", "mean": _SCALE, "std": _SCALE},
    ],
    "optimizer": {"type": "AdamW", "lr": 0.001},
    "scheduler": {"type": "ExponentialLR", "gamma": 0.85},
    "batch_size": 64,
}
"""As in conf/trainer/mmcv.yaml. A value that differs is one that the user has set."""
_IN_A_CONFIG = {
    "model": "model",
    "pipeline": "val_dataloader.dataset.pipeline",
    "train_pipeline": "train_dataloader.dataset.pipeline",
    "optimizer": "optim_wrapper.optimizer",
    "scheduler": "param_scheduler",
    "batch_size": "train_dataloader.batch_size",
    "workers": "train_dataloader.num_workers",
}
_KEEP_BEST = (
    "Set monitor.metric and retention.keep_best to keep the best checkpoints, "
    "and hooks.early_stopping.patience to export the best model"
)
_CHECKPOINT_ADVICE = {
    "save_best": _KEEP_BEST,
    "rule": "Set monitor.mode",
    "interval": "Set hooks.checkpoint.every_n_epochs or every_n_steps",
    "max_keep_ckpts": "Set retention.keep_last",
    "out_dir": "Set storage.url",
}
_OVERRIDDEN = {
    "work_dir": "Set run.output_dir",
    "resume": "The same command resumes a run by itself, and load_from gives only its weights",
    "experiment_name": "Set run.name",
    "launcher": "Start several processes with torchrun",
    "log_level": "Set trainer.cfg_options.log_level",
}


def recipe_keys(given: Mapping[str, Any]) -> None:
    """Warn of the built-in classifier's settings, which do nothing beside `trainer.config`."""
    for name, value in given.items():
        if value and value != RECIPE_DEFAULTS.get(name):
            log.warning(
                "trainer.%s describes the built-in classifier, so trainer.config ignores it. "
                "Set trainer.cfg_options.%s.",
                name,
                _IN_A_CONFIG[name],
            )


def overridden_keys(before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
    """Warn of a config's settings that were replaced.

    `before` holds the config's own values, and `after` those that a durable run needs.
    """
    for key, advice in _OVERRIDDEN.items():
        if before.get(key) not in (None, False, "none", after.get(key)):
            log.warning("The config's %s is ignored. %s.", key, advice)
    checkpoint = (before.get("default_hooks") or {}).get("checkpoint") or {}
    for key in _meaningful_keys(checkpoint):
        advice = _CHECKPOINT_ADVICE.get(key, "See hooks.checkpoint and retention")
        log.warning("The config's default_hooks.checkpoint.%s is ignored, since checkpoints are ours. %s.", key, advice)


def best_checkpoints(runner: Runner) -> None:
    """Warn of `save_best` in a CheckpointHook that stays on: a custom hook, or one in a program's own Runner."""
    if any(isinstance(hook, CheckpointHook) and hook.save_best for hook in runner.hooks):
        log.warning("save_best only writes MMEngine's own file, and does not choose the stored model. %s.", _KEEP_BEST)


def _meaningful_keys(checkpoint: Mapping[str, Any]) -> list[str]:
    """The keys of a checkpoint hook's settings, apart from those that only say that there is such a hook."""
    silent = ["by_epoch", *(["type"] if checkpoint.get("type") in ("CheckpointHook", CheckpointHook) else [])]
    return [key for key, value in checkpoint.items() if value is not None and key not in silent]
