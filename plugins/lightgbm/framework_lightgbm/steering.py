"""Applies `trainer.objective`, `.schedule` and `.metrics` to LightGBM's rounds, and refuses what does not go with them.

LightGBM takes gradients only while it has no objective, and then reads its scores as they are. So the booster gets the
problem's usual objective back after each round, and its metrics and its saved model give probabilities as ever.
"""

from collections.abc import Callable, Mapping
from typing import Any

import lightgbm
import numpy as np
from lightgbm.callback import CallbackEnv
from numpy.typing import NDArray

from framework import BoostingComponents, ConfigError

_RATE_NAMES = ("learning_rate", "eta", "shrinkage_rate")  # in LightGBM's order of precedence
_OWN_OBJECTIVES_ONLY = {
    "scale_pos_weight": 1,
    "is_unbalance": False,
    "pos_bagging_fraction": 1,
    "neg_bagging_fraction": 1,
    "sigmoid": 1,
    "reg_sqrt": False,
    "linear_tree": False,
}


def check(components: BoostingComponents, settled: Mapping[str, Any]) -> None:
    """Refuse the parameters, given under their main names, that the components do not work with."""
    if (components.objective or components.schedule) and settled["boosting"] in ("dart", "rf"):
        key = "trainer.objective" if components.objective else "trainer.schedule"
        raise ConfigError(f"{key} does not work with trainer.params.boosting={settled['boosting']}. Remove one.")
    for name, usual in _OWN_OBJECTIVES_ONLY.items() if components.objective else ():
        if settled[name] != usual:
            raise ConfigError(
                f"trainer.params.{name} works only with LightGBM's own objectives, so not with trainer.objective. "
                "Remove one. To weigh classes, use data.weight or a setting of the objective, such as focal's alpha."
            )


class Steering:
    """The components' part in one call of `lightgbm.train`. `is_new` says that it continues no model."""

    def __init__(
        self, components: BoostingComponents, params: Mapping[str, Any], settled: Mapping[str, Any], is_new: bool
    ) -> None:
        self._components = components
        self._usual = {name: settled[name] for name in ("objective", "num_class")}
        self._metric = settled.get("metric")
        self._rate = float(next((params[name] for name in _RATE_NAMES if name in params), 0.1))
        self._scores: NDArray[Any] = np.empty(0)
        self._reseed: Callable[[], None] = lambda: None
        is_estimated = components.objective and is_new and settled["boost_from_average"]
        self._start = components.initial_margins if is_estimated else ()
        """The initial margins, until the first trees hold them."""

    @property
    def params(self) -> dict[str, Any]:
        """The parameters to replace."""

        # LightGBM makes a deep copy of the parameters, which would copy a method's object.
        def objective(margins: NDArray[Any], _: lightgbm.Dataset) -> Any:
            self._reseed()
            return self._components.gradients(margins)

        return {"objective": objective, "metric": self._metric or "None"} if self._components.objective else {}

    def initial_scores(self, rows: int) -> NDArray[Any] | None:
        """A data set's `init_score`."""
        if not self._start:
            return None
        return np.tile(self._start, (rows, 1)) if len(self._start) > 1 else np.full(rows, self._start[0])

    def note_scores(self, scores: NDArray[Any], _: lightgbm.Dataset) -> list[Any]:
        """As `feval`, which is the only way to the validation rows' scores."""
        self._scores = scores
        return []

    @property
    def feval(self) -> Any:
        """The argument for `lightgbm.train`. Under an objective, that would pass it margins."""
        return self.note_scores if self._components.metrics and not self._components.objective else None

    def before_round(self, booster: Any, step: int, reseed: Callable[[], None]) -> None:
        """Set up a round. Any change of a parameter makes LightGBM draw columns, so `reseed` must come last."""
        if self._components.schedule:
            booster.reset_parameter({"learning_rate": self._components.rate(self._rate, step)})
        if self._components.objective:
            booster.reset_parameter({"objective": "none"})
            self._reseed = reseed  # LightGBM has a change of its own to make, just before it asks for gradients
        else:
            reseed()

    def after_round(self, env: CallbackEnv) -> tuple[dict[str, float], Any]:
        """The components' metrics, and the results of LightGBM's own."""
        booster: Any = env.model
        results = env.evaluation_result_list or ()
        if self._components.objective:
            self._keep_start(booster)
            booster.reset_parameter(self._usual)
            results = booster.eval_valid(self.note_scores if self._components.metrics else None)
        return self._components.measure(lambda _: self._scores), results

    def _keep_start(self, booster: lightgbm.Booster) -> None:
        """Add the initial margins to the first trees' leaves, as LightGBM does with those of its objectives."""
        trees = booster.dump_model(num_iteration=1)["tree_info"] if self._start else ()
        for number, (tree, margin) in enumerate(zip(trees, self._start, strict=True)):
            for leaf in range(tree["num_leaves"]):
                booster.set_leaf_output(number, leaf, booster.get_leaf_output(number, leaf) + margin)
        self._start = ()
