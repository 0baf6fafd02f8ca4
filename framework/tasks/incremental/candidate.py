"""Turns a cycle into an ordinary job that publishes to the registry, so that it resumes as any run does."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from framework.config.job import RunnableJob, build_job
from framework.contracts import Job, WarmStart
from framework.contracts.settings import Threshold
from framework.data import labels
from framework.data.columns import as_text, require_all
from framework.data.conventions import inheriting
from framework.data.formats import libsvm
from framework.data.reader import joined, naming
from framework.publishing.model_registry import RegistryPublisher
from framework.tasks.incremental import columns
from framework.tasks.incremental.cycle import Cycle
from framework.tasks.incremental.cycles import Cycles
from framework.tasks.incremental.earlier import Earlier
from framework.tasks.incremental.intake import Intake
from framework.tasks.incremental.uniform import like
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
            data, threshold = self._data(cycle, intake, base, scratch)
            job = build_job(self._config(cycle, base, data, threshold), sweep=Counter())
            job = replace(job, data=inheriting(job.data, intake.conventions_for(cycle.train)))
            registry = job.publishers["registry"]
            assert isinstance(registry, RegistryPublisher)
            batches = [{name: batch[name] for name in ("name", "sha256", "rows")} for batch in cycle.batches]
            registry.lineage = {"cycle": cycle.number, "parent": cycle.parent, "batches": batches}
            if cycle.rules.held_out:  # the run's own facts show only that it was given data.valid
                registry.lineage = {**registry.lineage, "held_out": cycle.rules.held_out}
            registry.new_rows = len(cycle.held)
            yield job

    def _data(
        self, cycle: Cycle, intake: Intake, base: str | None, scratch: Path
    ) -> tuple[dict[str, Any], Threshold | None]:
        """Saves the rows to train on and to score, and returns the `data` settings that read them, and a threshold."""
        label = intake.label or libsvm.LABEL
        given = self._job.data
        schema = intake.schema
        new, earlier = Earlier(self._cycles, cycle, "train", label, with_near_misses=not base).with_new()
        training = joined(self._warm_start.rows(new, earlier), "task.inbox")
        held = self._held_out(cycle, intake, label, with_near_misses=not base)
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
        if not len(new) or not len(held) or len(classes) == 1:
            rule = " under data.split=time" if cycle.rules.held_out.get("split") == "time" else ""
            raise NotYetError(f"the unused rows are too few to train on and to judge by{rule}")
        threshold = self._threshold(intake, classes, held, label)
        training = _with_keys_for_training(training, cycle, intake, {label, data["weight"], data["group"]})
        tables = {"train": training, "valid": held}
        if given.test:
            tables["test"] = _of_classes(self._scored(given.test, "data.test", cycle, intake), label, classes)
        names = {"train": self._job.model.name, "valid": "held.out", "test": "test.rows"}
        paths = {key: str(scratch / f"{names[key]}.parquet") for key in tables}
        for key, rows in tables.items():
            parquet.write_table(rows, paths[key])
        return data | self._columns(training, cycle, intake, is_new=not base) | paths, threshold

    def _columns(self, training: pa.Table, cycle: Cycle, intake: Intake, is_new: bool) -> dict[str, Any]:
        """The `data` settings that give the candidate the columns by which the rows were taken in."""
        if intake.text:
            return {"text": intake.text, "group": intake.group}
        if pa.large_binary() in training.schema.types:  # images have no columns to declare
            return {}
        key, schema = cycle.rules.id, intake.schema
        data: dict[str, Any] = {"id": key} if key else {}
        if not (schema and schema.transforms):
            others = (intake.label or libsvm.LABEL, key)
            texts = [f.name for f in training.schema if f.type == pa.string() and f.name not in others]
            return data | {"text_columns": texts}
        if not is_new:
            return data
        # A name in this list declares both an input and a result, and a transform may turn text into a number.
        texts = [name for name in schema.categories if schema.inputs.get(name, "text") == "text"]
        texts += [name for name in self._job.data.text_columns if name in (*schema.inputs, *schema.columns)]
        data |= {"transforms": list(schema.transforms), "drop": columns.unwanted(schema, training)}
        return data | {"text_columns": list(dict.fromkeys(texts))}

    def _threshold(self, intake: Intake, classes: Sequence[Any], held: pa.Table, label: str) -> Threshold | None:
        """The command's threshold, or else the champion's rule for it."""
        given = self._job.model.threshold
        if not given and intake.threshold and len(classes) != 2:
            log.warning("The candidate has more than two classes, so it does not get the champion's threshold.")
            return None
        threshold = given or intake.threshold
        if threshold == "f1" and len(classes) == 2 and len(labels.distinct(held, label)) < 2:
            raise NotYetError("model.threshold=f1 needs held-out rows of both classes, and they have only one so far")
        return threshold

    def _held_out(self, cycle: Cycle, intake: Intake, label: str, with_near_misses: bool) -> pa.Table:
        """The rows to judge by. Earlier ones join in, since the new batch alone would favour even its own mistakes."""
        new, earlier = Earlier(self._cycles, cycle, "held", label, with_near_misses).with_new()
        tables = list(islice(earlier, self._held_cycles))
        if self._job.data.valid:
            tables.append(self._scored(self._job.data.valid, "data.valid", cycle, intake))
        if cycle.parent and not tables and new is cycle.held:
            log.warning("The gate sees only the new rows, so it may miss bad labels. Add data.valid=<trusted rows>.")
        return joined([new, *tables], "task.inbox")

    def _scored(self, url: str, key: str, cycle: Cycle, intake: Intake) -> pa.Table:
        """The rows of `data.valid` or `data.test`, in the form of the cycle's own."""
        with naming(source := self._job.source(url, key)):
            rows = intake.read(source, needs_keys=False).table
            require_all(rows, [name for name in cycle.held.column_names if name not in cycle.rules.keys])
        return like(cycle.held, rows, cycle.rules.keys)

    def _config(
        self, cycle: Cycle, base: str | None, data: dict[str, Any], threshold: Threshold | None
    ) -> dict[str, Any]:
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
            "model": {**config["model"], "threshold": threshold},
            "trainer": {**config["trainer"], "base_model": base},
            "run": {**config["run"], "name": f"{self._job.run.name or name}-cycle-{cycle.number}"},
            "publishing": publishing,
            "hooks": {**config["hooks"], "publish": {"type": "publish"}},
        }


def _with_keys_for_training(rows: pa.Table, cycle: Cycle, intake: Intake, roles: set[str | None]) -> pa.Table:
    """The rows without their entity, which would become a feature, and with an id where one was stored without."""
    key, entity = cycle.rules.id, cycle.rules.split_by
    if entity and intake.schema and entity not in (key, *roles, *intake.schema.input_columns):
        rows = rows.drop_columns(entity)
    if key and rows[key].type == pa.string() and rows[key].null_count:
        made_up = pc.binary_join_element_wise("row without id", pa.array(np.arange(len(rows))).cast(pa.string()), " ")
        rows = rows.set_column(rows.column_names.index(key), key, pc.coalesce(rows[key], made_up))
    return rows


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
