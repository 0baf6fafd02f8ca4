"""`task=report`."""

import logging
from typing import Any, Literal

from framework.contracts import Job, Task
from framework.contracts.monitor import known_mode
from framework.core import urls
from framework.core.annotations import OutputUrl
from framework.core.errors import ConfigError
from framework.models.versions.registered_model import RegisteredModel
from framework.runs.study import Study

log = logging.getLogger(__name__)


class Report(Task):
    """Writes one HTML page about a run, a study or a model, or one that compares all runs."""

    def __init__(self, output: OutputUrl = "report.html", format: Literal["table", "json"] = "table") -> None:
        urls.check_spelling(output, "task.output")
        self._output = output
        self.format = format

    def run(self, job: Job) -> dict[str, Any]:
        from framework.publishing.report import pages
        from framework.publishing.report.study import study_page

        root = job.storage.root
        metric = job.monitor.metric
        output = job.storage.open(self._output)
        if job.run.name:
            study = Study(root / job.run.name)
            page = study_page(study) if study.exists() else pages.stored_run_page(root, job.run.name)
        elif job.model.name:
            page = pages.model_page(RegisteredModel.existing(root, job.model.name))
        elif root.folders():
            page = pages.sweep_page(root, metric, job.monitor.mode or (known_mode(metric) if metric else None))
        else:
            raise ConfigError(f"There are no runs in {root.url}. Check storage.url.")
        output.put("", page.encode(errors="replace"))
        log.info("Wrote %s.", output.url)
        return {"output": output.url}
