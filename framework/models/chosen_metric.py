"""A metric that the settings chose, as training and the gate both compute it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from framework.contracts import Metric
from framework.core.errors import ConfigError
from framework.models.chosen import Chosen
from framework.models.usual_metrics import NAMES, Usual
from framework.registry import METRICS

if TYPE_CHECKING:
    from framework.models.scoring import Scored

# A slash would be taken for the end of `valid/`, and the gate reads `_delta` as a difference.
_NAME = re.compile(r"[\w@.-]+(?<!_delta)")


class ChosenMetric(Chosen[Metric]):
    """A metric with its name and direction checked."""

    def __init__(self, settings: Mapping[str, Any], key: str) -> None:
        super().__init__(METRICS, settings, key)
        self.name = str(self.component.name or settings["type"])
        self.is_usual = type(self.component).__module__ == Usual.__module__
        if getattr(self.component, "mode", None) not in ("min", "max"):
            raise ConfigError(f"{self.title} must say which way is better. Give its class mode = 'min' or 'max'.")
        if not _NAME.fullmatch(self.name):
            raise ConfigError(
                f"{self.title} is named '{self.name}'. Use letters, digits and _ @ . - only, and do not end in _delta."
            )
        if self.name in NAMES and not self.is_usual:
            raise ConfigError(f"{self.title} is named '{self.name}', as a built-in metric is. Give it another name.")

    @property
    def uses_threshold(self) -> bool:
        return not self.is_usual or self.name in ("error", "accuracy", "precision", "recall", "f1")

    def of(self, scored: Scored) -> float:
        """The metric's value for these rows."""
        rows = scored if self.is_usual else deepcopy(scored)
        with self.called():
            result = self.component(rows)
        return self.number(result)
