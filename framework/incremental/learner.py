"""Runs cycles. Each is an ordinary run that publishes to the registry, so it resumes as any run does."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from framework.contracts import Job, Source, Trigger, WarmStart
from framework.data import labels
from framework.data.columns import as_text
from framework.data.reader import joined, naming
from framework.errors import ConfigError
from framework.incremental.cycles import Cycle, Cycles
from framework.incremental.inbox import Inbox
from framework.incremental.intake import Intake
from framework.job import build_job
from framework.models.reference import load_files, resolve
from framework.publishing.registry import RegistryPublisher
from framework.runner import train
from framework.runner.workspace import scratch_folder
from framework.versions.catalog import Catalog

log = logging.getLogger(__name__)


class Learner:
    def __init__(
        self, job: Job, source: Source, trigger: Trigger, warm_start: WarmStart, held_cycles: int, settle_seconds: float
    ) -> None:
        self._job, self._source, self._trigger, self._warm_start = job, source, trigger, warm_start
        self._held_cycles, self._settle = held_cycles, settle_seconds
        self._catalog = Catalog(job.storage.root, str(job.model.name))
        self._cycles = Cycles(self._catalog)
        self._state: tuple[int, int | None] | None = None

    def step(self) -> dict[str, Any]:
        """Finish the cycle that was begun, or run a new one, or say why not."""
        if cycle := self._cycles.unfinished():
            log.info("Going on with cycle %d.", cycle.number)
            return self._run(cycle, self._new_intake(cycle.parent), begin=lambda: None)
        state = last, champion = self._cycles.last_number(), self._catalog.history().champion
        if state != self._state:
            self._state, self._intake = state, self._new_intake(champion)
            self._inbox = Inbox(self._source, self._intake, self._cycles.used(), self._settle)
        batches = self._inbox.unused()
        rows, problems = sum(len(batch.rows.table) for batch in batches), {"left_out": dict(self._inbox.problems)}
        reason = self._trigger.reason_to_wait(rows, datetime.now().astimezone()) if rows else "there are no unused rows"
        if reason:
            return self._waiting(reason) | problems
        fresh = Cycle.of(last + 1, champion, batches)
        return self._run(fresh, self._intake, begin=lambda: self._cycles.begin(fresh)) | problems

    def _waiting(self, reason: str) -> dict[str, Any]:
        return {"status": "waiting", "reason": reason, "champion": self._catalog.history().champion}

    def _start(self, champion: int | None) -> str | None:
        return self._catalog.reference(champion) if champion else self._job.trainer.base_model

    def _new_intake(self, champion: int | None) -> Intake:
        start = self._start(champion)
        model = load_files(resolve(start, self._job.storage, "trainer.base_model")) if start else None
        intake = Intake(self._job, model, self._warm_start.continues)
        if not (intake.label or self._job.data.format == "libsvm" or self._job.trainer.read(self._source)):
            raise ConfigError("data.label is not set, and there is no champion that knows it. Add data.label=<column>.")
        return intake

    def _run(self, cycle: Cycle, intake: Intake, begin: Callable[[], None]) -> dict[str, Any]:
        label = intake.label or "label"
        base = self._start(cycle.parent) if self._warm_start.continues else None
        training = joined(self._warm_start.rows(cycle.train, self._cycles.behind(cycle.parent, "train")), "task.inbox")
        classes = intake.classes if base else _classes_in(training, label, intake)
        training = _of_classes(training, label, classes)
        held = _of_classes(self._held_out(cycle, intake), label, classes)
        if not len(cycle.train) or not len(held) or len(classes) == 1:
            return self._waiting("the unused rows are too few to train on and to judge by")
        with scratch_folder(self._job.run) as scratch:
            job = self._job_for(
                cycle,
                intake,
                base,
                _saved(training, scratch / "train", self._catalog.name),
                _saved(held, scratch / "held", "held"),
            )
            rows = len(cycle.train) + len(cycle.held)
            del training, held
            log.info("Cycle %d: %s new rows in %d batches.", cycle.number, f"{rows:,}", len(cycle.batches))
            summary = train(job, before_claim=begin)
        assert summary
        version = summary["published"]["registry"]
        self._cycles.end(cycle, version["version"])
        batches = [batch["name"] for batch in cycle.batches]
        outcome = {name: version[name] for name in ("version", "parent", "promoted")}
        return {
            **summary,
            "cycle": cycle.number,
            "batches": batches,
            **outcome,
            "champion": self._catalog.history().champion,
        }

    def _held_out(self, cycle: Cycle, intake: Intake) -> pa.Table:
        """The new batch alone would favour whatever fits that batch, even its mistakes."""
        tables = [cycle.held, *islice(self._cycles.behind(cycle.parent, "held"), self._held_cycles)]
        if self._job.data.valid:
            with naming(source := self._job.source(self._job.data.valid, "data.valid")):
                tables.append(intake.read(source).table.select(cycle.held.column_names))
        if cycle.parent and len(tables) == 1:
            log.warning("The gate sees only the new rows, so it may miss bad labels. Add data.valid=<trusted rows>.")
        return joined(tables, "task.inbox")

    def _job_for(self, cycle: Cycle, intake: Intake, base: str | None, training: Path, held: Path) -> Job:
        config, schema = self._job.config, intake.schema
        data: dict[str, Any] = {"train": str(training), "valid": str(held), "label": intake.label}
        data |= {"weight": self._job.data.weight, "group": self._job.data.group}
        if schema:
            data |= {"weight": data["weight"] or schema.weight, "group": data["group"] or schema.group}
            data |= {"text_columns": list(schema.categories)}
        publishing = config.get("publishing") or {}
        changes = {
            "data": data,
            "trainer": {**config["trainer"], "base_model": base},
            "run": {**config["run"], "name": f"{self._job.run.name or self._catalog.name}-cycle-{cycle.number}"},
            "publishing": {**publishing, "use": {**publishing.get("use", {}), "registry": True}},
            "hooks": {**config["hooks"], "publish": {"type": "publish"}},
        }
        # As in a sweep, the name gets a hash: a cycle that is taken up with other settings starts a run of its own.
        job = build_job({**config, **changes}, sweep=Counter())[1]
        registry = job.publishers["registry"]
        assert isinstance(registry, RegistryPublisher)
        batches = [{name: batch[name] for name in ("name", "sha256", "rows")} for batch in cycle.batches]
        registry.lineage = {"cycle": cycle.number, "parent": cycle.parent, "batches": batches}
        registry.new_rows = len(cycle.held)
        return job


def _classes_in(rows: pa.Table, label: str, intake: Intake) -> Sequence[Any]:
    """Empty for regression and ranking."""
    values = labels.distinct(rows, label) if len(rows) else []
    is_classifier = intake.classes or (values and labels.guess_problem(values) != "regression")
    return values if is_classifier and not (intake.schema and intake.schema.group) else ()


def _of_classes(rows: pa.Table, label: str, classes: Sequence[Any]) -> pa.Table:
    texts, indices = as_text(rows, label)
    known = np.array([not classes or labels.is_among(text, classes) for text in texts], bool)[indices]
    if not known.all():
        log.warning("%d rows are of a class that the candidate does not learn, and are left out.", (~known).sum())
    return rows.filter(known)


def _saved(rows: pa.Table, folder: Path, name: str) -> Path:
    folder.mkdir()
    parquet.write_table(rows, path := folder / f"{name}.parquet")
    return path
