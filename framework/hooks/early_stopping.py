"""The hook that stops a run once it no longer improves."""

import logging
import math
from collections.abc import Mapping
from typing import Any

from pydantic import NonNegativeFloat, PositiveInt

from framework.contracts import Hook, Run

log = logging.getLogger(__name__)


class EarlyStopping(Hook):
    """Stops once `patience` validations in a row bring no improvement. The best step's model is the one exported."""

    def __init__(self, patience: PositiveInt | None = None, min_delta: NonNegativeFloat = 0) -> None:
        self._patience = patience
        self._min_delta = min_delta
        self._waited = 0
        self.needs_monitor = patience is not None

    def identity(self) -> Mapping[str, Any]:
        return {"patience": self._patience, "min_delta": float(self._min_delta)} if self._patience else {}

    def after_step(self, run: Run) -> None:
        monitor = run.monitor
        if not self._patience or not monitor or monitor.metric not in run.metrics:
            return
        best = run.history[run.best_step - 1][monitor.metric] if run.best_step else None
        if monitor.score(run.metrics[monitor.metric]) > monitor.score(best) + self._min_delta:
            self._waited = 0
            run.mark_best()
            return
        self._waited += 1
        if self._waited < self._patience:
            return
        if math.isnan(run.metrics[monitor.metric]):
            log.warning(
                "Stopping early at step %d: %s is NaN, so %s. "
                "Check that training is stable and that the validation rows suit the metric, or choose another.",
                run.step,
                monitor.metric,
                f"the model of step {run.best_step} is kept" if run.best_step else "no step is known to be best",
            )
        else:
            log.info("Stopping early at step %d: %s has stopped improving.", run.step, monitor.metric)
        run.request_stop()

    def state_dict(self) -> dict[str, Any]:
        return {"waited": self._waited} if self._patience else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._waited = state["waited"]
