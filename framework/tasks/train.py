"""`task=train`, the default."""

import logging
from typing import Any, Literal

from framework.contracts import Job, Task
from framework.core.errors import Interrupted
from framework.training import follow, plan, train

log = logging.getLogger(__name__)


class Train(Task):
    """Starts, resumes or extends a run."""

    def __init__(self, format: Literal["table", "json"] = "table") -> None:
        self.format = format

    def run(self, job: Job) -> dict[str, Any] | None:
        if not job.trainer.leads:
            follow(job)
            return None
        try:
            with plan(job) as planned:
                summary = train(planned)
        except Interrupted as stop:
            if isinstance(stop.output, dict) and stop.output["status"] == "interrupted":
                log.info("Stopped at step %d. Run the same command again to go on.", stop.output["step"])
            raise
        _announce(summary, job)
        return summary


def _announce(summary: dict[str, Any], job: Job) -> None:
    """Log how the run ended, and where its model is."""
    best = f", with the model of step {summary['best_step']}" if summary["best_step"] else ""
    metrics = "".join(f"  {name} {value:.5g}" for name, value in summary["metrics"].items() if value is not None)
    log.info("Finished %s at step %d%s.%s", summary["name"], summary["step"], best, metrics)
    log.info("Model: %s", summary["model"] or "not exported, since the export hook is off")
    if job.storage.root.is_local:
        log.info("This is local storage, which is lost with the machine. storage=s3 keeps runs in a bucket.")
