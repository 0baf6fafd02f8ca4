"""The monitored metric of a program's own training, whose metrics are not known until it reports them."""

import logging
from dataclasses import replace
from typing import TypeVar

from framework.contracts import Hook, Job, Run
from framework.core.errors import ConfigError

log = logging.getLogger(__name__)

J = TypeVar("J", bound=Job)


def monitored_by_default(job: J, metric: str) -> J:
    """The job with this metric as `monitor.metric`, if it must know what is best and has not been told."""
    job = replace(job, hooks={**job.hooks, "program.monitor": _MonitorCheck(metric)})
    if job.monitor.metric or not (job.retention.needs_monitor or any(h.needs_monitor for h in job.hooks.values())):
        return job
    return replace(job, monitor=replace(job.monitor, metric=metric))


class _MonitorCheck(Hook):
    """Says so if the program never reports the monitored metric, since then no step would ever be the best."""

    def __init__(self, default: str) -> None:
        self._default = default
        self._is_reported = False

    def before_run(self, run: Run) -> None:
        self._is_reported = not run.monitor or any(run.monitor.metric in metrics for metrics in run.history)

    def after_epoch(self, run: Run) -> None:
        validated = [name for name in run.metrics if name.startswith("valid/")]
        if run.monitor and validated and run.monitor.metric == self._default and not self._is_reported:
            raise ConfigError(
                f"The run is judged by {run.monitor.metric}, but its validation reports only {', '.join(validated)}. "
                "Set monitor.metric in the settings."
            )

    def after_step(self, run: Run) -> None:
        self._is_reported = self._is_reported or not run.monitor or run.monitor.metric in run.metrics

    def after_run(self, run: Run) -> None:
        if run.monitor and run.status == "finished" and not self._is_reported:
            log.warning(
                "No step has reported %s, so none counts as the best. Log it, or set monitor.metric in the settings.",
                run.monitor.metric,
            )
