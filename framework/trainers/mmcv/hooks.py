"""Carries the state of a Runner's hooks across a resume, and names the hooks whose state it cannot carry.

A hook's fields are not copied blindly: a flag such as "the pipeline is switched" must stay unset after a resume, so
that the hook switches the new pipeline too.
"""

import logging
from collections import deque
from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
import torch
from mmengine.hooks import EarlyStoppingHook, Hook
from mmengine.runner import Runner

from framework.trainers.mmcv import parts
from framework.trainers.torch import state
from framework.trainers.torch.values import detailed, is_scalar

log = logging.getLogger(__name__)

_EARLY_STOPPING = ("wait_count", "best_score")
_RUNNERS_OWN_INFO = (
    "cfg",
    "dataset_meta",
    "epoch",
    "eta",
    "experiment_name",
    "iter",
    "loop_stage",
    "max_epochs",
    "max_iters",
    "mmengine_version",
    "seed",
)
_MAX_DEPTH = 4


class HookStates:
    """Saves and restores the state of a Runner's hooks, and of its message hub."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        # Hooks are told apart by class and number, so that a program may add another kind between attempts.
        self._hooks: dict[str, Any] = {}
        for hook in runner.hooks:
            name = type(hook).__name__
            number = sum(key.startswith(f"{name}#") for key in self._hooks)
            self._hooks[f"{name}#{number}"] = hook
        self._at_start: dict[str, dict[str, Any]] = {}
        self._lost: dict[str, list[str]] = {}

    def begin(self, saved: Mapping[str, Any] | None) -> None:
        """Restore the saved state, if any, and start watching the hooks that save none.

        Call it after the hooks' `before_train`, in which many of them reset their state.
        """
        if saved:
            for key, hook in self._hooks.items():
                if key in saved["carried"]:
                    _load(hook, saved["carried"][key])
            for name, value in saved["info"].items():
                self._runner.message_hub.update_info(name, value)
            for key, fields in saved["lost"].items():
                self._note_loss(key, fields)
        self._at_start = {key: self._fields(hook) for key, hook in self._hooks.items() if not _is_carried(hook)}

    def state(self) -> dict[str, Any]:
        """The hooks' state for a checkpoint. It warns once of each hook whose changes it cannot hold."""
        for key, before in self._at_start.items():
            if key not in self._lost:
                now = self._fields(self._hooks[key])
                if changed := sorted(name for name in now if now[name] != before.get(name)):
                    self._note_loss(key, changed)
        carried = {key: saved for key, hook in self._hooks.items() if (saved := _save(hook)) is not None}
        for key in [key for key, saved in carried.items() if not state.fits(saved)]:
            del carried[key]
            if key not in self._lost:
                self._note_loss(key, ["its state_dict"])
        hub = self._runner.message_hub
        names = [name for name in hub.runtime_info if name not in _RUNNERS_OWN_INFO and hub._resumed_keys.get(name)]
        return {
            "carried": carried,
            "info": {name: hub.get_info(name) for name in names if state.fits(hub.get_info(name))},
            "lost": self._lost,
        }

    def replay(self, history: Sequence[Mapping[str, float]]) -> bool:
        """Rebuild early stopping from the run's metrics, for a checkpoint without hooks' state. True if it stops."""
        stops = False
        for key, hook in self._hooks.items():
            if not isinstance(hook, EarlyStoppingHook):
                continue
            if not history or type(hook).after_val_epoch is not EarlyStoppingHook.after_val_epoch:
                self._note_loss(key, list(_EARLY_STOPPING))
                continue
            for metrics in history:
                if (score := metrics.get(f"valid/{hook.monitor}")) is not None:
                    stops |= hook._check_stop_condition(score)[0]
        return stops

    def _note_loss(self, key: str, fields: list[str]) -> None:
        self._lost[key] = fields
        if self._runner.rank == 0:
            log.warning(
                "The hook %s changes %s during training, and checkpoints do not hold that. If it affects the model, a "
                "resumed run differs from an unbroken one. Give the hook state_dict and load_state_dict methods "
                "that use tensors and plain values.",
                key.partition("#")[0],
                ", ".join(fields),
            )

    def _fields(self, hook: Hook) -> dict[str, Any]:
        """A comparable value for each of a hook's fields, which differs once the field has changed."""
        runner = self._runner
        model = parts.model(self._runner)
        shared = [runner, *vars(runner).values(), *model.modules(), *model.parameters(), *model.buffers()]
        carried = _EARLY_STOPPING if isinstance(hook, EarlyStoppingHook) else ()
        skipped = {id(part) for part in shared if not is_scalar(part)}
        return {name: _mark(value, skipped) for name, value in vars(hook).items() if name not in carried}


def _has_state_dict(hook: Hook) -> bool:
    return hasattr(hook, "state_dict") and hasattr(hook, "load_state_dict")


def _is_carried(hook: Hook) -> bool:
    """Whether a resume loses nothing of this hook.

    MMEngine's own hooks save themselves, or keep nothing that shapes the model.
    """
    events = ("before_save_checkpoint", "after_load_checkpoint")
    saves_itself = all(getattr(type(hook), event) is not getattr(Hook, event) for event in events)
    return saves_itself or _has_state_dict(hook) or type(hook).__module__.startswith(("mmengine.", "framework."))


def _save(hook: Hook) -> Any:
    if _has_state_dict(hook):
        return hook.state_dict()
    return {name: getattr(hook, name) for name in _EARLY_STOPPING} if isinstance(hook, EarlyStoppingHook) else None


def _load(hook: Hook, saved: Any) -> None:
    if _has_state_dict(hook):
        hook.load_state_dict(saved)
    else:
        vars(hook).update(saved)


def _mark(value: Any, skipped: set[int], depth: int = 0) -> Any:
    """A copy of a value that can be compared later. Objects whose id is in `skipped` are left out."""
    if is_scalar(value) or isinstance(value, Number):
        return repr(value)  # NaN must equal itself
    if id(value) in skipped or depth > _MAX_DEPTH or isinstance(value, logging.Logger):
        return None
    if isinstance(value, torch.Tensor | np.ndarray):
        return repr(detailed(value))
    if isinstance(value, Mapping):
        return {repr(key): _mark(item, skipped, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | set | deque):
        return [_mark(item, skipped, depth + 1) for item in value]
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    for method in ("getstate", "get_state"):  # the random generators of Python, NumPy and PyTorch
        if type(value).__module__.startswith(("random", "numpy", "torch")) and hasattr(value, method):
            return repr(detailed(getattr(value, method)()))
    return _mark(getattr(value, "__dict__", None), skipped, depth + 1)
