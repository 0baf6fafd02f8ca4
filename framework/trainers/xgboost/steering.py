"""Applies `trainer.objective`, `.schedule` and `.metrics` to XGBoost's rounds, and refuses what does not go with them.

The booster keeps the problem's usual objective, and is only handed other gradients. So its metrics and its exported
file give probabilities as ever.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

from framework.contracts import Problem
from framework.core.errors import ConfigError
from framework.trainers.boosting.components import BoostingComponents
from framework.trainers.xgboost import params as parameters
from framework.trainers.xgboost import slices

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from framework.trainers.xgboost.boosting import Gradients


class Learner(Protocol):
    """A booster with its rows, in this process or on a cluster. `Boosting` documents the methods."""

    def predictions(self, name: str, as_margins: bool) -> NDArray[Any]: ...

    def run_round(
        self, number: int, rate: float | None = None, gradients: Gradients | None = None
    ) -> dict[str, float]: ...


def check_params(components: BoostingComponents, params: Mapping[str, Any]) -> None:
    """Refuse the parameters that the components would silently override, or be overridden by."""
    if components.schedule and parameters.updates_trees(params):
        raise ConfigError("trainer.schedule does not work with trainer.params.process_type=update. Remove one.")
    if not components.objective:
        return
    if "objective" in params:
        raise ConfigError("trainer.objective and trainer.params.objective both choose the loss. Remove one.")
    if params.get("scale_pos_weight", 1) != 1:
        raise ConfigError(
            "trainer.params.scale_pos_weight has no effect on trainer.objective. "
            "Weigh the classes with data.weight, or with a setting of the objective, such as focal's alpha."
        )


def check_problem(
    components: BoostingComponents, params: Mapping[str, Any], problem: Problem, base: bytes | None
) -> None:
    """Refuse an objective that does not go with the base model or the booster."""
    if not components.objective:
        return
    usual = parameters.OBJECTIVES[problem]
    if params["objective"] != usual:
        raise ConfigError(
            f"trainer.objective can continue a model of {usual} or of another trainer.objective, but the base model's "
            f"is {params['objective']}. Remove trainer.objective or trainer.base_model."
        )
    if not slices.grows(params, base):
        raise ConfigError(
            "trainer.objective needs trees that stay as they were grown, so not dart, gblinear or "
            "process_type=update. Remove that from trainer.params, or remove the objective."
        )
    if problem == "regression" and parameters.may_keep_first_bins(params):
        raise ConfigError(
            "With tree_method=approx, XGBoost takes a regression's second derivatives for constant, which "
            "those of trainer.objective need not be. Use trainer.params.tree_method=hist."
        )


def initial_score(components: BoostingComponents, params: Mapping[str, Any]) -> dict[str, Any]:
    """The parameter that sets where a new model starts. XGBoost estimates that only for its own gradients."""
    if not components.objective or "base_score" in params or str(params.get("boost_from_average")) in ("0", "False"):
        return {}
    margins = components.initial_margins
    if params["objective"] == parameters.OBJECTIVES["binary"]:
        return {"base_score": 1 / (1 + math.exp(-margins[0]))}
    return {"base_score": list(margins) if len(margins) > 1 else margins[0]}


def run(
    learner: Learner, components: BoostingComponents, params: Mapping[str, Any], base_rounds: int, step: int
) -> dict[str, float]:
    """Train the round that follows `step` rounds of this run, and return all its metrics."""
    rate = components.rate(parameters.learning_rate(params), step) if components.schedule else None
    gradients = components.gradients(learner.predictions("train", True)) if components.objective else None
    own = learner.run_round(base_rounds + step, rate, gradients)

    def scores(side: str) -> NDArray[Any]:
        from framework.trainers.xgboost.model import probabilities_of

        is_raw = params["objective"] in parameters.RAW_OBJECTIVES
        predicted = learner.predictions(side, is_raw)
        return probabilities_of(predicted) if is_raw else predicted

    return components.measure(scores) | own
