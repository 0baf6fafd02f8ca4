"""`trainer=lightgbm`. The heavy modules are imported inside the methods, so checking settings stays quick."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import PositiveInt

from framework import BoostingComponents, ConfigError, Model, Plan, Setup, Snapshot, StepDone, Trainer
from framework_lightgbm import space

log = logging.getLogger("framework.lightgbm")

_OBJECTIVES = {"binary": "binary", "multiclass": "multiclass", "regression": "regression", "ranking": "lambdarank"}
_PROBLEMS: dict[str, Any] = {
    "binary": "binary",
    **dict.fromkeys(("multiclass", "softmax", "multiclassova", "multiclass_ova", "ova", "ovr"), "multiclass"),
    **dict.fromkeys(("lambdarank", "rank_xendcg", "xendcg"), "ranking"),
}
_OBJECTIVE_NAMES = ("objective", "objective_type", "app", "application", "loss")
_NOT_SHAPING = ("num_threads", "num_thread", "nthread", "nthreads", "n_jobs", "verbosity", "verbose")
_SET_ELSEWHERE = ("num_iter", "num_round", "num_boost", "num_tree", "n_estimators", "n_iter", "early_stopping")


class LightGBMTrainer(Trainer):
    """Trains LightGBM on a table, one round a step. A snapshot is the same as an export."""

    reads_only_data = True

    def __init__(
        self,
        rounds: PositiveInt = 100,
        params: dict[str, Any] | None = None,
        base_model: str | None = None,
        objective: Any = None,
        metrics: Any = (),
        classifier_metrics: Any = (),
        schedule: Any = None,
    ) -> None:
        self._rounds = rounds
        self.base_model = base_model
        self._params = {name: value for name, value in (params or {}).items() if value is not None}
        if name := next((name for name in self._params if name.startswith(_SET_ELSEWHERE)), None):
            raise ConfigError(f"trainer.params.{name}: set trainer.rounds or hooks.early_stopping.patience instead.")
        self._components = BoostingComponents(rounds, objective, metrics, classifier_metrics, schedule)
        if self._components.objective and (name := next(filter(self._params.get, _OBJECTIVE_NAMES), None)):
            raise ConfigError(f"trainer.objective and trainer.params.{name} both choose the loss. Remove one.")
        self._start: str | None = None
        self._base_rounds = 0

    def search_space(self) -> Mapping[str, str]:
        return space.search_space(self._params)

    def prepare(self, setup: Setup) -> Plan:
        import lightgbm

        from framework.tables import load_dataset
        from framework_lightgbm import evaluator, parameters, steering
        from framework_lightgbm.boosting import Boosting

        base = self._restore_booster(setup.base_model) if setup.base_model else None
        self._base_rounds = self._booster.current_iteration() if base else 0
        components = self._components
        if base:
            described = self._booster.dump_model(num_iteration=1)["objective"]
            parameters.follow_base_objective(self._params, described)
            if components.objective and described.split()[0] != _OBJECTIVES[base.problem]:
                raise ConfigError(
                    f"trainer.objective can continue a model of {_OBJECTIVES[base.problem]} or of another "
                    f"trainer.objective, but the base model's is {described}. Remove it or trainer.base_model."
                )
        objective = self._params.get("objective")
        problem = _PROBLEMS.get(objective, "regression") if objective else None
        dataset = load_dataset(setup, problem, base, self._params.get("num_class"))
        self._params = {**dataset.schema.constraints, **parameters.for_features(self._params, dataset.schema)}
        schema = replace(dataset.schema, constraints=parameters.constraints_among(self._params))
        self._schema = schema
        self._params.setdefault("objective", _OBJECTIVES[schema.problem])
        if self._params["objective"] == "regression":
            self._params.setdefault("metric", "rmse")
        if schema.problem == "multiclass":
            self._params["num_class"] = len(schema.classes)
        log.info("Objective: %s.", components.objective or self._params["objective"])
        self._boosting = Boosting(self._params, schema, dataset.train, dataset.valid)
        steering.check(components, self._boosting.settled)
        components.prepare(schema, dataset.train, dataset.valid, self._boosting.metrics)
        if methods := self._boosting.hidden_state:
            log.warning("With %s a resume is not exact: its model differs from an unbroken run's.", methods[0])
        shaping = {f"trainer.params.{name}": value for name, value in self._params.items() if name not in _NOT_SHAPING}
        return dataset.plan(
            total_steps=self._rounds,
            identity=shaping | components.identity,
            metrics=[*components.metrics, *self._boosting.metrics],
            environment={"LightGBM": lightgbm.__version__},
            rewinds=self._boosting.settled["boosting"] != "dart",
            facts={
                "library": "lightgbm",
                "objective": self._params["objective"],
                "metric_params": evaluator.metric_params(self._boosting.settled),
                **components.facts,
            },
        )

    def train(self, first_step: int, step_done: StepDone) -> None:
        def round_done(booster: Any, metrics: dict[str, float]) -> bool:
            self._booster = booster
            return step_done(metrics, ends_epoch=True)

        self._boosting.run(self._start, range(first_step, self._rounds), self._components, round_done)

    def export(self, step: int) -> Mapping[str, bytes]:
        from framework_lightgbm.model import FILE, as_text

        text = as_text(self._booster, self._base_rounds + step)
        return {FILE: text.encode(), "schema.json": self._schema.to_json("lightgbm")}

    def snapshot(self, step: int) -> Snapshot:
        return Snapshot(self.export(step))

    def restore(self, folder: Path) -> None:
        self._restore_booster(folder)

    @classmethod
    def load(cls, folder: Path) -> Model:
        from framework_lightgbm.model import LightGBMModel

        return LightGBMModel(folder)

    def _restore_booster(self, folder: Path) -> Any:
        """Make an export or a snapshot the start of training, and return its schema."""
        from framework_lightgbm.model import FILE, LightGBMModel

        model = LightGBMModel(folder)
        self._booster = model.booster
        self._start = (folder / FILE).read_text(encoding="utf-8")
        return model.schema
