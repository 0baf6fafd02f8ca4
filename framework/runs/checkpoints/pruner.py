"""Decides when checkpoints are pruned, and deletes them. `retention.py` decides which ones stay."""

import logging
import time
from collections.abc import Callable, Collection

from framework.contracts import Monitor, RetentionPolicy
from framework.core.errors import StorageError
from framework.runs.checkpoints.manifest import Manifest, Name
from framework.runs.checkpoints.reader import CheckpointReader
from framework.runs.checkpoints.retention import kept
from framework.storage.refusal import is_refusal

log = logging.getLogger(__name__)

# Rapid checkpoints share one round of deletions.
_MOST_COMMITS = 16
_MOST_SECONDS = 2.0

# At the end of a run, deletions wait for a platform that is still uploading the files.
_LONGEST_WAIT = 10.0
_SECONDS_BETWEEN_TRIES = 0.25


class Pruner:
    """Deletes the checkpoints that the retention policy does not keep, and the parts that no checkpoint needs.

    It leaves the files of later attempts alone. If the store refuses a delete, it warns and stops trying.
    """

    def __init__(
        self,
        reader: CheckpointReader,
        attempt: int,
        policy: RetentionPolicy,
        monitor: Monitor | None,
        fence: Callable[[], None],
    ) -> None:
        self._reader = reader
        self._attempt = attempt
        self._policy = policy
        self._monitor = monitor
        self._fence = fence
        self._manifests: dict[Name, Manifest | None] = {}
        self._parts: set[str] = set()
        self._commits = 0
        self._pruned_at = -_MOST_SECONDS
        self._has_listed = False
        self._is_refused = False

    def after_commit(self, manifest: Manifest, in_use: Collection[str]) -> None:
        """Note a new checkpoint, and prune if enough commits or seconds have passed since the last time.

        `in_use` names the parts that later checkpoints will build on, and that must therefore stay.
        """
        if self._is_refused:
            return
        self._manifests[manifest.name] = manifest
        self._parts.update(part.name for part in manifest.parts)
        self._commits += 1
        if self._commits >= _MOST_COMMITS or time.monotonic() - self._pruned_at >= _MOST_SECONDS:
            if not self._has_listed:
                self._list()
            self._prune(in_use)

    def finish(self) -> None:
        """Prune for the last time, including what an earlier, stalled attempt has added since the first listing."""
        if self._is_refused:
            return
        self._list()
        deadline = time.monotonic() + _LONGEST_WAIT
        while self._prune(in_use=()):
            if time.monotonic() > deadline:
                log.warning("Some old checkpoints stay, since the platform is still uploading them.")
                return
            time.sleep(_SECONDS_BETWEEN_TRIES)

    def _list(self) -> None:
        """Learn from the store which manifests and parts exist."""
        names = [name for name in self._reader.names() if name.attempt <= self._attempt]
        self._parts = {str(name) for name in names if not name.is_manifest}
        known = {name: self._manifests[name] for name in names if name in self._manifests}
        self._manifests = known | self._reader.manifests(n for n in names if n.is_manifest and n not in known)
        self._has_listed = True

    def _prune(self, in_use: Collection[str]) -> bool:
        """Delete what is no longer kept. Returns whether anything had to stay for now."""
        self._commits = 0
        self._pruned_at = time.monotonic()
        intact = [manifest for manifest in self._manifests.values() if manifest]
        if not intact:
            return False
        records = kept([manifest.record for manifest in intact], self._policy, self._monitor)
        expired = self._manifests.keys() - {manifest.name for manifest in intact if manifest.record in records}
        if not expired and not self._unneeded_parts(in_use):
            return False
        self._fence()
        try:
            return self._delete(expired, in_use)
        except StorageError as error:
            if not is_refusal(error):
                raise
            self._is_refused = True
            log.warning("Old checkpoints stay, since the store refuses deletes. retention=all asks for none. %s", error)
            return False

    def _delete(self, expired: Collection[Name], in_use: Collection[str]) -> bool:
        """Delete these manifests, and then the parts that nothing needs. Returns whether any had to stay for now."""
        # In this order, a crash leaves parts that nothing names, and never a manifest without its parts.
        busy = self._reader.store.delete(map(str, sorted(expired)))
        self._manifests = {
            name: each for name, each in self._manifests.items() if name not in expired or str(name) in busy
        }
        parts = self._unneeded_parts(in_use)
        busy |= self._reader.store.delete(sorted(parts))
        self._parts -= parts - busy
        return bool(busy)

    def _unneeded_parts(self, in_use: Collection[str]) -> set[str]:
        named = {part.name for manifest in self._manifests.values() if manifest for part in manifest.parts}
        return self._parts - named.union(in_use)
