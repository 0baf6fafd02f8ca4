"""Components as a user would register them through `custom_imports`, some of them faulty."""

import numpy as np
from scipy.special import expit, softmax
from sklearn.metrics import fbeta_score

from framework import METRICS, OBJECTIVES, SCHEDULES, Metric, Objective, Schedule


@OBJECTIVES.register_module("usual")
class Usual(Objective):
    """The library's own loss. With `scribbles`, it overwrites what it was given."""

    problems = ("binary", "multiclass", "regression")

    def __init__(self, squared: bool = False, scribbles: bool = False):
        self.squared, self.scribbles = squared, scribbles

    def __call__(self, truth, margins):
        if self.squared:
            result = margins - truth, np.ones_like(margins)
        elif margins.ndim == 1:
            p = expit(margins)
            result = p - truth, p * (1 - p)
        else:
            p = softmax(margins, axis=1)
            result = p - np.eye(p.shape[1])[truth.astype(int)], 2 * p * (1 - p)
        if self.scribbles:
            truth[:] = margins[:] = 0
        return result


@OBJECTIVES.register_module("pinball")
class Pinball(Objective):
    problems = ("regression",)

    def __call__(self, truth, margins):
        return np.where(margins > truth, 0.1, -0.9), np.ones_like(margins)


@OBJECTIVES.register_module("faulty")
class FaultyObjective(Objective):
    problems = ("binary",)

    def __init__(self, fault: str):
        self.fault = fault

    def __call__(self, truth, margins):
        first, second = expit(margins) - truth, np.ones_like(margins)
        return {
            "short": lambda: (first[1:], second),
            "column": lambda: (first, second[:, None]),
            "single": lambda: first,
            "nan": lambda: (np.where(np.arange(len(first)) == 1000, np.nan, first), second),
            "huge": lambda: (first * 1e60, second),
            "concave": lambda: (first, -second),
            "flat": lambda: (first, 0 * second),
            "raises": lambda: 1 / 0,
            "later": lambda: (first * (np.nan if np.ptp(margins) else 1), second),
        }[self.fault]()


@METRICS.register_module("fbeta")
class FBeta(Metric):
    mode = "max"
    problems = ("binary",)

    def __init__(self, beta: float = 2, name: str | None = None):
        self.beta, self.name = beta, name

    def __call__(self, scored):
        predicted = scored.scores[:, 1] >= (scored.threshold or 0.5)
        return fbeta_score(scored.truth, predicted, beta=self.beta, sample_weight=scored.weights)


@METRICS.register_module("skill")
class Skill(Metric):
    """Higher is better, whatever its name suggests. It overwrites what it was given."""

    mode = "max"

    def __init__(self, name: str | None = None, scale: float = 1):
        self.name, self.scale = name, scale

    def __call__(self, scored):
        value = -self.scale * np.mean((scored.scores[:, 1] - scored.truth) ** 2)
        scored.truth[:] = scored.scores[:] = scored.weights[:] = 0
        return value


@METRICS.register_module("faulty")
class FaultyMetric(Metric):
    def __init__(self, fault: str):
        self.fault = fault
        self.mode = None if fault == "mode" else "min"

    def __call__(self, scored):
        return {"array": lambda: scored.truth, "none": lambda: None, "raises": lambda: 1 / 0}[self.fault]()


@SCHEDULES.register_module("listed")
class Listed(Schedule):
    def __init__(self, factors: list[float]):
        self.factors = factors

    def __call__(self, step):
        return self.factors[step]
