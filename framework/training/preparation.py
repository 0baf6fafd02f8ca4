"""Prepares a trainer, or puts that off where a finished run has left a note of its plan.

Finding a run takes its identity, which takes reading all of the data. The note spares a rerun with nothing to do that.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, replace
from functools import cached_property
from hashlib import sha256
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from framework.contracts import Job, Plan, Setup
from framework.core import records
from framework.core.errors import ConfigError, DamageError
from framework.core.interruptible import interruptible
from framework.core.secrets import mask
from framework.data.versions import InputVersion
from framework.runs import layout
from framework.runs.identity import Identity
from framework.storage import Storage, Store

if TYPE_CHECKING:
    import pyarrow as pa

_LOCAL_NOTES = ".plans"


class Preparation:
    """The way from a job to its trainer's plan. `base` is the hash of the base model, if there is one."""

    def __init__(self, job: Job, setup: Setup, base: str | None) -> None:
        self._job = job
        self._setup = setup
        self._input = InputVersion.of(setup) if job.trainer.reads_only_data else None
        settings = [version("durable-training"), job.config["trainer"], self._input and self._input.reading, base]
        self._settings = sha256(json.dumps(settings, sort_keys=True, default=repr).encode()).hexdigest()
        self._noted: Plan | None = None

    def plan(self) -> Plan:
        """The trainer's plan. If it comes from a note, the trainer needs `complete` before it can do anything."""
        self._noted = self._recall() if self._input else None
        return self._noted or self._prepared

    def complete(self, plan: Plan, run: Store) -> Plan:
        """Prepare the trainer, if that was put off. Returns the run's plan with what no note can hold."""
        if not self._noted:
            return plan
        noted, ours = Identity(self._noted.identity), Identity(self._prepared.identity)
        if changed := [key for key in noted.values | ours.values if noted.values.get(key) != ours.values.get(key)]:
            raise ours.refusal(run, noted.values, changed)
        return replace(plan, held_out=self._prepared.held_out, environment=self._prepared.environment)

    def leave_note(self, *, in_run: bool) -> None:
        """Note the plan of a finished run on this machine and, with `in_run`, where any machine finds it."""
        if not self._input or (self._noted and not in_run):
            return
        plan = self._noted or self._prepared
        values = {field.name: getattr(plan, field.name) for field in fields(plan)} | {"held_out": bool(plan.held_out)}
        values = json.loads(json.dumps(values))
        if mask(records.without_nan(values)) != values:  # it would store a secret, or not come back the same
            return
        content = self._content_hash
        if content and InputVersion.of(self._setup) == self._input:  # so these are the files that were read
            note = records.encode_sealed({"settings": self._settings, "input": content, "plan": values})
            for place in self._places(in_run):
                place.put("", note)

    @cached_property
    def _prepared(self) -> Plan:
        return self._job.trainer.prepare(self._setup)

    @cached_property
    def _content_hash(self) -> str | None:
        """None if a file cannot be read. Reading the rows says why, where that matters."""
        assert self._input
        with suppress(OSError):
            return interruptible(self._input.content_hash)
        return None

    def _places(self, in_run: bool) -> Iterator[Store]:
        """The files that may hold the note. Only a run with a fixed name can be found without its identity."""
        job = self._job
        yield Storage().open(job.run.work_dir.expanduser().absolute()) / _LOCAL_NOTES / f"{self._settings[:32]}.json"
        if in_run and job.run.name and job.sweep is None:
            yield job.storage.root / job.run.name / layout.PLAN

    def _recall(self) -> Plan | None:
        for place in self._places(in_run=True):
            with suppress(DamageError, ConfigError):  # missing, damaged or in a later format
                note = records.decode_sealed(place.get() or b"", place.url)
                if note["settings"] == self._settings and note["input"] == self._content_hash:
                    return self._plan_from(note["plan"])
        return None

    def _plan_from(self, values: Mapping[str, Any]) -> Plan:
        def held_out() -> "Iterator[pa.Table]":
            assert self._prepared.held_out
            return self._prepared.held_out()

        return Plan(**{**values, "held_out": held_out if values["held_out"] else None})
