"""Margins, the raw predictions for the training and validation rows, and how to resume from stored ones.

XGBoost keeps each matrix's margins in a cache, and adds each new tree to them. A loaded model starts without that
cache, so its first round passes every row through every tree. `load_model` fills the cache instead.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framework.contracts import Content
from framework.trainers.xgboost import slices, ubj
from framework.trainers.xgboost.library import xgboost

FILE = "margins.npz"
FORMAT = 1
_MOST_BYTES = 2**30  # they pass through one process's memory, also on a cluster

Matrices = Mapping[str, xgboost.DMatrix]


@dataclass(frozen=True)
class Margins:
    """The margins after a model's first `rounds` rounds: for each named matrix, an array of rows by outputs."""

    rounds: int
    values: Mapping[str, NDArray[np.float32]]

    @classmethod
    def of(cls, booster: xgboost.Booster, matrices: Matrices) -> "Margins":
        """A booster's current margins. It takes milliseconds for matrices that it trains or evaluates on."""
        values = {name: _predict(booster, matrix) for name, matrix in matrices.items() if matrix.num_row()}
        return cls(booster.num_boosted_rounds(), values)

    @classmethod
    def read(cls, folder: Path) -> "Margins | None":
        """The margins among a restored snapshot's files, if there are any in this format."""
        if not (folder / FILE).exists():
            return None
        with np.load(folder / FILE) as stored:
            if stored["format"] != FORMAT:
                return None
            values = {str(name): stored[f"arr_{number}"] for number, name in enumerate(stored["names"])}
            return cls(int(stored["rounds"]), values)

    def files(self) -> dict[str, Content]:
        """The margins as a snapshot's cache."""

        def write(path: Path) -> None:
            with path.open("wb") as file:
                np.savez(file, *self.values.values(), format=FORMAT, rounds=self.rounds, names=list(self.values))

        return {FILE: write}


def suit(params: Mapping[str, Any], model: bytes | None) -> bool:
    """Whether training that starts from `model` can resume from margins.

    A GPU predicts quickly anyway, and may add up the trees in another order.
    """
    return slices.grows(params, model) and params.get("device", "cpu") == "cpu"


def are_small(rows: int, first_round: bytes) -> bool:
    """Whether the margins for so many rows may be stored. `first_round` is a saved slice of the model."""
    shape = ubj.member(first_round, "learner_model_param")
    outputs = max(int(shape["num_class"]), int(shape["num_target"]))
    return rows * outputs * np.float32().nbytes <= _MOST_BYTES


def load_model(booster: xgboost.Booster, model: bytes, matrices: Matrices, margins: Margins | None) -> None:
    """Load a model, such that predicting for the matrices passes only through the trees that the margins lack.

    As after any load, the booster has lost its parameters. The matrices are left as they were.

    XGBoost has no call that fills its cache, so this takes a detour. The booster ends with the true model whatever
    happens on the way: at worst the cache is empty, and XGBoost fills it by itself.
    """
    if margins:
        booster.load_model(_with_trees_hidden(model))
        for name in sorted(matrices.keys() & margins.values.keys()):
            _fill_cache(booster, matrices[name], margins.values[name], margins.rounds)
        _load_and_keep_cache(booster, model)
    if not margins or _hides_trees(booster):
        booster.load_model(bytearray(model))


def _with_trees_hidden(model: bytes) -> bytearray:
    """The model with no tree in any round, so that it predicts a matrix's base margin at no cost."""
    first_trees = ubj.member(model, "iteration_indptr")
    hidden = bytearray(model)
    hidden[ubj.span(model, "iteration_indptr")] = ubj.encode([first_trees[-1]] * len(first_trees))
    return hidden


def _hides_trees(booster: xgboost.Booster) -> bool:
    return not ubj.member(bytes(booster[:1].save_raw("ubj")), "tree_info")


def _fill_cache(booster: xgboost.Booster, matrix: xgboost.DMatrix, values: NDArray[np.float32], rounds: int) -> None:
    """Have a booster with hidden trees cache the values as its prediction after so many rounds."""
    own = matrix.get_base_margin()
    matrix.set_base_margin(values)
    try:
        _predict(booster, matrix, rounds)
    finally:
        matrix.set_base_margin(own.reshape(values.shape) if own.size else own)


def _load_and_keep_cache(booster: xgboost.Booster, model: bytes) -> None:
    """XGBoost loads the trees, then the attributes and feature names, and last clears its cache.

    A model without attributes makes it stop after the trees. The booster has all the rest from the load before.
    """
    incomplete = bytearray(model)
    incomplete[ubj.span(model, "attributes").start - 1] = ord("_")  # the key's last letter
    with suppress(xgboost.core.XGBoostError):
        booster.load_model(incomplete)
    # A whole load also marks the booster as in need of configuring. Setting any parameter does the same.
    booster.set_param({"seed_per_iteration": True})


def _predict(booster: xgboost.Booster, matrix: xgboost.DMatrix, rounds: int = 0) -> NDArray[np.float32]:
    """The margins after so many rounds, or after all for 0."""
    return booster.predict(
        matrix, output_margin=True, validate_features=False, iteration_range=(0, rounds), strict_shape=True
    )
