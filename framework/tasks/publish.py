"""`task=publish`."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from framework.contracts import Job, Publisher, Release, Task
from framework.contracts.model import SCHEMA_FILE
from framework.core.annotations import InputUrl
from framework.core.errors import ConfigError, StorageError
from framework.models.model_files import CARD, strays
from framework.publishing.pipeline import publish
from framework.publishing.releases import stored_release

log = logging.getLogger(__name__)


class Publish(Task):
    """Publishes an existing model, without training."""

    def __init__(self, model: InputUrl, format: Literal["table", "json"] = "table") -> None:
        self._model = model
        self.format = format

    def run(self, job: Job) -> dict[str, Any]:
        if not job.publishers:
            raise ConfigError("task=publish needs somewhere to publish. Add publishing=registry or =huggingface.")
        return {"published": publish_stored(self._model, job, job.publishers)}


def publish_stored(reference: str, job: Job, publishers: Mapping[str, Publisher]) -> dict[str, Any]:
    """Take a stored model through these publishers, and return their results by name."""
    release = stored_release(reference, job, is_judged=any(each.decides for each in publishers.values()))
    release = _without_strays(release)
    results: dict[str, Any] = {}
    for publisher in publishers.values():
        publisher.check(release)
    for publisher in publishers.values():
        publisher.prepare(release)
    try:
        publish(publishers, release, results, fence=lambda: None)
    except StorageError as error:
        error.output = {"published": results}
        raise
    return results


def _without_strays(release: Release) -> Release:
    """The release without its owner's `model.key` or `model.ipynb`. A run's ledger vouches for each of its files."""
    left_out = [] if release.run else strays(release.files.keys() - {CARD}, release.files.get(SCHEMA_FILE))
    if left_out:
        log.warning("Not publishing what is no part of the model: %s.", ", ".join(left_out))
    files = release.files.only(name for name in release.files if name not in left_out)
    log.info("Publishing these files: %s.", ", ".join(sorted(files)))
    return replace(release, files=files)
