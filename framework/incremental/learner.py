"""Decides which cycle is next, and runs it."""

import logging
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from framework.contracts import Job, Source, Trigger, WarmStart
from framework.errors import ConfigError
from framework.incremental.candidate import Candidates, NotYetError
from framework.incremental.cycles import Cycle, Cycles
from framework.incremental.inbox import Batch, Inbox
from framework.incremental.intake import Intake
from framework.runner import train
from framework.versions.catalog import Catalog

log = logging.getLogger(__name__)


class _AcceptedError(Exception):
    """Ends a trial at the point where nothing is left to refuse."""


class Learner:
    def __init__(
        self, job: Job, source: Source, trigger: Trigger, warm_start: WarmStart, held_cycles: int, settle_seconds: float
    ) -> None:
        self._job, self._source, self._trigger, self._settle = job, source, trigger, settle_seconds
        self._catalog, self._continues = Catalog(job.storage.root, str(job.model.name)), warm_start.continues
        self._cycles = Cycles(self._catalog)
        self._candidates = Candidates(job, self._cycles, warm_start, held_cycles)
        self._state: tuple[int, int | None] | None = None

    def step(self) -> dict[str, Any]:
        """Finish the cycle that was begun, or run a new one, or say why not."""
        if cycle := self._cycles.unfinished():
            log.info("Going on with cycle %d.", cycle.number)
            try:
                return self._run(cycle, self._new_intake(cycle.parent), lambda: None)
            except NotYetError as error:
                raise ConfigError(f"Cycle {cycle.number} cannot go on under these settings: {error}.") from None
        state = last, champion = self._cycles.last_number(), self._catalog.history().champion
        if state != self._state:
            self._state, self._intake = state, self._new_intake(champion)
            self._inbox = Inbox(self._source, self._intake, self._cycles.used(), self._settle)
        batches = self._inbox.unused()
        try:
            result = self._start(last + 1, champion, batches)
        except NotYetError as reason:
            result = {"status": "waiting", "reason": str(reason), "champion": champion}
        except ConfigError:
            if self._cycles.last_number() != last or not self._blame(last + 1, champion, batches):
                raise
            return self.step()
        return result | {"left_out": dict(self._inbox.problems)}

    def _new_intake(self, champion: int | None) -> Intake:
        reference = self._catalog.reference(champion) if champion else self._job.trainer.base_model
        intake = Intake(self._job, reference, self._continues)
        if not (intake.label or self._job.trainer.read(self._source)):
            raise ConfigError("data.label is not set, and no champion knows it. Add it; for libsvm it is 'label'.")
        return intake

    def _start(self, number: int, parent: int | None, batches: Sequence[Batch]) -> dict[str, Any]:
        rows = sum(len(batch.rows.table) for batch in batches)
        reason = self._trigger.reason_to_wait(rows, datetime.now().astimezone()) if rows else "there are no unused rows"
        if reason:
            raise NotYetError(reason)
        cycle = Cycle.of(number, parent, batches)
        return self._run(cycle, self._intake, lambda: self._cycles.begin(cycle, batches))

    def _run(self, cycle: Cycle, intake: Intake, begin: Callable[[], None]) -> dict[str, Any]:
        with self._candidates.job(cycle, intake) as job:
            log.info("Cycle %d: %s new rows.", cycle.number, f"{len(cycle.train) + len(cycle.held):,}")
            summary = train(job, before_claim=begin)
        assert summary
        version = summary["published"]["registry"]
        result = summary | {name: version[name] for name in ("version", "parent", "promoted")}
        result |= {"cycle": cycle.number, "batches": [batch["name"] for batch in cycle.batches]}
        result |= {"champion": self._catalog.history().champion}
        for hook in self._job.hooks.values():  # before the cycle ends, so that a rerun makes up for a failed report
            hook.after_task("incremental", result, None)
        self._cycles.end(cycle, version["version"])
        return result

    def _blame(self, number: int, parent: int | None, batches: Sequence[Batch]) -> bool:
        """The trainer has refused a cycle. Leave out the batches at fault, unless it is the settings that are."""
        sound: list[Batch] = []
        faults = {}
        for batch in batches:
            if fault := self._refusal(lambda batch=batch: Cycle.of(number, parent, [*sound, batch])):  # type: ignore[misc]
                faults[batch.record["name"]] = fault
            else:
                sound.append(batch)

        def last_cycle() -> Cycle:
            return Cycle(number, parent, [], *(self._cycles.rows(number - 1, part) for part in ("train", "held")))

        if not faults or not (sound or (number > 1 and not self._refusal(last_cycle))):
            return False
        for name, fault in faults.items():
            self._inbox.leave_out(name, fault)
        return True

    def _refusal(self, cycle: Callable[[], Cycle]) -> str | None:
        def accept() -> None:
            raise _AcceptedError

        logging.disable(logging.WARNING)
        try:
            with self._candidates.job(cycle(), self._intake) as job:
                train(job, before_claim=accept)
        except ConfigError as error:
            return str(error)
        except (_AcceptedError, NotYetError):
            pass
        finally:
            logging.disable(logging.NOTSET)
        return None
