"""The publisher behind `publishing=folder`."""

import logging
from pathlib import Path
from typing import Any
from uuid import uuid4

from framework.contracts import Job, Publisher, Release
from framework.core import urls
from framework.core.annotations import OutputUrl
from framework.core.errors import ConfigError
from framework.models.model_files import with_record
from framework.publishing.delivery import Delivery

log = logging.getLogger(__name__)

_REPLACED = ".replaced"
"""The folder inside the destination for copies of other people's files. It is hidden, so no model includes it."""


class Folder(Publisher):
    """Delivers the model's files to a folder, from which something serves them.

    Unlike the deliver hook, it needs no run, and beside the registry it follows the champion.
    """

    def __init__(self, destination: OutputUrl) -> None:
        urls.check_spelling(destination, "publishing.destination")
        if not destination.strip():
            raise ConfigError("publishing.destination is empty. Name a folder.")
        self._url = destination

    def bind(self, job: Job) -> None:
        self._storage = job.storage

    def destination(self, release: Release) -> str:
        return self._storage.open(self._url).url

    def check(self, release: Release) -> None:
        folder = self._storage.open(self._url)
        if folder.size() is not None:
            raise ConfigError(f"publishing.destination: {folder.url} is a file. Name a folder.")
        # Now, so that a missing or damaged file cannot leave the destination with half of each model.
        release.files.verify()
        if folder.is_local and any(release.files.content(name) == Path(folder.path, name) for name in release.files):
            raise ConfigError(f"publishing.destination: the model already lies in {folder.url}. Name another.")

    def publish(self, release: Release) -> dict[str, Any]:
        folder = self._storage.open(self._url)
        files = with_record(release.files, even_if_usual=True)
        Delivery(folder, self._storage.root).write(files, backup=folder / f"{_REPLACED}/{uuid4().hex[:8]}")
        release.files.verify()  # a file that changed while it was copied may not be what was meant
        log.info("Delivered the model to %s.", folder.url)
        return {"url": folder.url}
