"""Decides which cycle is next, and runs it."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from framework.contracts import Job, Source, Task, Trigger, WarmStart
from framework.core import logs
from framework.core.errors import ConfigError
from framework.models.versions.registered_model import RegisteredModel
from framework.tasks.execution import Caller, execute
from framework.tasks.incremental.blame import Search
from framework.tasks.incremental.candidate import Candidates, NotYetError
from framework.tasks.incremental.corrections import Corrections
from framework.tasks.incremental.cycle import Cycle
from framework.tasks.incremental.cycles import Cycles
from framework.tasks.incremental.inbox import Inbox
from framework.tasks.incremental.intake import Intake
from framework.tasks.incremental.intakes import Intakes
from framework.tasks.incremental.ledger import Ledger
from framework.tasks.incremental.rules import Rules
from framework.tasks.incremental.skips import Skips
from framework.tasks.incremental.used import Batch
from framework.training import plan, train

log = logging.getLogger(__name__)

_FAULTS_OF_RULES = ("data.id", "data.split_by", "data.time", "data.transforms", "The transform ")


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
        counts = _counts(self._cycle.batches, self._cycle.rules)
        if counts.get("corrected") and not version["promoted"]:
            log.warning("The corrections stay in force for later cycles. To undo one, send its earlier value again.")
        return {
            **summary,
            **{name: version[name] for name in ("version", "parent", "promoted")},
            "cycle": self._cycle.number,
            "batches": [batch["name"] for batch in self._cycle.batches],
            "champion": self._registered.history().current,
            **counts,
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
        self._intakes = Intakes(job, source, self._registered, self._cycles, warm_start.continues)
        self._state: tuple[int, int | None] | None = None
        self._skips = Skips()

    def step(self) -> dict[str, Any]:
        """Finish the cycle that was begun, or run a new one, or say why not."""
        if cycle := self._cycles.unfinished():
            log.info("Going on with cycle %d.", cycle.number)
            try:
                return self._run(cycle, self._intakes.for_begun(cycle), lambda: None)
            except NotYetError as error:
                raise ConfigError(f"Cycle {cycle.number} cannot go on under these settings: {error}.") from None
        last = self._cycles.last_number()
        champion = self._registered.history().current
        if (last, champion) != self._state:
            self._intake = self._intakes.for_next(champion, last)
            self._state = (last, champion)
            self._open_inbox(champion)
        batches = self._inbox.unused()
        self._check_rules()
        if not batches and self._inbox.spent:
            self._inbox.count_as_used(self._cycles.pass_over(last, self._inbox.spent))
        rows = sum(len(batch.rows.table) for batch in batches)
        wait = self._trigger.reason_to_wait(rows, datetime.now().astimezone()) if rows else "there are no unused rows"
        if not wait and self._intake.leave_out_identifiers([batch.rows.table for batch in batches]):
            self._open_inbox(champion)
            return self.step()
        try:
            if wait:
                raise NotYetError(wait)
            result = self._start(last + 1, champion, batches)
        except NotYetError as reason:
            result = {"status": "waiting", "reason": str(reason), "champion": champion}
            result |= _counts([batch.record for batch in batches], self._intake.rules)
        except ConfigError:
            if self._cycles.last_number() != last or not self._blame(last + 1, champion, batches):
                raise
            return self.step()
        return result | {"left_out": dict(self._inbox.problems)}

    def _open_inbox(self, champion: int | None) -> None:
        """Begin to look at the inbox afresh, with no file read yet."""
        intake = self._intake
        used = self._cycles.used(champion, not self._continues, intake.reread, by_id=bool(intake.rules.id))
        sift = Corrections(self._cycles, used, intake).sift if intake.rules.id else used.sift
        self._inbox = Inbox(self._source, intake, used, sift, self._settle, self._skips)

    def _check_rules(self) -> None:
        """Raise ConfigError if no file suits a setting that no model or cycle has had. It is then at fault."""
        if self._intake.has_new_rules and not self._inbox.has_valid_file:
            for name, problem in self._inbox.problems.items():
                if problem.startswith(_FAULTS_OF_RULES):
                    raise ConfigError(f"{problem} (in {name}, and the inbox has no valid file)")

    def _cycle(self, number: int, parent: int | None, batches: Sequence[Batch]) -> Cycle:
        """The cycle that these batches would make."""
        intake = self._intake
        chosen, label = intake.rules, str(intake.label)
        if not chosen.to_store():
            return Cycle.of(number, parent, batches)
        if chosen.transforms and intake.schema:
            chosen = replace(chosen, features=list(intake.schema.columns))
        ledger = self._cycles.ledger(batches[0].rows.table, chosen, label, number) if chosen.keys else Ledger({})
        return Cycle.by_rules(number, parent, batches, chosen, label, ledger)

    def _start(self, number: int, parent: int | None, batches: Sequence[Batch]) -> dict[str, Any]:
        cycle, inbox, label = self._cycle(number, parent, batches), self._inbox, str(self._intake.label)
        begin = partial(self._cycles.begin, cycle, label, batches, inbox.passed_over, inbox.spent)
        return self._run(cycle, self._intake, begin)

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
        search = Search(lambda part: self._try(self._cycle(number, parent, part)))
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
                self._try(replace(self._cycles.stored(number - 1), number=number, parent=parent, batches=[]))
        except ConfigError:
            return False
        return True

    def _try(self, cycle: Cycle) -> None:
        """Plan a cycle quietly, which raises what the cycle would before its first step and stores nothing."""
        with logs.silenced(), self._candidates.job(cycle, self._intake) as job, plan(job):
            pass


def _counts(batches: Sequence[Mapping[str, Any]], chosen: Rules) -> dict[str, Any]:
    """For a result: how many known rows each batch brings under other labels, and how many it corrects."""
    names = ("relabelled", "corrected") if chosen.id else ("relabelled",)
    return {name: {batch["name"]: batch[name] for batch in batches if batch.get(name)} for name in names}
