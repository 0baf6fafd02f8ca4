"""Proposes each trial's parameters, with Optuna's TPE sampler.

A sampler's random state is lost with its process. So each trial gets a sampler of its own, seeded from its number, and
a proposal follows from the stored trials alone.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from framework.config.space import Choice, Numbers, Space
from framework.contracts import Monitor
from framework.runs.study import Trial

Params = Mapping[str, Any]


def propose(space: Space, monitor: Monitor, seed: int, ended: Sequence[Trial], pending: Sequence[Params]) -> Params:
    """The parameters of the trial after these. `pending` are those of the earlier trials of its own batch."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    number = len(ended) + len(pending)
    sampler = optuna.samplers.TPESampler(
        seed=int(np.random.SeedSequence([seed, number]).generate_state(1)[0]),
        constant_liar=True,  # so that the trials of one batch do not all go to the same spot
    )
    study = optuna.create_study(direction="maximize" if monitor.mode == "max" else "minimize", sampler=sampler)
    distributions = {key: _distribution(dimension) for key, dimension in space.items()}

    def add(params: Params, state: TrialState, **results: Any) -> None:
        drawn = {key: _for_optuna(space[key], value) for key, value in params.items()}
        study.add_trial(create_trial(params=drawn, distributions=distributions, state=state, **results))

    for trial in ended:
        if trial.state == "complete":
            add(trial.params, TrialState.COMPLETE, value=trial.value)
        else:
            # A failed trial counts as the worst of the pruned. Optuna would ignore it, and go there again and again.
            curve = trial.curve if trial.state == "pruned" else ()
            add(trial.params, TrialState.PRUNED, intermediate_values={int(count): value for count, value in curve})
    for params in pending:
        add(params, TrialState.RUNNING)
    return {key: _from_optuna(space[key], value) for key, value in study.ask(distributions).params.items()}


def _distribution(dimension: Choice | Numbers) -> BaseDistribution:
    if isinstance(dimension, Choice):  # by position, since a value may be a list or a mapping
        return CategoricalDistribution(range(len(dimension.values)))
    if dimension.is_whole:
        return IntDistribution(int(dimension.low), int(dimension.high), dimension.is_log, int(dimension.step or 1))
    return FloatDistribution(dimension.low, dimension.high, dimension.is_log, dimension.step)


def _for_optuna(dimension: Choice | Numbers, value: Any) -> Any:
    if isinstance(dimension, Choice):  # as JSON, in which 1, 1.0 and true differ
        return [json.dumps(each) for each in dimension.values].index(json.dumps(value))
    return value


def _from_optuna(dimension: Choice | Numbers, drawn: Any) -> Any:
    return dimension.values[drawn] if isinstance(dimension, Choice) else dimension.rounded(drawn)
