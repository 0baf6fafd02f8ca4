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
        models = result["models"]
        lines = [{name: each[name] for name in ("model", "rows", "threshold") if name in each} for each in models]
        _print_lines("Models", [line | each["metrics"] for line, each in zip(lines, models, strict=True)])
        classes = dict.fromkeys(name for each in models for name in each.get("classes") or ())
        by_class = [
            {"class": name, "model": each["model"], **each["classes"][name]}
            for name in classes
            for each in models
            if name in (each.get("classes") or ())
        ]
        if by_class:
            _print_lines("\nBy class", by_class)


def _print_lines(title: str, lines: list[dict[str, Any]]) -> None:
    """Print a table with a column for each key that any line has."""
    header = list(dict.fromkeys(name for line in lines for name in line))
    print_table(title, header, [[line.get(name) for name in header] for line in lines])
