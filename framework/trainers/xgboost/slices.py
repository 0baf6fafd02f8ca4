"""A boosted model as a file that only grows: a whole model, followed by the trees of each later stretch of rounds."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from framework.contracts import Snapshot
from framework.trainers.xgboost import ubj
from framework.trainers.xgboost.params import only_adds_trees

_AFTER_TREES = ubj.key("learner_model_param")
_SLICES = "slices.ubj"
_WHOLE = "whole.ubj"


def grows(params: Mapping[str, Any], start: bytes | None) -> bool:
    """Whether a model that continues `start` only gains trees. Dart also reweighs those that it has."""
    return only_adds_trees(params) and ubj.key("weight_drop") not in (start or b"")


def rounds_in(model: bytes) -> int:
    """The number of rounds in a saved model that `grows`."""
    return len(ubj.member(model, "iteration_indptr")) - 1


def snapshot(model: Callable[[slice | None], bytes], since: int | None, until: int, grows: bool) -> Snapshot:
    """A snapshot of the rounds from `since` to `until`, or of the whole model unless it only `grows`.

    `model` saves some rounds, or all. `since` is the round count of the last snapshot or restore.
    """
    if not grows:
        return Snapshot({_WHOLE: model(None)})
    return Snapshot(appended={_SLICES: model(None) if since is None else trees_only(model(slice(since, until)))})


def model_in(snapshot: Path) -> bytes:
    """The saved model that a snapshot's folder holds."""
    whole = snapshot / _WHOLE
    return whole.read_bytes() if whole.exists() else join((snapshot / _SLICES).read_bytes())


def trees_only(model: bytes) -> bytes:
    """A saved slice without the feature names and settings, which the first model already holds."""
    return model[ubj.find(model, "gradient_booster") : model.rindex(_AFTER_TREES)]


def join(stream: bytes) -> bytes:
    """The one model that a stream of slices stands for."""
    whole, at = ubj.decode(stream)
    forest = whole["learner"]["gradient_booster"]["model"]
    while at < len(stream):
        more, at = ubj.decode(stream, at)
        _append(forest, more["model"])
    return ubj.encode(whole)


def _append(forest: dict[str, Any], more: dict[str, Any]) -> None:
    count = len(forest["trees"])
    forest["trees"] += [{**tree, "id": count + tree["id"]} for tree in more["trees"]]
    forest["tree_info"] += more["tree_info"]
    forest["iteration_indptr"] += [count + end for end in more["iteration_indptr"][1:]]
    forest["gbtree_model_param"]["num_trees"] = str(len(forest["trees"]))
