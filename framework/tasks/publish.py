from collections.abc import Mapping
from typing import Any, Literal

from framework.contracts import Job, Publisher, Task
from framework.errors import ConfigError, StorageError
from framework.publishing.pipeline import publish
from framework.publishing.releases import stored_release


class Publish(Task):
    """Publishes an existing model, without training."""

    def __init__(self, model: str, format: Literal["table", "json"] = "table") -> None:
        self._model, self.format = model, format

    def run(self, job: Job) -> dict[str, Any]:
        if not job.publishers:
            raise ConfigError("task=publish needs somewhere to publish. Add publishing=registry or =huggingface.")
        return {"published": publish_stored(self._model, job, job.publishers)}


def publish_stored(reference: str, job: Job, publishers: Mapping[str, Publisher]) -> dict[str, Any]:
    release = stored_release(reference, job, is_judged=any(each.decides for each in publishers.values()))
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
