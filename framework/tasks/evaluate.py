"""`task=evaluate`."""

import logging
from typing import Any, Literal

from framework.contracts import Job, Task
from framework.contracts.settings import Names
from framework.core.annotations import InputUrl
from framework.core.errors import ConfigError
from framework.core.secrets import public_url
from framework.models import thresholds
from framework.models.reference import load_model
from framework.tasks.terminal import print_table

log = logging.getLogger(__name__)


class Evaluate(Task):
    """Scores one or more models on the same labelled rows."""

    def __init__(self, models: Names, input: InputUrl, format: Literal["table", "json"] = "table") -> None:
        if not models:
            raise ConfigError("task.models is required. Add task.models=[<run or model>,...].")
        self._models = models
        self._input = input
        self.format = format

    def run(self, job: Job) -> dict[str, Any]:
        from framework.models.scoring import evaluate

        results = []
        for reference in self._models:
            model = load_model(reference, job.storage, "task.models")
            thresholds.override(model, job.model.threshold)
            model.label = job.data.label or model.label
            model.weight = job.data.weight or model.weight
            model.group = job.data.group or model.group
            figures = evaluate(model, model.read(job.source(self._input, "task.input")))
            for note in model.notes():
                log.warning("%s", note)
            results.append({"model": public_url(reference), **figures})
        return {"models": results}

    def show(self, result: dict[str, Any]) -> None:
        for entry in result["models"]:
            threshold = f", at the threshold {entry['threshold']:.4g}" if "threshold" in entry else ""
            title = f"{entry['model']} on {entry['rows']:,} rows{threshold}"
            print_table(title, list(entry["metrics"]), [entry["metrics"].values()])
            if classes := entry.get("classes"):
                rows = [[name, *figures.values()] for name, figures in classes.items()]
                print_table("", ["class", *next(iter(classes.values()))], rows)
