"""`task=sync`."""

import logging
import time
from pathlib import Path
from typing import Any, Literal

from framework.contracts import Job, Task
from framework.contracts.settings import Names
from framework.core import signals, urls
from framework.core.annotations import OutputUrl
from framework.core.errors import ConfigError
from framework.runs import layout
from framework.storage.sync.folder import Folder, Patterns
from framework.storage.sync.mirror import RESCAN_SECONDS, Mirror

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 0.2


class Sync(Task):
    """Uploads a folder beside any other program: in one pass, or until a file appears or a signal arrives."""

    def __init__(
        self,
        source: Path,
        destination: OutputUrl | None = None,
        until: Names = (),
        watch: bool = False,
        allow_patterns: Names = (),
        ignore_patterns: Names = (),
        format: Literal["table", "json"] = "table",
    ) -> None:
        urls.check_spelling(destination or "", "task.destination")
        self._source = source.expanduser()
        self._url = destination
        self.format = format
        self._patterns = Patterns(allow_patterns, ignore_patterns)
        self._watch = watch or bool(until)
        # A relative name may be meant from here, or from the source.
        self._markers = [folder / Path(name).expanduser() for name in until for folder in (Path(), self._source)]

    def run(self, job: Job) -> dict[str, Any]:
        if not (self._url or job.run.name):
            raise ConfigError("task=sync needs a place for the files. Add run.name=<name> or task.destination=<url>.")
        if not self._source.is_dir() and (self._source.exists() or not self._watch):
            raise ConfigError(f"task.source: there is no folder {self._source}. Check the path.")
        destination = job.storage.open(self._url) if self._url else job.storage.root / f"{job.run.name}/{layout.OUTPUT}"
        own = [Path(place.path) for place in (job.storage.root, destination) if place.is_local]
        mirror = Mirror(Folder(self._source, self._patterns, own), destination)
        mirror.uploader.listing()  # a wrong bucket or key fails at once
        with signals.deferred():
            if self._watch:
                mirror.start(watch=True, every_seconds=RESCAN_SECONDS)
                log.info("Watching %s.", self._source)
                while not (signals.received() or any(marker.exists() for marker in self._markers)):
                    time.sleep(_SECONDS_BETWEEN_LOOKS)
            mirror.drain()
            result = {"url": destination.url, "files": len(mirror.uploader.sent), "uploads": mirror.uploader.uploads}
            log.info("%(url)s holds all %(files)d files, after %(uploads)d uploads.", result)
            if stop := signals.received():
                stop.output = result
                raise stop
        return result
