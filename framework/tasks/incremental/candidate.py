"""Turns a cycle into an ordinary job that publishes to the registry, so that it resumes as any run does."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from framework.config.job import RunnableJob, build_job
from framework.contracts import Job, WarmStart
from framework.data import labels
from framework.data.columns import as_text
from framework.data.conventions import inheriting
from framework.data.formats import libsvm
from framework.data.reader import joined, naming
from framework.publishing.model_registry import RegistryPublisher
from framework.tasks.incremental.cycles import Cycle, Cycles
from framework.tasks.incremental.intake import Intake
from framework.training.workspace import scratch_folder

log = logging.getLogger(__name__)


class NotYetError(Exception):
    """These rows make no candidate, but with more they will."""


class Candidates:
    """Makes each cycle's job from the settings of the incremental task."""

    def __init__(self, job: Job, cycles: Cycles, warm_start: WarmStart, held_cycles: int) -> None:
        self._job = job
        self._cycles = cycles
        self._warm_start = warm_start
        self._held_cycles = held_cycles

    @contextmanager
    def job(self, cycle: Cycle, intake: Intake) -> Iterator[RunnableJob]:
        """The job that trains a cycle's candidate. Its data lasts until the block ends."""
        base = intake.reference if self._warm_start.continues else None
        with scratch_folder(self._job.run) as scratch:
            data = self._data(cycle, intake, base, scratch)
            job = build_job(self._config(cycle, base, data), sweep=Counter())
            job = replace(job, data=inheriting(job.data, intake.conventions_for(cycle.train)))
            registry = job.publishers["registry"]
            assert isinstance(registry, RegistryPublisher)
            batches = [{name: batch[name] for name in ("name", "sha256", "rows")} for batch in cycle.batches]
            registry.lineage = {"cycle": cycle.number, "parent": cycle.parent, "batches": batches}
            registry.new_rows = len(cycle.held)
            yield job

    def _data(self, cycle: Cycle, intake: Intake, base: str | None, scratch: Path) -> dict[str, Any]:
        """Saves the training and held-out rows, and returns the `data` settings that read them."""
        label = intake.label or libsvm.LABEL
        given = self._job.data
        schema = intake.schema
        earlier = _like(cycle.train, self._cycles.before(cycle, "train", with_near_misses=not base))
        training = joined(self._warm_start.rows(cycle.train, earlier), "task.inbox")
        held = self._held_out(cycle, intake, with_near_misses=not base)
        data: dict[str, Any] = {"label": label, "problem": intake.problem}
        data |= {name: getattr(given, name) or getattr(schema, name, None) for name in ("weight", "group")}
        classes = intake.classes if base else _classes_in(training, data)
        missing = [each for each in intake.classes if not labels.is_among(each, classes)]
        lost = [each for each in missing if labels.is_among(each, as_text(held, label)[0])]
        if lost:
            raise NotYetError(
                f"a refit would lose the class '{lost[0]}'. Add rows of it, or raise task.warm_start.cycles"
            )
        training, held = (_of_classes(rows, label, classes) for rows in (training, held))
        if not len(cycle.train) or not len(held) or len(classes) == 1:
            raise NotYetError("the unused rows are too few to train on and to judge by")
        paths = {"train": scratch / f"{self._job.model.name}.parquet", "valid": scratch / "held.out.parquet"}
        for path, rows in zip(paths.values(), (training, held), strict=True):
            parquet.write_table(rows, path)
        if intake.text:
            data |= {"text": intake.text, "group": intake.group}
        elif pa.large_binary() not in training.schema.types:  # images have no columns to declare
            data["text_columns"] = [f.name for f in training.schema if f.type == pa.string() and f.name != label]
        return data | {key: str(path) for key, path in paths.items()}

    def _held_out(self, cycle: Cycle, intake: Intake, with_near_misses: bool) -> pa.Table:
        """The rows to judge by. Earlier ones join in, since the new batch alone would favour even its own mistakes."""
        tables = list(islice(self._cycles.before(cycle, "held", with_near_misses), self._held_cycles))
        if self._job.data.valid:
            with naming(source := self._job.source(self._job.data.valid, "data.valid")):
                tables.append(intake.read(source).table)
        if cycle.parent and not tables:
            log.warning("The gate sees only the new rows, so it may miss bad labels. Add data.valid=<trusted rows>.")
        return joined([cycle.held, *_like(cycle.held, tables)], "task.inbox")

    def _config(self, cycle: Cycle, base: str | None, data: dict[str, Any]) -> dict[str, Any]:
        """The cycle's settings. As in a sweep, its run's name gets a hash, so with other settings it starts afresh."""
        config = self._job.config
        name = self._job.model.name
        publishing = dict(config.get("publishing") or {})
        publishing["use"] = {**publishing.get("use", {}), "registry": True}
        if "repo_id" in publishing:  # its default, the run's name, would make one repo a cycle
            publishing["repo_id"] = publishing["repo_id"] or name
        return {
            **config,
            "data": data,
            "trainer": {**config["trainer"], "base_model": base},
            "run": {**config["run"], "name": f"{self._job.run.name or name}-cycle-{cycle.number}"},
            "publishing": publishing,
            "hooks": {**config["hooks"], "publish": {"type": "publish"}},
        }


def _like(new: pa.Table, earlier: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Earlier rows with the columns and types of the new ones.

    Since those rows were stored, a refit may have dropped a column or made it text.
    """
    types = {f.name: f.type for f in new.schema if f.type == pa.string() or pa.types.is_timestamp(f.type)}
    for table in earlier:
        if set(new.column_names) <= set(table.column_names):
            yield pa.table({n: table[n].cast(types[n]) if n in types else table[n] for n in new.column_names})


def _classes_in(rows: pa.Table, data: dict[str, Any]) -> Sequence[Any]:
    """The classes that the rows hold. Empty for regression and ranking."""
    if not len(rows) or data["problem"] == "regression" or (data["group"] and not data["problem"]):
        return ()
    values = labels.distinct(rows, data["label"])
    return values if data["problem"] or labels.guess_problem(values) != "regression" else ()


def _of_classes(rows: pa.Table, label: str, classes: Sequence[Any]) -> pa.Table:
    """The rows whose label is one of `classes`, or all of them if there are no classes."""
    if not classes:
        return rows
    texts, indices = as_text(rows, label)
    known = np.array([labels.is_among(text, classes) for text in texts], bool)[indices]
    if not known.all():
        log.warning("%d rows are of a class that the candidate does not learn, and are left out.", (~known).sum())
    return rows.filter(known)
