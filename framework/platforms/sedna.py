"""A KubeEdge Sedna worker: its environment variables as settings, and its report to the local controller."""

import json
import os
from typing import Any
from urllib.parse import quote

from pydantic import PositiveFloat, PositiveInt

from framework.contracts import Job
from framework.core.errors import ConfigError
from framework.hooks.webhook import Webhook

_MINERS = {"threshold": "threshold", "crossentropy": "cross_entropy", "ibt": "ibt"}
_KINDS = {"train": "train", "evaluate": "eval"}


def settings(task: str) -> dict[str, Any]:
    """The settings that Sedna's environment variables give for a task.

    A variable that is not set leaves its key empty, for the command line to fill or the task to ask for.
    """
    model = _variable("MODEL_URL")
    rows = _variable("TEST_DATASET_URL")
    if task == "train":
        return {
            # Left empty, it would mean the bundled sample.
            "data": {"train": _variable("TRAIN_DATASET_URL") or "$TRAIN_DATASET_URL"},
            "trainer": {"base_model": _variable("BASE_MODEL_URL")},
            "storage": {"url": f"{model.rstrip('/')}.runs" if model else "runs"},
            "hooks": {"deliver": {"type": "deliver", "destination": model, "replaces_any_model": True}},
        }
    if task == "evaluate":
        models = [url.strip() for url in (_variable("MODEL_URLS") or "").split(";") if url.strip()]
        return {"task": {"models": models, "input": rows}}
    return {"task": {"model": model, "input": rows}, "miner": _miner()}


def _variable(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def _miner() -> dict[str, Any]:
    """The `miner` section, from Sedna's variables for hard example mining."""
    name = _variable("HEM_NAME") or "Threshold"
    try:
        parameters = {entry["key"]: entry["value"] for entry in json.loads(_variable("HEM_PARAMETERS") or "[]")}
    except (ValueError, KeyError, TypeError) as error:
        raise ConfigError('HEM_PARAMETERS is not a JSON list of {"key": ..., "value": ...}. Correct it.') from error
    return {"type": _MINERS.get(name.lower(), name), **parameters}


class SednaReport(Webhook):
    """A hook that reports the outcome of training or evaluation to Sedna's local controller."""

    def __init__(
        self,
        server: str,
        worker: str,
        job: str,
        namespace: str,
        data_path_prefix: str = "/home/data",
        api: str = "sedna",
        timeout_seconds: PositiveFloat = 10,
        tries: PositiveInt = 5,
    ) -> None:
        url = f"{server.rstrip('/')}/{api}/workers/{quote(worker, safe='')}/info"
        super().__init__(url, None, timeout_seconds, tries)
        self._sender = {"name": worker, "namespace": namespace, "ownerName": job, "ownerKind": "incrementallearningjob"}
        self._prefix = data_path_prefix.rstrip("/")

    def bind(self, job: Job) -> None:
        super().bind(job)
        if job.data.folds:
            raise ConfigError(
                "A Sedna worker reports one model to its controller, and a fold's only serves to estimate a score. "
                "Cross-validate without platform=sedna."
            )

    def hide(self, url: str) -> None:
        """Mask nothing of the URL, since a worker's name is no secret."""

    def message(self, task: str, result: Any, error: BaseException | None) -> dict[str, Any] | None:
        if task not in _KINDS:
            return None
        if error:
            results = []
        elif task == "train":
            results = self._trained(result)
        else:
            results = self._evaluated(result)
        return {**self._sender, "kind": _KINDS[task], "status": "failed" if error else "completed", "results": results}

    def _trained(self, run: dict[str, Any]) -> list[dict[str, Any]]:
        metrics = {name.removeprefix("valid/"): [value] for name, value in run["metrics"].items() if value is not None}
        urls = {"ckpt": run["url"], "model": run.get("delivered") or run["model"]}
        return [{"format": kind, "url": self._shown(url), "metrics": metrics} for kind, url in urls.items()]

    def _evaluated(self, result: dict[str, Any]) -> list[dict[str, Any]]:
        results = []
        for entry in result["models"]:
            metrics = {name: [value] for name, value in entry["metrics"].items() if value == value}  # no NaN
            if "classes" in entry:
                for name in ("precision", "recall", "f1"):
                    metrics[name] = [figures[name] for figures in entry["classes"].values()]
            results.append({"format": "model", "url": self._shown(entry["model"]), "metrics": metrics})
        return results

    def _shown(self, url: str) -> str:
        """A path as the controller knows it, without the worker's `data_path_prefix`."""
        if f"{url}/".startswith(f"{self._prefix}/"):
            return url.removeprefix(self._prefix) or "/"
        return url
