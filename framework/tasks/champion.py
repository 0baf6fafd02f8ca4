"""Moves a model's champion, or another alias, by hand. Publishers that are on then get a new champion."""

import logging
from typing import Any, Literal

from pydantic import PositiveInt

from framework.contracts import Job, Task
from framework.core.errors import ConfigError, PublishError, StorageError
from framework.models.versions.registered_model import CHAMPION, SCHEME, RegisteredModel, check_alias
from framework.tasks.publish import publish_stored

log = logging.getLogger(__name__)


class Promote(Task):
    """Makes a version the champion, or points another alias to it, whatever the gate has said of it."""

    def __init__(self, version: PositiveInt, format: Literal["table", "json"] = "table", alias: str = CHAMPION) -> None:
        check_alias("task.alias", alias)
        self._version = version
        self._alias = alias
        self.format = format

    def run(self, job: Job) -> dict[str, Any]:
        registered = RegisteredModel.existing(job.storage.root, job.model.name)
        registered.promote(self._version, self._alias)
        return _announce(registered, self._alias, job)


class Rollback(Task):
    """Returns the champion, or another alias, to its previous version. Each call goes one further back."""

    def __init__(self, format: Literal["table", "json"] = "table", alias: str = CHAMPION) -> None:
        check_alias("task.alias", alias)
        self._alias = alias
        self.format = format

    def run(self, job: Job) -> dict[str, Any]:
        registered = RegisteredModel.existing(job.storage.root, job.model.name)
        registered.roll_back(self._alias)
        return _announce(registered, self._alias, job)


def _announce(registered: RegisteredModel, alias: str, job: Job) -> dict[str, Any]:
    """Log where the alias now points. A new champion goes to the other publishers that are on."""
    champion = registered.history().current
    reference = f"{SCHEME}{registered.name}@{alias}"
    others = {name: publisher for name, publisher in job.publishers.items() if not publisher.decides}
    if alias != CHAMPION:
        version = registered.version_of(alias, "task.alias")
        log.info("%s is now version %d.", reference, version)
        if others:
            log.warning("Only a new champion is published. To send this one, use task=publish task.model=%s", reference)
        return {"name": registered.name, "champion": champion, "published": {}, "alias": alias, "version": version}

    log.info("The champion of %s is now version %d.", registered.name, champion)
    hint = f"The champion has moved. Publish it with task=publish task.model={reference}"
    try:
        published = publish_stored(reference, job, others) if others else {}
    except StorageError as error:
        failures = error.failures if isinstance(error, PublishError) else [str(error)]
        raise PublishError(failures, hint) from error
    except ConfigError as error:  # running a rollback again would go one further back
        raise ConfigError(f"{error}\n{hint}") from error
    return {"name": registered.name, "champion": champion, "published": published}
