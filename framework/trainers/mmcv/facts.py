"""The facts that a model card may state about a user's own Runner. Whatever is not known is left out."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from mmcv.transforms import LoadImageFromFile
from mmengine.runner import IterBasedTrainLoop, Runner

from framework.data.images import EXTENSIONS
from framework.trainers.mmcv import outputs, parts


def settings(runner: Runner) -> dict[str, Any]:
    """The few settings that people look for, as they apply."""
    loop = runner.train_loop
    optimisers = [wrapper.optimizer for wrapper in parts.optimisers(runner)]
    rate = optimisers[0].defaults.get("lr") if len(optimisers) == 1 else None
    model = runner.cfg.get("model")
    backbone = model.get("backbone") if isinstance(model, Mapping) else None
    found = {
        "model": type(parts.model(runner)).__name__,
        "backbone": _short_name(backbone.get("type")) if isinstance(backbone, Mapping) else None,
        "optimizer": ", ".join(type(optimiser).__name__ for optimiser in optimisers),
        # A rate that MMEngine scales to the batch size is not the one in the optimiser's settings.
        "lr": None if rate is None or (runner.auto_scale_lr or {}).get("enable") else float(rate),
        "batch_size": getattr(loop.dataloader.batch_sampler, "batch_size", None),
        **({"iterations": loop.max_iters} if isinstance(loop, IterBasedTrainLoop) else {"epochs": loop.max_epochs}),
    }
    return {name: value for name, value in found.items() if value is not None}


def task(runner: Runner, reads: Iterable[Path], validated: Any, kind: str | None) -> dict[str, str]:
    """The facts `input` and `problem`, as far as they are known.

    `validated` is the model's output for one batch, and `kind` its declared meaning.
    """
    loads_images = any(isinstance(step, LoadImageFromFile) for step in _transforms(runner.train_dataloader.dataset))
    if not (loads_images or any(path.name.lower().endswith(EXTENSIONS) for path in reads)):
        return {}
    if (scores := _class_outputs(validated)) is None or not (kind == "logits" or outputs.is_normalised(scores)):
        return {"input": "images"}
    return {"input": "images", "problem": "binary" if scores.shape[1] == 2 else "multiclass"}


def _class_outputs(validated: Any) -> torch.Tensor | None:
    try:
        return outputs.class_outputs(validated)
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):  # it is no classifier
        return None


def _transforms(dataset: Any) -> Iterator[Any]:
    """The steps in the pipeline of a data set, and of those that it wraps."""
    yield from getattr(getattr(dataset, "pipeline", None), "transforms", ())
    fields = getattr(dataset, "__dict__", {})
    for inner in (fields.get("dataset"), *fields.get("datasets", ())):
        if inner is not None:
            yield from _transforms(inner)


def _short_name(kind: Any) -> str | None:
    return kind and str(getattr(kind, "__name__", kind)).rpartition(".")[2]
