"""Decides which runs and studies go, and why the others among those asked for stay. Nothing here writes."""

import logging
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from framework.core.errors import ConfigError
from framework.models.versions.registered_model import FOLDER
from framework.runs import activity, heartbeat
from framework.runs.activity import Activity
from framework.runs.deletion_mark import is_marked
from framework.storage import Store
from framework.storage.remembering import remembering
from framework.tasks.deletion import holdings
from framework.tasks.deletion.holdings import Kind
from framework.tasks.deletion.needs import Needs

log = logging.getLogger(__name__)

Item = TypeVar("Item")
T = TypeVar("T")

_AT_ONCE = 32
_MOST_CLOCK_ERROR = 24 * 3600.0


class Selection:
    """One look at a storage, and the runs and studies that are chosen from it."""

    def __init__(self, root: Store) -> None:
        self._root = root
        self.seen = remembering(root)
        """The storage as it was at this look."""
        self.kinds: dict[str, Kind] = {}
        self.activities: dict[str, Activity] = {}
        self.unreadable: dict[str, str] = {}
        """The folders with records of a later release, each with the error."""
        self.going: set[str] = set()
        self.kept: dict[str, str] = {}
        """Those that were asked for and stay, each with the reason."""
        self.live: set[str] = set()
        """Those among `kept` that stay because they are alive."""
        each_at_once(self._look_at, [name for name in self.seen.folders() if name != FOLDER])
        self._needs = Needs(self.seen, self.kinds)

    def choose(self, names: Iterable[str], seen_before: float | None = None) -> None:
        """Ask for these, or with `seen_before`, for those among them that were last seen before that time."""
        for name in names:
            if name in self.unreadable:
                self.kept[name] = self.unreadable[name]
            elif name in self.kinds and (seen_before is None or self._is_older(name, seen_before)):
                self.going |= {name, *self._needs.trials.get(name, ())}
        for name in sorted(self.going):
            if link := holdings.first_link(self.seen / name):
                self._keep(name, f"{link} is a link, and links are not followed. Remove the link first")
            elif self.activity_of(name).alive:
                self._keep_alive(name)
        self._keep_what_is_needed()

    def watch_the_silent(self) -> None:
        """Keep each run that still beats although its beats look old, as they do if its machine's clock is behind."""
        silent = [name for name in sorted(self.going) if self._is_silent(name)]
        if not silent:
            return
        seconds = heartbeat.LEASE_SECONDS + heartbeat.BEAT_SECONDS / 5
        log.info("Watching for %g s that %s is dead, since it has not recorded its end.", seconds, ", ".join(silent))
        time.sleep(seconds)
        now = remembering(self._root)
        for name, found in zip(silent, each_at_once(lambda name: self._activity_in(now, name), silent), strict=True):
            if found != self.activities[name]:
                self._keep_alive(name)
        self._keep_what_is_needed()

    def activity_of(self, name: str) -> Activity:
        if name not in self.activities:  # a study
            self.activities[name] = self._activity_in(self.seen, name)
        return self.activities[name]

    def _activity_in(self, root: Store, name: str) -> Activity:
        if self.kinds[name] == "run":
            return activity.of_run(root / name)
        return activity.of_study(root / name, (root / run for run in self._needs.trials[name]))

    def _look_at(self, name: str) -> None:
        folder = self.seen / name
        try:
            kind = holdings.kind_of(folder)
            if kind == "run":
                self.activities[name] = activity.of_run(folder)
        except ConfigError as error:
            self.unreadable[name] = str(error).removesuffix(".")
        else:
            if kind:
                self.kinds[name] = kind

    def _is_older(self, name: str, limit: float) -> bool:
        """A half-deleted one counts as old, since the records that told its age may be gone."""
        last_seen = self.activity_of(name).last_seen
        return is_marked(self.seen / name) or (last_seen is not None and last_seen < limit)

    def _is_silent(self, name: str) -> bool:
        found = self.activity_of(name)
        is_recent = time.time() - (found.last_seen or 0) < _MOST_CLOCK_ERROR
        return is_recent and not found.has_ended and not is_marked(self.seen / name)

    def _keep_what_is_needed(self) -> None:
        """What stays may need others in turn, so this goes on until nothing changes."""
        count = None
        while count != len(self.going):
            count = len(self.going)
            for name in sorted(self.going):
                if reason := self._needs.reason_to_keep(name, self.going):
                    self._keep(name, reason)

    def _keep_alive(self, name: str) -> None:
        self.live.add(name)
        seconds = heartbeat.DEAD_AFTER_SECONDS
        self._keep(name, f"it is alive. Stop it first. After a kill, it counts as alive for up to {seconds:g} s")

    def _keep(self, name: str, reason: str) -> None:
        """A study stays whole, with all of its runs."""
        self.going.discard(name)
        self.kept[name] = reason
        for run in self.going.intersection(self._needs.trials.get(name, ())):
            self._keep(run, self._needs.reason_to_keep(run, self.going) or f"its study {name} stays")


def each_at_once(work: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
    """The result of `work` for each item. It runs for many at once, since it mostly waits for the store."""
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(work, items))
