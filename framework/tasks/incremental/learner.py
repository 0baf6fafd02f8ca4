"""Decides which cycle is next, and runs it."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from framework.contracts import Job, Source, Task, Trigger, WarmStart
from framework.core.errors import ConfigError
from framework.core.scratch import temporary_folder
from framework.models.versions.registered_model import RegisteredModel
from framework.storage import Storage
from framework.tasks.execution import Caller, execute
from framework.tasks.incremental.blame import Search
from framework.tasks.incremental.candidate import Candidates, NotYetError
from framework.tasks.incremental.cycles import Cycle, Cycles
from framework.tasks.incremental.inbox import Inbox
from framework.tasks.incremental.intake import Intake, Rows
from framework.tasks.incremental.skips import Skips
from framework.tasks.incremental.used import Batch
from framework.training import plan, train

log = logging.getLogger(__name__)


class _CycleTask(Task):
    """Trains and publishes one cycle's candidate. Its result is what the hooks hear of the cycle."""

    def __init__(self, cycle: Cycle, registered: RegisteredModel, begin: Callable[[], None]) -> None:
        self._cycle = cycle
        self._registered = registered
        self._begin = begin

    def run(self, job: Job) -> dict[str, Any]:
        with plan(job) as planned:
            self._begin()  # only now, so that a cycle that is refused uses up no batch
            summary = train(planned)
        version = summary["published"]["registry"]
        return {
            **summary,
            **{name: version[name] for name in ("version", "parent", "promoted")},
            "cycle": self._cycle.number,
            "batches": [batch["name"] for batch in self._cycle.batches],
            "champion": self._registered.history().champion,
            **_relabelled(self._cycle.batches),
        }


class Learner:
    """The incremental loop's state between two looks at the inbox."""

    def __init__(
        self, job: Job, source: Source, trigger: Trigger, warm_start: WarmStart, held_cycles: int, settle_seconds: float
    ) -> None:
        self._job = job
        self._source = source
        self._trigger = trigger
        self._settle = settle_seconds
        self._continues = warm_start.continues
        self._registered = RegisteredModel(job.storage.root, str(job.model.name))
        self._cycles = Cycles(self._registered)
        self._candidates = Candidates(job, self._cycles, warm_start, held_cycles)
        self._state: tuple[int, int | None] | None = None
        self._skips = Skips()

    def step(self) -> dict[str, Any]:
        """Finish the cycle that was begun, or run a new one, or say why not."""
        if cycle := self._cycles.unfinished():
            log.info("Going on with cycle %d.", cycle.number)
            try:
                return self._run(cycle, self._new_intake(cycle.parent), lambda: None)
            except NotYetError as error:
                raise ConfigError(f"Cycle {cycle.number} cannot go on under these settings: {error}.") from None
        last = self._cycles.last_number()
        champion = self._registered.history().champion
        if (last, champion) != self._state:
            self._intake = self._new_intake(champion)
            self._state = (last, champion)
            used = self._cycles.used(champion, not self._continues, self._reread)
            self._inbox = Inbox(self._source, self._intake, used, self._settle, self._skips)
        batches = self._inbox.unused()
        try:
            result = self._start(last + 1, champion, batches)
        except NotYetError as reason:
            result = {"status": "waiting", "reason": str(reason), "champion": champion}
            result |= _relabelled(batch.record for batch in batches)
        except ConfigError:
            if self._cycles.last_number() != last or not self._blame(last + 1, champion, batches):
                raise
            return self.step()
        return result | {"left_out": dict(self._inbox.problems)}

    def _new_intake(self, champion: int | None) -> Intake:
        reference = self._registered.reference(champion) if champion else self._job.trainer.base_model
        intake = Intake(self._job, reference, self._continues)
        if not (intake.label or self._job.trainer.read(self._source)):
            raise ConfigError("data.label is not set, and no champion knows it. Add it; for libsvm it is 'label'.")
        return intake

    def _reread(self, rows: pa.Table) -> Rows:
        with temporary_folder() as scratch:
            path = scratch / "rows.parquet"
            parquet.write_table(rows, path)
            return self._intake.read(Source(Storage().open(path), self._source.key))

    def _start(self, number: int, parent: int | None, batches: Sequence[Batch]) -> dict[str, Any]:
        rows = sum(len(batch.rows.table) for batch in batches)
        reason = self._trigger.reason_to_wait(rows, datetime.now().astimezone()) if rows else "there are no unused rows"
        if reason:
            raise NotYetError(reason)
        cycle = Cycle.of(number, parent, batches)
        return self._run(cycle, self._intake, lambda: self._cycles.begin(cycle, batches, self._inbox.passed_over))

    def _run(self, cycle: Cycle, intake: Intake, begin: Callable[[], None]) -> dict[str, Any]:
        with self._candidates.job(cycle, intake) as job:
            log.info("Cycle %d: %s new rows.", cycle.number, f"{len(cycle.train) + len(cycle.held):,}")
            task = _CycleTask(cycle, self._registered, begin)
            result: dict[str, Any] = execute(replace(job, task=task), Caller.TASK).unwrap()
        for hook in self._job.hooks.values():  # before the cycle ends, so that a rerun makes up for a failed report
            hook.after_task("incremental", result, None)
        self._cycles.end(cycle, result["version"])
        return result

    def _blame(self, number: int, parent: int | None, batches: Sequence[Batch]) -> bool:
        """The trainer has refused a cycle. Leave out the batches at fault, unless it is the settings that are."""
        search = Search(lambda part: self._try(Cycle.of(number, parent, part)))
        search.run(batches)
        if not search.faults or not (search.has_found_valid or self._last_cycle_passes(number, parent)):
            return False
        for name, fault in search.faults.items():
            self._inbox.leave_out(name, fault)
        return True

    def _last_cycle_passes(self, number: int, parent: int | None) -> bool:
        """Whether the previous cycle's rows pass under these settings, which then are not at fault."""
        if number == 1:
            return False
        try:
            with suppress(NotYetError):
                self._try(Cycle(number, parent, [], *(self._cycles.rows(number - 1, p) for p in ("train", "held"))))
        except ConfigError:
            return False
        return True

    def _try(self, cycle: Cycle) -> None:
        """Plan a cycle quietly, which raises what the cycle would before its first step and stores nothing."""
        logging.disable(logging.WARNING)
        try:
            with self._candidates.job(cycle, self._intake) as job, plan(job):
                pass
        finally:
            logging.disable(logging.NOTSET)


def _relabelled(batches: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """For a result: how many known rows each batch brings under other labels."""
    return {"relabelled": {batch["name"]: batch["relabelled"] for batch in batches if "relabelled" in batch}}
