"""`task=incremental`. `learner.py` has the loop's logic."""

import logging
import time
from typing import Any, Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from framework.contracts import Job, Task
from framework.core.annotations import InputUrl
from framework.core.errors import ConfigError
from framework.registry import TRIGGERS, WARM_STARTS

log = logging.getLogger(__name__)


class Incremental(Task):
    """Learns from the batches in an inbox: one cycle, or with `watch`, one whenever the trigger fires."""

    reports_success = True

    def __init__(
        self,
        inbox: InputUrl,
        min_rows: PositiveInt | None = None,
        window: str | None = None,
        trigger: dict[str, Any] | str = "enough_rows",
        warm_start: dict[str, Any] | str = "continue",
        held_out_cycles: NonNegativeInt = 6,
        watch: bool = False,
        poll_seconds: PositiveFloat = 5,
        settle_seconds: NonNegativeFloat = 2,
        format: Literal["table", "json"] = "table",
    ) -> None:
        given = {name: value for name, value in {"min_rows": min_rows, "window": window}.items() if value is not None}
        self._trigger = TRIGGERS.build(given | _settings(trigger), "task.trigger")
        self._warm_start = WARM_STARTS.build(_settings(warm_start), "task.warm_start")
        self._inbox = inbox
        self._held_cycles = held_out_cycles
        self.format = format
        self._watch = watch
        self._poll = poll_seconds
        self._settle = settle_seconds

    def run(self, job: Job) -> dict[str, Any]:
        from framework.tasks.incremental.learner import Learner

        if not job.model.name:
            raise ConfigError("task=incremental needs the model's name in the registry. Add model.name=<name>.")
        if not job.trainer.leads or job.config["trainer"].get("config"):
            raise ConfigError(
                "task=incremental feeds one process with its own data. Leave out torchrun and trainer.config."
            )
        if job.data.folds:
            raise ConfigError("A cycle has one split, so data.folds has no place here. Remove it, or use task=cv.")
        source = job.source(self._inbox, "task.inbox")
        last_reason = None
        if source.place.size() is not None or (
            source.place.is_local and source.place.name not in source.place.parent.folders()
        ):
            raise ConfigError(f"task.inbox: there is no folder {source.place.url}. Make it, or check the path.")
        learner = Learner(job, source, self._trigger, self._warm_start, self._held_cycles, self._settle)
        while True:
            result = learner.step()
            if (reason := result.get("reason")) and reason != last_reason:
                log.info("Waiting, since %s.", reason)
            last_reason = reason
            if not self._watch:
                return result
            if reason:
                time.sleep(self._poll)


def _settings(component: dict[str, Any] | str) -> dict[str, Any]:
    return {"type": component} if isinstance(component, str) else component
