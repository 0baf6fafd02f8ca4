"""Tells whether a run or a study is alive, and when it was last seen. Nothing here writes."""

import re
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from framework.core import records
from framework.core.errors import DamageError
from framework.runs import claim, deletion_mark, heartbeat, layout, study_heartbeat
from framework.runs.checkpoints.reader import CheckpointReader
from framework.runs.claim import attempt_numbers
from framework.runs.heartbeat import Beat
from framework.runs.ledger import Ledger
from framework.storage import Store

FOR_DELETION = "for_deletion"
"""The field that is true in a claim which only fences a run that is to be deleted. It is no sign of life."""

_DEAD_AFTER_CHECKPOINT = 300.0  # checkpoints wait for their step to end, so they come less surely than beats


@dataclass(frozen=True)
class Activity:
    """The latest sign of life."""

    alive: bool = False
    last_seen: float | None = None
    """Seconds since 1970, by the clock of the machine that gave the sign. None if there is no sign at all."""
    has_ended: bool = True
    """Whether the attempt has recorded its end. Otherwise only its silence says that it is dead."""

    def summary(self) -> dict[str, Any]:
        """The fields that `task.format=json` prints."""
        return {"alive": self.alive, "last_seen": self.last_seen}


def of_run(run: Store) -> Activity:
    """The activity of a run's newest attempt."""
    attempt, claimed_at = _newest_attempt(run)
    ledger = Ledger.latest(run)
    is_own_ledger = ledger.attempt == attempt
    if beat := Beat.of(run, attempt):
        return _judged(beat.time, beat.ended or (is_own_ledger and ledger.closed), heartbeat.DEAD_AFTER_SECONDS)

    # The attempt has only just claimed the run, or is of a release without heartbeats.
    has_ended = is_own_ledger and ledger.result.status != "unfinished"
    has_ended |= deletion_mark.is_marked(run)  # the records that told of its end may be gone
    reader = CheckpointReader(run)
    own = [name for name in reader.committed() if name.attempt >= attempt]
    for manifest in filter(None, reader.manifests(own[-1:]).values()):
        return _judged(manifest.record.time, has_ended, _DEAD_AFTER_CHECKPOINT)
    return _judged(claimed_at, has_ended, heartbeat.DEAD_AFTER_SECONDS) if claimed_at else Activity()


def of_study(study: Store, runs: Iterable[Store]) -> Activity:
    """A study's activity: that of its own process, and of its trials' runs, which may outlive that."""
    signs = [of_run(run) for run in runs]
    if beat := study_heartbeat.latest(study):
        signs.append(_judged(beat.time, beat.ended, heartbeat.DEAD_AFTER_SECONDS))
    last_seen = max(filter(None, (sign.last_seen for sign in signs)), default=None)
    return Activity(any(sign.alive for sign in signs), last_seen, has_ended=not beat or beat.ended)


def runs_of_study(study: str, names: Iterable[str]) -> list[str]:
    """Those of the names that a study gives to the runs of its trials and their folds."""
    return [name for name in names if re.fullmatch(rf"{re.escape(study)}-trial-\d+(-fold-\d+)?", name)]


def in_words(last_seen: float | None) -> str | None:
    """A time as people read it, such as `2025-03-01 14:05:09 UTC`."""
    return None if last_seen is None else f"{datetime.fromtimestamp(last_seen, UTC):%Y-%m-%d %H:%M:%S} UTC"


def _newest_attempt(run: Store) -> tuple[int, float | None]:
    """The number of the newest attempt, and when it claimed the run. The time is None if the claim is damaged."""
    for attempt in reversed(attempt_numbers(run)):
        file = run / layout.claim(attempt)
        with suppress(DamageError, KeyError, TypeError, ValueError):
            fields = records.decode(file.get() or b"", file.url, claim.FORMAT)
            if fields.get(FOR_DELETION):
                continue
            return attempt, float(fields["time"])
        return attempt, None
    return 0, None


def _judged(last_seen: float, has_ended: bool, dead_after: float) -> Activity:
    # A time in the future counts as recent, so a clock that runs ahead never makes a live run look dead.
    return Activity(not has_ended and time.time() - last_seen < dead_after, last_seen, has_ended)
