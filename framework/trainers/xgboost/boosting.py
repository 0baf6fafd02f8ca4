"""The training loop. A round's result depends only on the model so far and the round's number."""

import logging
import re
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from framework.core import reuse
from framework.core.errors import ConfigError
from framework.core.interruptible import interruptible
from framework.data.dataset import Dataset
from framework.data.examples import Part
from framework.data.schema import Schema
from framework.trainers.xgboost import margins, slices
from framework.trainers.xgboost import params as parameters
from framework.trainers.xgboost.library import VERSION, plain_message, xgboost
from framework.trainers.xgboost.margins import Margins, Matrices

log = logging.getLogger(__name__)

Gradients = tuple[NDArray[np.float32], NDArray[np.float32]]
"""The first and second derivatives of the loss, for each training row."""


class FirstRound(NamedTuple):
    """A run's first round, which a resume repeats and discards so that the matrix gets the same bins."""

    model: bytes | None
    number: int


class Boosting:
    """A booster that continues `model` on its matrices, one round at a time.

    `on_train` also evaluates the training rows. With `known` margins, the first round need not work them out again.
    """

    def __init__(
        self,
        params: Mapping[str, Any],
        model: bytes | None,
        matrices: Matrices,
        on_train: bool,
        known: Margins | None = None,
    ) -> None:
        self._params = params
        self._matrices = matrices
        self._train = matrices["train"]
        self._evaluated = [(matrix, name) for name, matrix in matrices.items() if on_train or name != "train"]
        cached = list(matrices.values())
        if model and known:
            self.booster = xgboost.Booster(parameters.threads(params), cached)
            margins.load_model(self.booster, model, matrices, known)
            self.booster.set_param(parameters.as_pairs(params, self.booster.feature_names or ()))
        else:
            self.booster = xgboost.Booster(parameters.for_xgboost(params), cached, bytearray(model) if model else None)

    def margins(self) -> Margins:
        return Margins.of(self.booster, self._matrices)

    def predictions(self, name: str, as_margins: bool) -> NDArray[np.float32]:
        """The current predictions for the rows of one matrix. XGBoost has them cached."""
        is_new = not self.booster.num_boosted_rounds()  # from 3.5 on, such a booster predicts only for training
        return self.booster.predict(
            self._matrices[name], output_margin=as_margins, validate_features=False, training=is_new
        )

    def run_round(self, number: int, rate: float | None = None, gradients: Gradients | None = None) -> dict[str, float]:
        """Train one round and return its metrics.

        `number` counts from the model's first round. `xgboost.train` restarts at 0, which changes the seeds.
        `rate` and `gradients` replace the learning rate and the objective of the parameters.
        """
        if rate is not None:
            self.booster.set_param(dict.fromkeys(parameters.RATE_NAMES, rate))
        reset_sampler(self.booster, self._params)
        if gradients is None:
            self.booster.update(self._train, number)
        else:
            # An array from the network may be unaligned. XGBoost 3.2 would copy it, and free the copy too soon.
            first, second = (np.require(each, requirements=["C", "A"]) for each in gradients)
            self.booster.boost(self._train, number, grad=first, hess=second)
        return parse_metrics(self.booster.eval_set(self._evaluated, number)) if self._evaluated else {}


def reset_sampler(booster: xgboost.Booster, params: Mapping[str, Any]) -> None:
    """Reset the column sampler, so that a resumed round draws as an unbroken one does. Call it before each round.

    Before 3.4 the column sampler keeps a random state that no saved model holds, and building it shifts the row
    sampler's draws. Reconfiguring rebuilds it. That is costly on a GPU, so only runs that sample pay for it.
    """
    if resets_sampler(params):
        booster.load_config(booster.save_config())


def resets_sampler(params: Mapping[str, Any]) -> bool:
    """Whether `reset_sampler` has anything to do."""
    return VERSION < (3, 4) and parameters.samples(params)


def parse_metrics(line: str) -> dict[str, float]:
    """Read XGBoost's `[3]\\tvalid-auc:0.7`. The digits past the tenth vary with the number of threads."""
    pairs = (field.rpartition(":") for field in line.split("\t")[1:])
    return {name.replace("-", "/", 1): float(f"{float(value):.10g}") for name, _, value in pairs}


def matrices_of(params: Mapping[str, Any], schema: Schema, train: Part, valid: Part | None) -> Matrices:
    """The rows in XGBoost's own form, under `train` and, if there are any, `valid`."""
    # A quantile matrix trains faster and is smaller, but takes about three times as long to evaluate.
    if parameters.can_use_quantiles(params):
        training: xgboost.DMatrix = xgboost.QuantileDMatrix(
            **_matrix_arguments(train, schema, params), max_bin=int(params.get("max_bin", 256))
        )
    else:
        training = xgboost.DMatrix(**_matrix_arguments(train, schema, params))
    if valid is None:
        return {"train": training}
    return {"train": training, "valid": xgboost.DMatrix(**_matrix_arguments(valid, schema, params))}


def shared_matrices(params: Mapping[str, Any], data: Dataset) -> Matrices:
    """A data set's matrices, built where a signal need not wait. The jobs of a sweep share those that they can."""
    build = partial(interruptible, partial(matrices_of, params, data.schema, data.train, data.valid))
    if not parameters.can_use_quantiles(params):  # the other methods keep state of their own in a matrix
        return build()
    settings = [params.get(name) for name in ("max_bin", "device", "nthread", "n_jobs")]
    return reuse.reused("XGBoost's matrices", (data.identity, data.schema, settings), build)


def start(
    params: Mapping[str, Any],
    model: bytes | None,
    matrices: Matrices,
    on_train: bool,
    stored: Margins | None,
    first_round: FirstRound | None,
) -> Boosting:
    """A booster that continues `model`, with its margins worked out where a signal need not wait for that."""
    if first_round:
        Boosting(params, first_round.model, {"train": matrices["train"]}, on_train=False).run_round(first_round.number)
    boosting = partial(Boosting, params, model, matrices, on_train)
    rounds = slices.rounds_in(model) if model and margins.suit(params, model) else 0
    if not rounds:
        return boosting()
    if not stored or stored.rounds < rounds:
        # XGBoost keeps a cache for each thread, so the other thread hands over the margins and not its booster.
        return boosting(interruptible(lambda: boosting(stored).margins()))
    return boosting(stored)


def dry_run(
    params: Mapping[str, Any], model: bytes | None, schema: Schema, train: Part, valid: Part | None, on_train: bool
) -> list[str]:
    """Run one round on a few rows, so that XGBoost refuses bad settings before anything is stored.

    Returns the names of the metrics.
    """
    checked = {**params, "validate_parameters": True, "verbosity": 1}
    with warnings.catch_warnings(record=True) as caught, xgboost.config_context():
        warnings.simplefilter("always")
        try:
            _check_group_weights(train, valid)
            matrices = matrices_of(checked, schema, train.sample(), valid and valid.sample())
            metrics = Boosting(checked, model, matrices, on_train).run_round(0)
        except (ValueError, TypeError) as error:
            if "bad_alloc" in str(error):
                raise ConfigError(
                    f"XGBoost has too little memory for {train.features.shape[1]:,} features. In libsvm data each "
                    "index up to the highest takes some, so number the features without gaps. Or allow more memory."
                ) from error
            raise ConfigError(
                f"XGBoost refuses trainer.params for this data: {plain_message(error)}. Correct that parameter."
            ) from error
        finally:
            xgboost.set_config(verbosity=1)
    unused = [str(warning.message) for warning in caught if "are not used" in str(warning.message)]
    for name in dict.fromkeys(re.findall(r'"([^"]+)"', "".join(unused))):
        if name not in parameters.KNOWN:
            raise ConfigError(f"trainer.params.{name}: XGBoost has no such parameter. Correct or remove it.")
        log.warning("trainer.params.%s has no effect with this objective and booster.", name)
    return list(metrics)


def _check_group_weights(*parts: Part | None) -> None:
    for part in parts:
        if not part or part.groups is None or part.weights is None:
            continue
        if ((np.diff(part.groups) == 0) & (np.diff(part.weights) != 0)).any():
            raise ConfigError("data.weight: ranking weighs whole groups. Give all rows of a group the same weight.")


def _matrix_arguments(part: Part, schema: Schema, params: Mapping[str, Any]) -> dict[str, Any]:
    arguments = {"data": part.features, "label": part.labels, "weight": part.weights}
    arguments["nthread"] = params.get("nthread", params.get("n_jobs"))
    if schema.columns:
        arguments["feature_names"] = schema.feature_names
        arguments["feature_types"] = ["c" if schema.categories.get(name) else "float" for _, name in schema.features]
        arguments["enable_categorical"] = True
    if part.groups is not None:
        _, firsts, arguments["group"] = np.unique(part.groups, return_index=True, return_counts=True)
        arguments["weight"] = None if part.weights is None else part.weights[firsts]
    return arguments
