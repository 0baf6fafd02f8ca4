"""A Runner's parts, whichever way MMEngine has wrapped or grouped them."""

from typing import Any

from mmengine.model import is_model_wrapper
from mmengine.optim import OptimWrapperDict
from mmengine.runner import Runner


def model(runner: Runner) -> Any:
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


def optimisers(runner: Runner) -> list[Any]:
    wrapper = runner.optim_wrapper
    return list(wrapper.values()) if isinstance(wrapper, OptimWrapperDict) else [wrapper]


def schedulers(runner: Runner) -> list[Any]:
    found = runner.param_schedulers or []
    return [scheduler for group in found.values() for scheduler in group] if isinstance(found, dict) else found
