"""Functions that YAML can call as `${name:argument}`. A platform's preset reads its platform's files through one."""

from collections.abc import Callable
from functools import cache
from importlib.metadata import EntryPoint
from typing import Any

from omegaconf import OmegaConf

from framework.core.errors import FrameworkError
from framework.registry import plugins


def register() -> None:
    """Make the `framework.resolvers` entry points known to OmegaConf, without importing them."""
    for point in plugins("resolvers"):
        OmegaConf.register_new_resolver(point.name, _loaded_on_use(point), replace=True)


def refusal_behind(error: BaseException | None) -> FrameworkError | None:
    """The FrameworkError that a resolver raised, which OmegaConf wraps in an error of its own."""
    while error and not isinstance(error, FrameworkError):
        error = error.__cause__ or error.__context__
    return error if isinstance(error, FrameworkError) else None


def _loaded_on_use(point: EntryPoint) -> Callable[..., Any]:
    """An entry point's function, imported when first called. It is cached, since Hydra loads a file several times."""
    return cache(lambda *arguments: point.load()(*arguments))
