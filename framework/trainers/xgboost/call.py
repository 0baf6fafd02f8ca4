"""What shapes the model in a call of `xgboost.train`, beside its parameters: matrices, functions and callbacks."""

import inspect
import logging
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any

import numpy as np

from framework.trainers.functions.fingerprint import fingerprint
from framework.trainers.xgboost.library import xgboost

log = logging.getLogger(__name__)

_FIELDS = ("label", "weight", "base_margin", "label_lower_bound", "label_upper_bound", "feature_weights")


def matrix_digest(matrix: xgboost.DMatrix) -> str:
    """A matrix's row count, with a hash of its features, labels, weights and groups."""
    hasher = sha256(repr([matrix.feature_names, matrix.feature_types, matrix.num_col()]).encode())
    arrays = [matrix.get_uint_info("group_ptr"), *map(matrix.get_float_info, _FIELDS)]
    if not isinstance(matrix, xgboost.ExtMemQuantileDMatrix):  # its values are not in memory
        values = matrix.get_data()
        arrays += [values.indptr, values.indices, values.data]
    for array in arrays:
        hasher.update(np.ascontiguousarray(array).data)
    return f"{matrix.num_row()} rows, {hasher.hexdigest()[:32]}"


def codes_categories_otherwise(matrix: xgboost.DMatrix, model: xgboost.Booster) -> bool:
    """Whether both name their categories, and the names or their order differ."""
    return len(set(category_identity({"matrix": matrix, "model": model}).values())) > 1


def category_identity(matrices: Mapping[str, xgboost.DMatrix | xgboost.Booster]) -> dict[str, str]:
    """A hash of each matrix's category names. Its values are only codes, and the model also keeps their names."""
    identity = {}
    for name, matrix in matrices.items():
        if "c" not in (matrix.feature_types or ()) or matrix.get_categories().empty():
            continue
        columns = matrix.get_categories(export_to_arrow=True).to_arrow()
        # As bytes, since XGBoost cuts names with letters outside ASCII in the wrong places.
        names = [
            (values.view("binary") if values.type == "string" else values).to_pylist()
            for _, values in columns
            if values is not None
        ]
        identity[f"code.categories.{name}"] = sha256(repr(names).encode()).hexdigest()[:16]
    return identity


class Functions:
    """The user's functions in a call, by name, each with the matrices that it is given."""

    def __init__(self, functions: Mapping[str, tuple[object, Mapping[str, xgboost.DMatrix]]]) -> None:
        self._functions = {name: each for name, each in functions.items() if each[0] is not None}
        self._digests: dict[str, str] = {}

    def identity(self) -> dict[str, str]:
        """Each function's fingerprint. It warns of what a fingerprint cannot cover."""
        for name, (function, matrices) in self._functions.items():
            found = fingerprint(function, matrices)
            self._digests[name] = found.digest
            if found.blind_spots:
                log.warning(
                    "%s depends on %s, which a rerun can neither compare nor restore. "
                    "If that shapes the result, change run_name when it changes.",
                    name,
                    ", ".join(found.blind_spots),
                )
        return {f"code.{name}": digest for name, digest in self._digests.items()}

    def warn_of_changes(self) -> None:
        """Warn of each function whose fingerprint has changed during training.

        A function's own code does not show what a callback or another function does to its values.
        """
        for name, digest in self._digests.items():
            if fingerprint(*self._functions[name]).digest != digest:
                log.warning(
                    "What %s depends on changed during training. A rerun can neither compare nor restore that change, "
                    "so a resumed run may end with another model.",
                    name,
                )


class Schedules:
    """A call's learning rate schedulers.

    A list of rates grows when a run is extended. So checkpoints record its start, and the identity does not.
    """

    def __init__(self, callbacks: Sequence[object]) -> None:
        schedulers = [each for each in callbacks if isinstance(each, xgboost.callback.LearningRateScheduler)]
        self._rates = {f"LearningRateScheduler.{number}": _rates_of(each) for number, each in enumerate(schedulers, 1)}

    def identity(self) -> dict[str, str]:
        return {f"code.{name}": "a list" for name, rates in self._rates.items() if not callable(rates)}

    def functions(self) -> dict[str, object]:
        """The schedules that are functions, by name."""
        return {name: rates for name, rates in self._rates.items() if callable(rates)}

    def digest(self, rounds: int) -> str:
        """A hash of the listed rates for the first `rounds` rounds."""
        lists = [np.array(list(rates)[:rounds], "<f4") for rates in self._rates.values() if not callable(rates)]
        return sha256(b"".join(rates.tobytes() for rates in lists)).hexdigest()[:16]


def _rates_of(scheduler: xgboost.callback.LearningRateScheduler) -> Any:
    """The list or function that the scheduler was given. XGBoost wraps a list in a function of its own."""
    rates: Any = getattr(scheduler, "learning_rates", ())
    if getattr(rates, "__module__", None) == xgboost.callback.__name__:
        return inspect.getclosurevars(rates).nonlocals.get("learning_rates", rates)
    return rates
