"""A Runner's parts, whichever way MMEngine has wrapped or grouped them."""

from typing import Any

from mmengine.model import is_model_wrapper
from mmengine.optim import OptimWrapperDict
from mmengine.runner import Runner


def model(runner: Runner) -> Any:
    """The network itself, without a wrapper for distributed training."""
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


def optimisers(runner: Runner) -> list[Any]:
    """The optimiser wrappers, of which a model such as a GAN has several."""
    wrapper = runner.optim_wrapper
    return list(wrapper.values()) if isinstance(wrapper, OptimWrapperDict) else [wrapper]


def schedulers(runner: Runner) -> list[Any]:
    """The parameter schedulers of all optimisers, in one list."""
    found = runner.param_schedulers or []
    return [scheduler for group in found.values() for scheduler in group] if isinstance(found, dict) else found
