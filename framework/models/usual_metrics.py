"""The metrics of `task=evaluate` as components. `metrics.py` computes them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from framework.contracts import Metric, Problem

if TYPE_CHECKING:
    from framework.models.scoring import Scored

_CLASSES: tuple[Problem, ...] = ("binary", "multiclass")


class Usual(Metric):
    """One of the built-in metrics, which its `name` chooses."""

    name: str

    def __call__(self, scored: Scored) -> float:
        from framework.models import metrics

        rows = scored.truth, scored.scores, scored.weights
        if "ranking" in self.problems:
            assert scored.groups is not None
            return metrics.ranking(scored.truth, scored.scores, scored.groups, scored.weights, [self.name])[self.name]
        if "regression" in self.problems:
            return metrics.regression(*rows, [self.name])[self.name]
        is_binary = scored.scores.shape[1] == 2 and self.problems != ("multiclass",)
        return metrics.classification(*rows, is_binary, scored.threshold, [self.name])[self.name]


class Auc(Usual):
    name, mode, problems = "auc", "max", _CLASSES


class AucPr(Usual):
    name, mode, problems = "aucpr", "max", ("binary",)


class LogLoss(Usual):
    name, mode, problems = "logloss", "min", ("binary",)


class MLogLoss(Usual):
    name, mode, problems = "mlogloss", "min", ("multiclass",)


class Error(Usual):
    name, mode, problems = "error", "min", ("binary",)


class MError(Usual):
    name, mode, problems = "merror", "min", ("multiclass",)


class Accuracy(Usual):
    name, mode, problems = "accuracy", "max", _CLASSES


class Precision(Usual):
    name, mode, problems = "precision", "max", _CLASSES


class Recall(Usual):
    name, mode, problems = "recall", "max", _CLASSES


class F1(Usual):
    name, mode, problems = "f1", "max", _CLASSES


class Rmse(Usual):
    name, mode, problems = "rmse", "min", ("regression",)


class Mae(Usual):
    name, mode, problems = "mae", "min", ("regression",)


class Mape(Usual):
    name, mode, problems = "mape", "min", ("regression",)


class R2(Usual):
    name, mode, problems = "r2", "max", ("regression",)


class Ndcg(Usual):
    name, mode, problems = "ndcg", "max", ("ranking",)


class Ndcg10(Usual):
    name, mode, problems = "ndcg@10", "max", ("ranking",)


class Ndcg32(Usual):
    name, mode, problems = "ndcg@32", "max", ("ranking",)


class Map(Usual):
    name, mode, problems = "map", "max", ("ranking",)


NAMES = frozenset(kind.name for kind in Usual.__subclasses__())
