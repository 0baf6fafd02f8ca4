"""An attempt's heartbeat: a small file that a thread of its own rewrites, and that tells a live run from a dead one.

A beat is also a lease. `task=delete` leaves a run alone for `DEAD_AFTER_SECONDS` after one, so an attempt that has
beaten lately knows without a request that its run is still there.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Any

from framework.core import records
from framework.core.errors import DamageError, StorageError, TakenOverError
from framework.runs import deletion_mark, layout
from framework.runs.claim import Claim, attempt_numbers
from framework.storage import Store
from framework.storage.remembering import remembering

log = logging.getLogger(__name__)

BEAT_SECONDS = 5.0
DEAD_AFTER_SECONDS = 30.0
LEASE_SECONDS = 10.0
"""How long an attempt relies on a beat. `task=delete` watches a doubtful run for longer than this."""

REQUEST_SECONDS = 5.0
_WAIT_FOR_LAST_BEAT = 1.0


@dataclass(frozen=True)
class Beat:
    """The stored record of an attempt's latest beat."""

    time: float
    """Seconds since 1970, by the clock of the attempt's machine."""
    ended: bool = False

    @classmethod
    def of(cls, run: Store, attempt: int) -> "Beat | None":
        """An attempt's latest beat. None if it has stored none that can be read."""
        file = run / layout.heartbeat(attempt)
        with suppress(DamageError, KeyError, TypeError, ValueError):
            fields = records.decode(file.get() or b"", file.url)
            return cls(float(fields["time"]), bool(fields["ended"]))
        return None

    def write(self, run: Store, attempt: int) -> None:
        run.put(layout.heartbeat(attempt), records.encode(asdict(self)))


@contextmanager
def on_a_thread(beat_until: Callable[[threading.Event], None]) -> Iterator[None]:
    """Run a loop of beats during the block. Its end sets the event, and waits a moment for the last beat."""
    stop = threading.Event()
    thread = threading.Thread(target=beat_until, args=[stop], name="heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(_WAIT_FOR_LAST_BEAT)


class Heartbeat:
    """Beats for one attempt, and notices if its run is deleted under it."""

    def __init__(self, claim: Claim, claimed_at: float) -> None:
        self._claim = claim
        self.claim_record = claim.run.get(layout.claim(claim.attempt))
        """The stored claim. A new run under the same name reuses the attempt's number, but never this content."""
        # Retries would hold up the next beat, and once they gave up, the run's own requests would fail with them.
        self._run = claim.run.trying_once(REQUEST_SECONDS)
        self._renewed_at = claimed_at

    def beating(self) -> AbstractContextManager[None]:
        """Beat until the block ends, and then record the end."""
        return on_a_thread(self._beat_until)

    def check_not_deleted(self) -> None:
        """Raise TakenOverError if the run was deleted while this attempt stalled. It is free while the beats land."""
        if not self._has_lease() and self._is_deleted(self._claim.run):
            raise TakenOverError(f"{self._claim.run.url} was deleted while this process was stalled.")

    def _beat_until(self, stop: threading.Event) -> None:
        with suppress(TakenOverError):
            self._try_beat(fence=False)  # the claim is a moment old
            while not stop.wait(BEAT_SECONDS):
                self._try_beat(fence=True)
            self._try_beat(fence=True, ended=True)

    def _try_beat(self, *, fence: bool, ended: bool = False) -> None:
        """Store a beat if the store allows it. Raises TakenOverError once the run is no longer this attempt's."""
        try:
            if fence or not self._has_lease():
                self._fence()
            started = time.time()
            Beat(started, ended).write(self._run, self._claim.attempt)
            if not self._has_lease():  # a deletion may have begun before this beat was there to prevent it
                self._take_back_if_deleted()
                self._fence()
            self._renewed_at = started
        except (StorageError, RuntimeError) as error:  # the second comes from a client while Python exits
            log.debug("A heartbeat was not stored: %s", error)

    def _fence(self) -> None:
        Claim(self._run, self._claim.attempt).fence()
        if not self._has_lease() and self._is_deleted(self._run):
            raise TakenOverError(f"{self._run.url} was deleted.")

    def _take_back_if_deleted(self) -> None:
        """Remove a beat that has landed after its run was deleted."""
        if self._run.get(layout.claim(self._claim.attempt)) is None:
            self._run.delete([layout.heartbeat(self._claim.attempt)])
            if not self._run.files():
                self._run.remove_empty_folders()

    def _has_lease(self) -> bool:
        # The wall clock, since the monotonic one stands still while a machine sleeps.
        return 0 <= time.time() - self._renewed_at < LEASE_SECONDS

    def _is_deleted(self, run: Store) -> bool:
        return run.get(layout.claim(self._claim.attempt)) != self.claim_record


@dataclass(frozen=True)
class BeatingClaim(Claim):
    """A claim with a heartbeat. Its fence also holds after a deletion, which leaves no newer claim behind."""

    heartbeat: Heartbeat

    def fence(self) -> None:
        super().fence()
        self.heartbeat.check_not_deleted()


def take_claim(run: Store, after: int, environment: Mapping[str, Any]) -> BeatingClaim:
    """As `Claim.take`, with a heartbeat that is yet to start. Raises TakenOverError if a deletion came first.

    A deletion marks the run and then looks for newer claims, and a start claims and then looks for the mark. So at
    least one of them sees the other.
    """
    claimed_at = time.time()
    claim = Claim.take(run, after, environment)
    if deletion_mark.is_marked(run):
        run.delete([layout.claim(claim.attempt)])
        raise _deleted_meanwhile(run)
    return BeatingClaim(run, claim.attempt, Heartbeat(claim, claimed_at))


def check_still_stored(run: Store, ledger_attempt: int) -> None:
    """Raise TakenOverError if a run was deleted since the plan read that attempt's ledger, which may be long ago."""
    if not ledger_attempt:
        return
    run = remembering(run)
    if deletion_mark.is_marked(run) or ledger_attempt not in attempt_numbers(run, layout.LEDGER_SUFFIX):
        raise _deleted_meanwhile(run)


def _deleted_meanwhile(run: Store) -> TakenOverError:
    return TakenOverError(f"Another process began to delete {run.url} as this one started. Run the same command again.")
