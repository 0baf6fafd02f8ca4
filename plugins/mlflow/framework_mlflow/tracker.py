"""The MLflow run that stands for one of ours."""

import logging
import re
import time
from collections.abc import Iterator, Mapping
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from framework import ConfigError, ModelFiles, Run
from framework.tables import as_mlflow

log = logging.getLogger("framework.mlflow")

_STATUSES = {"finished": "FINISHED", "interrupted": "KILLED"}
_METRICS_AT_ONCE = 1000
_LONGEST_VALUE = 6000
_ENVIRONMENT = "framework.environment."
_OWN_TAGS = "framework.tags"
"""Lists the tags that came from `run.tags`, so that one which is removed there is told from one set in MLflow."""
_RESERVED = ("mlflow.", "framework.", "now.")


class Tracker:
    """Finds the MLflow run for one of ours, and writes to it. The constructor only reads."""

    def __init__(self, uri: str, experiment: str, run: Run) -> None:
        for name in ("mlflow", "alembic"):
            logging.getLogger(name).setLevel(logging.WARNING)
        self._client = MlflowClient(uri)
        self._experiment = experiment
        self._run = run
        # MLflow's filters cannot quote every URL.
        self._key = sha256(run.url.encode()).hexdigest()
        self._known = self._client.get_experiment_by_name(experiment)
        query = f"tags.`framework.key` = '{self._key}'"
        found = self._client.search_runs([self._known.experiment_id], query) if self._known else []
        self._earlier = next(iter(found), None)
        self._logged = 0

    @property
    def is_finished(self) -> bool:
        return bool(self._earlier and self._earlier.info.status == "FINISHED")

    def open(self) -> str:
        """Create or reopen the MLflow run and log the settings and tags. Returns its id."""
        client = self._client
        run = self._run
        experiment = self._known.experiment_id if self._known else client.create_experiment(self._experiment)
        tags = {"framework.key": self._key, "framework.url": run.url}
        tracked = self._earlier or client.create_run(experiment, tags=tags, run_name=run.name)
        self._id = str(tracked.info.run_id)
        client.update_run(self._id, status="RUNNING")
        self._log_tags(tracked.data.tags)
        settings = {key: text for key, text in _flat(run.settings) if not key.startswith("run.tags.")}
        known = tracked.data.params
        client.log_batch(self._id, params=[Param(key, text) for key, text in settings.items() if key not in known])
        for key, text in settings.items():
            if known.get(key, text) != text:  # parameters cannot change, but a run can be extended
                client.set_tag(self._id, f"now.{key}", text)
        histories = (client.get_metric_history(self._id, name) for name in tracked.data.metrics)
        self._logged = max((metric.step for history in histories for metric in history), default=0)
        return self._id

    def _log_tags(self, known: Mapping[str, str]) -> None:
        """Show the run's tags, and how the latest attempt that trained it was started."""
        environment = self._run.environment
        own = {_tag_name(key): text for key, text in _flat(self._run.settings["run"].get("tags") or {})}
        shown_by_mlflow = {"mlflow.user": environment.get("user")}
        shown_by_mlflow["mlflow.source.git.commit"] = (environment.get("git") or {}).get("commit")
        started = dict(_flat(environment, _ENVIRONMENT)) | dict(_flat(shown_by_mlflow))
        run = self._run
        if self.is_finished and (run.result.stopped_early or run.step == run.plan.total_steps):  # it trains nothing
            started = {key: known[key] for key in known if key.startswith(_ENVIRONMENT) or key in shown_by_mlflow}
        tags = own | started
        earlier = {*known.get(_OWN_TAGS, "").split(","), *shown_by_mlflow}
        for key in known.keys() - tags.keys():
            if key in earlier or key.startswith(_ENVIRONMENT):
                self._client.delete_tag(self._id, key)
        tags[_OWN_TAGS] = ",".join(own)
        self._client.log_batch(self._id, tags=[RunTag(key, text) for key, text in tags.items()])

    def log_metrics(self, last_step: int) -> None:
        """Log the metrics up to a step.

        Batches hold whole steps, so that the highest logged step says where to go on.
        """
        batch: list[Metric] = []
        for step in range(self._logged + 1, last_step + 1):
            metrics = self._run.history[step - 1]
            now = int(time.time() * 1000)
            batch += [Metric(_name(name), value, now, step) for name, value in metrics.items()]
            if step == last_step or len(batch) > _METRICS_AT_ONCE // 2:
                self._client.log_batch(self._id, metrics=batch)
                batch = []
                self._logged = step

    def close(self) -> None:
        """End the MLflow run, with the model as an artifact if training has finished."""
        if self._run.status == "finished":
            with TemporaryDirectory() as folder:
                self._model_files().copy_to(Path(folder))
                self._client.log_artifacts(self._id, folder, "model")
        self._client.set_terminated(self._id, _STATUSES.get(self._run.status, "FAILED"))

    def _model_files(self) -> ModelFiles:
        """The exported files, with those that make them an MLflow model if they can be one."""
        files = self._run.export()
        if not _may_be_of_tables(files):
            return files
        try:
            return files | as_mlflow(self._run.model(), files)
        except ConfigError as error:  # it cannot be loaded here, or has no such form
            log.info("MLflow gets the model's files, but cannot load them as a model. %s", error)
            return files


def _may_be_of_tables(files: ModelFiles) -> bool:
    """Whether a model is a lone file, or has a table's schema. It spares loading a large network for nothing."""
    if "schema.json" not in files:
        return len(files) == 1
    return b'"categories":' in files["schema.json"]


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        elif value is not None:
            yield _name(f"{prefix}{key}"), str(value)[:_LONGEST_VALUE]


def _tag_name(key: str) -> str:
    """A user's tag as MLflow shows it. One that MLflow would refuse, or take for its own or ours, gets a prefix."""
    name = key.replace("/", "_")[:200]
    return f"tag.{name}" if name.startswith((*_RESERVED, ".")) or not name else name


def _name(text: str) -> str:
    """A name with only the characters that MLflow allows."""
    return re.sub(r"[^\w./ -]", "_", text.replace("@", "_at_"))
