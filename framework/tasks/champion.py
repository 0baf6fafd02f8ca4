"""Moves a model's champion by hand. Publishers that are on then get the new champion."""

import logging
from typing import Any, Literal

from pydantic import PositiveInt

from framework.contracts import Job, Task
from framework.core.errors import ConfigError, PublishError, StorageError
from framework.models.versions.registered_model import SCHEME, RegisteredModel
from framework.tasks.publish import publish_stored

log = logging.getLogger(__name__)


class Promote(Task):
    """Makes a version the champion, whatever the gate has said of it."""

    def __init__(self, version: PositiveInt, format: Literal["table", "json"] = "table") -> None:
        self._version = version
        self.format = format

    def run(self, job: Job) -> dict[str, Any]:
        registered = RegisteredModel.existing(job.storage.root, job.model.name)
        registered.promote(self._version)
        return _announce(registered, job)


class Rollback(Task):
    """Returns to the champion before this one. Each call goes one further back."""

    def __init__(self, format: Literal["table", "json"] = "table") -> None:
        self.format = format

    def run(self, job: Job) -> dict[str, Any]:
        registered = RegisteredModel.existing(job.storage.root, job.model.name)
        registered.roll_back()
        return _announce(registered, job)


def _announce(registered: RegisteredModel, job: Job) -> dict[str, Any]:
    """Log the new champion, and send it to the other publishers that are on."""
    champion = registered.history().champion
    reference = f"{SCHEME}{registered.name}@champion"
    log.info("The champion of %s is now version %d.", registered.name, champion)
    others = {name: publisher for name, publisher in job.publishers.items() if not publisher.decides}
    hint = f"The champion has moved. Publish it with task=publish task.model={reference}"
    try:
        published = publish_stored(reference, job, others) if others else {}
    except StorageError as error:
        failures = error.failures if isinstance(error, PublishError) else [str(error)]
        raise PublishError(failures, hint) from error
    except ConfigError as error:  # running a rollback again would go one further back
        raise ConfigError(f"{error}\n{hint}") from error
    return {"name": registered.name, "champion": champion, "published": published}
