"""Builds and applies a pipeline of mmcv's transforms, for training and for prediction."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mmengine.dataset import Compose

from framework.core.errors import ConfigError

Pipeline = Callable[[Any], Any]


def build(settings: Sequence[Any]) -> Pipeline:
    """The pipeline that a list of transforms' settings describes."""
    pipeline: Pipeline = Compose(_with_tuples(settings))
    return pipeline


def transformed(pipeline: Pipeline, sample: Mapping[str, Any], name: object) -> Any:
    """One sample after the pipeline. If a transform fails, the error calls the sample `name`."""
    try:
        return pipeline(sample)
    except Exception as error:
        raise ConfigError(
            f"The pipeline fails on {name}: {type(error).__name__}: {error}. Remove it, or correct the pipeline."
        ) from error


def _with_tuples(settings: Any) -> Any:
    """The settings with each list of numbers as a tuple.

    JSON and YAML have no tuples, and mmcv's transforms insist on them for sizes and ranges.
    """
    if isinstance(settings, Mapping):
        return {key: value if key == "prob" else _with_tuples(value) for key, value in settings.items()}
    if not isinstance(settings, list | tuple):
        return settings
    if all(isinstance(item, int | float) for item in settings):
        return tuple(settings)
    return [_with_tuples(item) for item in settings]
