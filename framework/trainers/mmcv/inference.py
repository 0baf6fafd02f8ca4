"""Runs a network on encoded images, and finds out whether it can give class scores at all.

Loading a model and planning a run ask that question with the same code, so that their answers agree.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmengine.registry import DefaultScope

from framework.core.errors import CannotScoreError, ConfigError
from framework.core.scratch import temporary_folder
from framework.trainers.mmcv import guard, outputs, pipelines
from framework.trainers.mmcv.exports import WEIGHTS, Description
from framework.trainers.torch.seeds import random_state_kept

PROBE_SHAPE = (32, 32, 3)
_LOAD_IT_YOURSELF = f"build the network in your own program and load its {WEIGHTS} there"
_FAULTS_OF_THE_MACHINE = (ImportError, MemoryError, OSError, torch.OutOfMemoryError)


class ImageNetwork:
    """A network together with the pipeline and the collate function that feed it."""

    def __init__(self, network: Any, pipeline: pipelines.Pipeline, described: Description) -> None:
        self._network = network
        self._pipeline = pipeline
        self._collate = guard.collate_function(described.collate)
        self._classes = described.classes

    def run(self, contents: Sequence[bytes], names: Sequence[Any]) -> Any:
        """What the network returns for some images, checked to hold class outputs. `names` are for errors."""
        samples = self._samples(contents, names)
        try:
            returned = self._forward(samples)
            outputs.class_outputs(returned)
        except Exception as error:
            raise ConfigError(
                f"The model gave no class scores for these images ({type(error).__name__}: {error}). Prediction needs "
                "a classifier, and a pipeline in its config's test or validation data set or in trainer.pipeline."
            ) from error
        return returned

    def classes(self) -> Sequence[str]:
        """The classes' names, or else their numbers. Raises CannotScoreError if a blank image shows no classifier."""
        blank = probes(PROBE_SHAPE)[:1]
        if self._classes:
            self._refuse_other_samples(blank)
            return self._classes
        try:  # only a blank image can tell how many classes there are, so nothing can be scored if it fails
            count = outputs.class_outputs(self.run(blank, ["a blank"])).shape[1]
        except ConfigError as error:
            if isinstance(error.__cause__, _FAULTS_OF_THE_MACHINE):
                raise
            raise _no_classifier(error.__cause__) from error
        return [str(number) for number in range(count)]

    def _refuse_other_samples(self, blank: Sequence[bytes]) -> None:
        """Refuse a network that answers with something other than scores, as a detector does.

        A failure, or a tensor of the wrong shape, proves nothing: real images may have another size than the blank.
        """
        try:
            returned = self._forward(self._samples(blank, ["a blank"]))
        except Exception:
            return
        try:
            outputs.class_outputs(returned)
        except (AttributeError, KeyError) as error:  # a sample without `pred_score`
            raise _no_classifier(error) from error
        except (IndexError, RuntimeError, TypeError, ValueError):
            return

    def _samples(self, contents: Sequence[bytes], names: Sequence[Any]) -> list[Any]:
        samples = []
        with temporary_folder() as folder:  # pipelines begin by reading a file
            path = Path(folder, "image")
            for name, content in zip(names, contents, strict=False):
                path.write_bytes(content)
                samples.append(pipelines.transformed(self._pipeline, {"img_path": str(path), "gt_label": 0}, name))
        return samples

    def _forward(self, samples: list[Any]) -> Any:
        with torch.no_grad():
            return self._network.test_step(self._collate(samples))


def check_rebuildable(described: Description) -> None:
    """Raise CannotScoreError if the Runner was given its network as an object, which no description can rebuild."""
    if not described.model:
        raise CannotScoreError(
            f"This model was built in code, not from a config, so it cannot predict here. Instead, {_LOAD_IT_YOURSELF}."
        )


def never_scores(network: torch.nn.Module, described: Description) -> bool:
    """Whether loading the export of this network will raise CannotScoreError. The network is left as it was."""
    try:
        check_rebuildable(described)
        if any(map(torch.nn.parameter.is_lazy, network.parameters())):
            return False  # the blank image would fix the layers' sizes
        with random_state_kept(), _evaluating(network):
            with DefaultScope.overwrite_default_scope(described.scope):
                pipeline = pipelines.build(described.pipeline)
            ImageNetwork(network, pipeline, described).classes()
    except Exception as error:  # any other failure is for prediction to report
        return isinstance(error, CannotScoreError)
    return False


def probes(shape: tuple[int, ...]) -> list[bytes]:
    """A black, a white and some noisy images as PNG, always the same."""
    noise = np.random.default_rng(0).integers(0, 256, (4, *shape), np.uint8)
    pictures = [np.zeros(shape, np.uint8), np.full(shape, 255, np.uint8), *noise]
    return [cv2.imencode(".png", picture)[1].tobytes() for picture in pictures]


def _no_classifier(cause: BaseException | None) -> CannotScoreError:
    return CannotScoreError(
        f"This model cannot predict here: it gave no class scores for a blank image ({type(cause).__name__}: {cause}). "
        "Prediction needs an image classifier, and a pipeline in its config's test or validation data set or in "
        f"trainer.pipeline. For any other model, {_LOAD_IT_YOURSELF}."
    )


@contextmanager
def _evaluating(network: torch.nn.Module) -> Iterator[None]:
    """Evaluation mode. Afterwards the modes and buffers are as before, since some layers update buffers in any mode."""
    modes = [(layer, layer.training) for layer in network.modules()]
    buffers = [(buffer, buffer.clone()) for buffer in network.buffers()]
    network.eval()
    try:
        yield
    finally:
        for layer, mode in modes:
            layer.training = mode
        for buffer, saved in buffers:
            buffer.data = saved
