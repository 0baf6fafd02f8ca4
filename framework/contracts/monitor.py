"""The metric by which a run's steps are compared."""

import math
import re
from dataclasses import dataclass
from typing import Literal

_HIGHER = re.compile(r"auc|aucpr|auc_mu|map|ndcg|pre|ams|accuracy|acc|precision|recall|f1|r2|top\d+|m?iou|.*-accuracy")
_LOWER = re.compile(
    r"m?logloss|m?error|multi_error|rmse|rmsle|mse|mae|mape|mphe|l1|l2|quantile|expectile|huber|fair"
    r"|poisson|gamma|tweedie|cross_entropy(_lambda)?|kullback_leibler|.*loss|.*[-_](nloglik|deviance)"
)


@dataclass(frozen=True)
class Monitor:
    """What "best" means: a metric such as `valid/auc`, and whether its lowest or its highest value wins."""

    metric: str
    mode: Literal["min", "max"]

    def score(self, value: float | None) -> float:
        """A value as a score for which higher is better, whatever the mode. NaN and missing values never win."""
        if value is None or math.isnan(value):
            return -math.inf
        return value if self.mode == "max" else -value


def known_mode(metric: str) -> Literal["min", "max"] | None:
    """The direction of a well-known metric, such as `valid/auc` or `valid/ndcg@5`. Others need `monitor.mode`."""
    name = metric.rpartition("/")[2].partition("@")[0].rstrip("-").lower()
    if _HIGHER.fullmatch(name):
        return "max"
    return "min" if _LOWER.fullmatch(name) else None
