"""`trainer=xgboost`. The heavy modules are imported inside the methods, so checking settings stays quick."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import NonNegativeInt

from framework.contracts import Content, Model, Plan, Problem, Setup, Snapshot, StepDone, Trainer
from framework.contracts.model import SCHEMA_FILE
from framework.contracts.settings import ComponentList
from framework.core import signals
from framework.core.annotations import InputUrl
from framework.core.errors import Abandoned, ConfigError
from framework.trainers.boosting.components import BoostingComponents
from framework.trainers.xgboost import params as parameters
from framework.trainers.xgboost import slices, space, steering
from framework.trainers.xgboost.process import import_xgboost, keeping_histograms

if TYPE_CHECKING:
    from xgboost import Booster

    from framework.data.dataset import Dataset
    from framework.data.examples import Part
    from framework.data.schema import Schema
    from framework.trainers.xgboost.boosting import FirstRound
    from framework.trainers.xgboost.margins import Margins
    from framework.trainers.xgboost.model import XGBoostModel

log = logging.getLogger(__name__)


class XGBoostTrainer(Trainer):
    """Trains XGBoost on a table, one round a step."""

    reads_only_data = True

    def __init__(
        self,
        rounds: NonNegativeInt = 100,
        params: dict[str, Any] | None = None,
        base_model: InputUrl | None = None,
        training_metrics: bool = False,
        objective: dict[str, Any] | str | None = None,
        metrics: ComponentList = (),
        classifier_metrics: ComponentList = (),
        schedule: dict[str, Any] | str | None = None,
    ) -> None:
        if not rounds and not base_model:
            raise ValueError("rounds is 0, but without a base model it should be greater than 0.")
        self._rounds = rounds
        self._training_metrics = training_metrics
        self.base_model = base_model
        self._params = {name: value for name, value in (params or {}).items() if value is not None}
        parameters.check_names(self._params)
        if self._params.get("objective") == "survival:aft":
            raise ConfigError(
                "trainer.params.objective: survival:aft is not supported, since it needs two labels, the bounds. "
                "Use survival:cox, or script mode with a DMatrix that has the bounds."
            )
        self._components = BoostingComponents(rounds, objective, metrics, classifier_metrics, schedule)
        steering.check_params(self._components, self._params)
        self._start: bytes | None = None
        self._first_round: FirstRound | None = None
        self._model: Callable[[slice | None], bytes] | None = None
        self._margins: Callable[[], Margins] | None = None
        self._stored_margins: Margins | None = None
        self._base_rounds = 0
        self._saved_rounds: int | None = None

    def search_space(self) -> Mapping[str, str]:
        return space.search_space(self._params)

    def prepare(self, setup: Setup) -> Plan:
        base = self._load_base(setup.base_model) if setup.base_model else None
        objective = self._params.get("objective")
        classes = self._params.get("num_class")
        problem = parameters.problem_of(objective) if objective else None
        if base and objective:
            parameters.check_base_objective(objective, base.objective)
        schema = base.schema if base else None
        dataset = self._load_dataset(setup, problem, schema, classes if isinstance(classes, int) else None)
        self._data: Dataset | None = dataset
        self._rows = sum(dataset.sizes)
        self._schema = self._constrained(dataset.schema)
        self._params.setdefault("objective", base.objective if base else parameters.OBJECTIVES[self._schema.problem])
        if self._schema.problem == "multiclass":
            self._params["num_class"] = len(self._schema.classes)
        components = self._components
        steering.check_problem(components, self._params, self._schema.problem, self._start)
        log.info("Objective: %s.", components.objective or self._params["objective"])

        import_xgboost()
        from framework.trainers.xgboost import margins
        from framework.trainers.xgboost.boosting import dry_run
        from framework.trainers.xgboost.evaluator import metric_params
        from framework.trainers.xgboost.library import xgboost

        metrics = dry_run(self._params, self._start, self._schema, dataset.train, dataset.valid, self._training_metrics)
        if components:
            components.prepare(self._schema, *self._labelled_rows(), metrics, self._training_metrics)
            metrics = [*components.metrics, *metrics]
        self._grows = slices.grows(self._params, self._start)
        self._suits_margins = margins.suit(self._params, self._start)
        if self._params.get("booster") == "gblinear" and self._params.get("updater", "shotgun") == "shotgun":
            log.warning(
                "gblinear's shotgun updater differs from run to run. trainer.params.updater=coord_descent is exact."
            )
        return dataset.plan(
            total_steps=self._rounds,
            identity=parameters.shaping(self._params) | {"metrics": metrics} | components.identity,
            metrics=metrics,
            environment={
                "XGBoost": xgboost.__version__,
                "device": str(self._params.get("device", "cpu")).split(":")[0],
            },
            rewinds=self._grows,
            facts={
                "library": "xgboost",
                "objective": self._params["objective"],
                "metric_params": metric_params(self._params),
                **components.facts,
            },
        )

    def train(self, first_step: int, step_done: StepDone) -> None:
        from framework.trainers.xgboost.boosting import resets_sampler

        restored = self._model
        try:
            with signals.abandonable():  # there is nothing new to store until a round is done
                start = {} if self._start else steering.initial_score(self._components, self._params)
                boosting = self._start_boosting(self._params | start)
                if parameters.updates_trees(self._params):
                    # A saved model lacks the trees that still await their update, so these rounds are replayed.
                    for number in range(first_step):
                        boosting.run_round(number)
        except Abandoned:
            self._model = restored
            return
        self._data = self._start = self._stored_margins = None  # XGBoost holds its own copies
        with keeping_histograms() if resets_sampler(self._params) else nullcontext():
            for step in range(first_step, self._rounds):
                metrics = steering.run(boosting, self._components, self._params, self._base_rounds, step)
                if not step_done(metrics, ends_epoch=True):
                    break
        self._margins = None  # it holds the matrices, whose memory the export can use

    def export(self, step: int) -> Mapping[str, bytes]:
        from framework.trainers.xgboost.model import export_files

        assert self._model
        model = self._model(slice(self._base_rounds + step) if self._grows else None)
        if step == self._rounds:  # what follows is a run's peak of memory, and the booster takes three times as much
            self._model = partial(_saved_again, model)
        return export_files(model, self._schema)

    def snapshot(self, step: int) -> Snapshot:
        assert self._model
        since = self._saved_rounds
        self._saved_rounds = self._base_rounds + step
        snapshot = slices.snapshot(self._model, since, self._saved_rounds, self._grows)
        schema = {SCHEMA_FILE: self._schema.to_json("xgboost")} if since is None else {}
        return replace(snapshot, appended={**schema, **snapshot.appended}, cache=self._cache)

    def restore(self, folder: Path) -> None:
        from framework.trainers.xgboost.boosting import FirstRound
        from framework.trainers.xgboost.margins import Margins

        model = slices.model_in(folder)
        self._model = partial(_saved_again, model)
        # Only a model that grows is saved in stretches. For any other, it matters only that there has been a snapshot.
        self._saved_rounds = slices.rounds_in(model) if self._grows else 0
        self._stored_margins = Margins.read(folder)
        if parameters.updates_trees(self._params):
            return
        if parameters.may_keep_first_bins(self._params):
            self._first_round = self._first_round or FirstRound(self._start, self._base_rounds)
        self._start = model

    @classmethod
    def load(cls, folder: Path) -> Model:
        from framework.trainers.xgboost.model import XGBoostModel

        return XGBoostModel(folder)

    @classmethod
    def export_snapshot(cls, folder: Path) -> Mapping[str, bytes]:
        from framework.data.schema import Schema
        from framework.trainers.xgboost.model import FILE, export_files

        model = _saved_again(slices.model_in(folder))
        return export_files(model, Schema.load(folder)) if (folder / SCHEMA_FILE).exists() else {FILE: model}

    def _load_dataset(self, setup: Setup, problem: Problem | None, base: Schema | None, classes: int | None) -> Dataset:
        from framework.data.dataset import load_shared_dataset

        return load_shared_dataset(setup, problem, base, classes)

    def _constrained(self, schema: Schema) -> Schema:
        """Settle the constraints among the parameters, and return the schema that passes them on to later runs."""
        from framework.trainers.xgboost import constraints

        settled = constraints.for_features(self._params, schema)
        self._params |= settled
        for name in schema.constraints:
            if not settled[name]:  # it was set only to drop the base model's
                del self._params[name]
        return replace(schema, constraints={name: value for name, value in settled.items() if value})

    def _labelled_rows(self) -> tuple[Part, Part | None]:
        """All training and validation rows, in the order of their predictions. Their features are not needed."""
        assert self._data
        return self._data.train, self._data.valid

    def _start_boosting(self, params: Mapping[str, Any]) -> steering.Learner:
        """Build the booster and set `_model` and `_margins`."""
        from framework.trainers.xgboost.boosting import shared_matrices, start

        assert self._data
        matrices = shared_matrices(params, self._data)
        boosting = start(params, self._start, matrices, self._training_metrics, self._stored_margins, self._first_round)
        self._model = partial(saved, boosting.booster)
        self._margins = boosting.margins
        return boosting

    def _cache(self) -> Mapping[str, Content]:
        """The current margins as files, where a resume can use them."""
        from framework.trainers.xgboost import margins

        if self._model and self._margins and self._suits_margins:
            first_round = self._model(slice(1))
            if margins.are_small(self._rows, first_round):
                return self._margins().files()
        return {}

    def _load_base(self, folder: Path) -> XGBoostModel:
        """Load the base model, and make it the start of training."""
        import_xgboost()
        from framework.trainers.xgboost.model import XGBoostModel, without_categories

        base = XGBoostModel(folder)
        base.booster.set_attr(best_iteration=None, best_score=None)  # they would hide the new trees from predict
        self._start = without_categories(saved(base.booster))
        self._model = lambda rounds: self._start or b""  # for a run that adds no rounds
        self._base_rounds = 0 if parameters.updates_trees(self._params) else base.booster.num_boosted_rounds()
        return base


def saved(booster: Booster, rounds: slice | None = None) -> bytes:
    """A booster as UBJSON: the given rounds, or all of them."""
    if rounds is not None and (rounds.start or rounds.stop < booster.num_boosted_rounds()):
        booster = booster[rounds]
    return bytes(booster.save_raw("ubj"))


def _saved_again(model: bytes, rounds: slice | None = None) -> bytes:
    """As `saved`, for a model that is not loaded."""
    from framework.trainers.xgboost.library import xgboost

    return saved(xgboost.Booster(model_file=bytearray(model)), rounds)
