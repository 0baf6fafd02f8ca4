"""A trainer's cache: files that make a resume quicker, and that it can do without.

A run keeps one copy of each, and overwrites it. The journal lists every copy that was stored along the way to a
checkpoint. So a file that is on the list is whole and belongs to that checkpoint's past, and any other is ignored.
"""

import logging
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from framework.contracts import ModelFiles
from framework.core.digests import sha256_of_file
from framework.runs import layout
from framework.runs.checkpoints import contents
from framework.runs.checkpoints.journal import inside
from framework.storage import Store

log = logging.getLogger(__name__)

# Storing a number for each row costs about as much as passing that row through a few trees. At this distance it adds
# a percent or so, and after a kill there is little to catch up on.
_FEWEST_STEPS_BETWEEN = 64
# On a slow link, the cache must not keep the checkpoints waiting.
_TRAINING_PER_UPLOAD = 20


class Cache:
    """Stores and fetches one attempt's cache files. They are used only in the environment that made them."""

    def __init__(self, run: Store, environment: Mapping[str, str], fence: Callable[[], None]) -> None:
        self._store = run / layout.CACHE
        self._environment = dict(environment)
        self._fence = fence
        self._step = 0
        self._not_before = 0.0

    def fetch(self, checkpoint: Path) -> None:
        """Add the files that fit to the trainer's folder in an unpacked checkpoint."""
        listing = checkpoint / contents.CACHED
        listed = contents.lines(listing) if listing.exists() else []
        steps = {
            (each["name"], each["sha256"]): each["step"] for each in listed if each["environment"] == self._environment
        }
        for name in sorted({name for name, _ in steps}):
            copy = inside(checkpoint / contents.TRAINER, name)
            found = sha256_of_file(copy) if self._store.download(name, copy) else None
            if (name, found) in steps:
                self._step = steps[name, found]
            else:
                copy.unlink(missing_ok=True)
                log.info("The cached %s is missing or does not fit the checkpoint, so resuming takes longer.", name)

    def is_due(self, step: int) -> bool:
        """Whether new files would pay for themselves, in the middle of training."""
        return step - self._step >= _FEWEST_STEPS_BETWEEN and time.monotonic() >= self._not_before

    def expect(self, step: int) -> None:
        """Note that this step's files are on their way. The next are due some steps later."""
        self._step = step

    def listing(self, step: int, files: ModelFiles) -> dict[str, bytes]:
        """What the step's checkpoint must append to the journal, to vouch for these files."""
        entries = (
            {"name": name, "step": step, "sha256": sha256, "environment": self._environment}
            for name, sha256 in files.hashes().items()
        )
        return {contents.CACHED: b"".join(map(contents.line, entries))} if files else {}

    def upload(self, files: ModelFiles) -> None:
        """Store the files, once their checkpoint is committed. Until then the earlier ones serve."""
        if not files:
            return
        started = time.monotonic()
        self._fence()
        for name in files:
            self._store.put(name, files.content(name))
        now = time.monotonic()
        self._not_before = now + (now - started) * _TRAINING_PER_UPLOAD
