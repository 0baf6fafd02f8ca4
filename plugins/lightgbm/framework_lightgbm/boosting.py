"""LightGBM's loop, made to depend only on the model so far and the round's number."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import lightgbm
import numpy as np
from lightgbm.callback import CallbackEnv, EarlyStopException

from framework import BoostingComponents, ConfigError
from framework.tables import Part, Schema
from framework_lightgbm.steering import Steering

log = logging.getLogger("framework.lightgbm")

_DEFAULTS = {"deterministic": True, "force_row_wise": True, "verbosity": -1}
_SHARES = ("bagging_fraction", "pos_bagging_fraction", "neg_bagging_fraction")
_STATEFUL = ("dart", "rf", "goss", "rank_xendcg", "linear_tree", "use_quantized_grad")
_METRIC_NAMES = {
    "binary_logloss": "logloss",
    "binary_error": "error",
    "multi_logloss": "mlogloss",
    "multi_error": "merror",
    "average_precision": "aucpr",
    "l1": "mae",
}


class Boosting:
    """LightGBM's training on one data set, with each round seeded from its number.

    The constructor runs one round on a few rows, so that LightGBM refuses bad settings before anything is stored.
    """

    def __init__(self, params: Mapping[str, Any], schema: Schema, train: Part, valid: Part | None) -> None:
        self._params = {**_DEFAULTS, **params}
        self._schema = schema
        self._train = train
        self._valid = valid
        if params.get("force_col_wise"):
            del self._params["force_row_wise"]
        self.metrics: list[str] = []
        captured = _CapturedLog()
        lightgbm.register_logger(captured)
        try:
            trial = lightgbm.train(
                {**self._params, "verbosity": 0},
                num_boost_round=1,
                callbacks=[lambda env: self.metrics.extend(_on_valid(env.evaluation_result_list or ()))],
                **self._sets(train.sample(), valid and valid.sample()),
            )
        except (lightgbm.basic.LightGBMError, ValueError, TypeError) as error:
            raise ConfigError(f"LightGBM refuses trainer.params: {str(error).strip()}. Correct that.") from error
        finally:
            lightgbm.register_logger(log, info_method_name="debug")
        if unknown := re.search(r"Unknown parameter: (\S+)", captured.text):
            raise ConfigError(f"trainer.params.{unknown[1]}: LightGBM has no such parameter. Correct or remove it.")
        self.settled = trial.params | lightgbm.Booster(model_str=trial.model_to_string()).params
        """Every parameter under its main name, with its default filled in."""

    @property
    def hidden_state(self) -> list[str]:
        """The chosen methods that a resume cannot continue exactly."""
        methods = [self.settled[name] for name in ("boosting", "data_sample_strategy", "objective")]
        methods += [name for name in ("linear_tree", "use_quantized_grad") if self.settled[name]]
        return [name for name in methods if name in _STATEFUL]

    def run(
        self,
        model: str | None,
        steps: range,
        components: BoostingComponents,
        round_done: Callable[[lightgbm.Booster, dict[str, float]], bool],
    ) -> None:
        """Add rounds to a saved model, or to none, until they are done or `round_done` returns False."""
        steering = Steering(components, self._params, self.settled, is_new=not model)

        def prepare(env: CallbackEnv) -> None:
            step = steps[env.iteration - env.begin_iteration]
            steering.before_round(env.model, step, partial(self._reseed, env.model, env.iteration))

        def report(env: CallbackEnv) -> None:
            assert isinstance(env.model, lightgbm.Booster)
            metrics, results = steering.after_round(env)
            if not round_done(env.model, metrics | _on_valid(results)):
                raise EarlyStopException(env.iteration, [])

        prepare.before_iteration = True  # type: ignore[attr-defined]
        lightgbm.train(
            self._params | steering.params,
            num_boost_round=len(steps),
            feval=steering.feval,
            init_model=lightgbm.Booster(model_str=model) if model else None,
            callbacks=[prepare, report],
            keep_training_booster=True,
            **self._sets(self._train, self._valid, steering),
        )

    def _reseed(self, booster: Any, number: int) -> None:
        """Set the sampling seeds for the round with this number."""
        settled = self.settled
        shares = {name: settled[name] for name in _SHARES if settled[name] < 1 and settled["bagging_freq"]}
        seeds = {name: _seed(settled[name], number) for name in ("feature_fraction_seed", "extra_seed")}
        if shares:
            seeds["bagging_seed"] = _seed(settled["bagging_seed"], number // settled["bagging_freq"])
            # LightGBM uses a new bagging seed only when a share changes.
            booster.reset_parameter({name: share * (1 - 1e-9) for name, share in shares.items()})
        if shares or settled["extra_trees"] or settled["feature_fraction"] * settled["feature_fraction_bynode"] < 1:
            booster.reset_parameter(seeds | shares)

    def _sets(self, train: Part, valid: Part | None, steering: Steering | None = None) -> dict[str, Any]:
        """The data sets, as keyword arguments of `lightgbm.train`."""
        categorical = [n for n, (_, column) in enumerate(self._schema.features) if column in self._schema.categories]

        def dataset(part: Part, reference: lightgbm.Dataset | None = None) -> lightgbm.Dataset:
            sizes = None if part.groups is None else np.unique(part.groups, return_counts=True)[1]
            scores = steering.initial_scores(len(part)) if steering else None
            return lightgbm.Dataset(
                part.features, part.labels, reference, part.weights, sizes, scores, categorical_feature=categorical
            )

        training = dataset(train)
        return {"train_set": training, "valid_sets": [dataset(valid, training)] if valid else None}


class _CapturedLog:
    """A logger for LightGBM that keeps its messages as text."""

    text = ""

    def warning(self, message: str) -> None:
        self.text += f"{message}\n"

    info = warning


def _seed(base: int, number: int) -> int:
    return int(np.random.SeedSequence([abs(base), number]).generate_state(1)[0] >> 2)


def named_metrics(results: Iterable[Sequence[Any]]) -> dict[str, float]:
    """LightGBM's metrics under the names that the gate knows.

    They are cut to ten digits, since the later ones vary with the number of threads.
    """
    return {_METRIC_NAMES.get(name, name): float(f"{value:.10g}") for _, name, value, *_ in results}


def _on_valid(results: Iterable[Sequence[Any]]) -> dict[str, float]:
    return {f"valid/{name}": value for name, value in named_metrics(results).items()}
