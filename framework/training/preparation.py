"""Prepares a trainer, or puts that off where a finished run has left a note of its plan.

Finding a run takes its identity, which takes reading all of the data. The note spares a rerun with nothing to do that.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, replace
from functools import cached_property, partial
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from framework.contracts import Job, Plan, Setup
from framework.core import records, reuse
from framework.core.errors import ConfigError, DamageError, StorageError
from framework.core.interruptible import interruptible
from framework.core.secrets import mask
from framework.data.versions import InputVersion
from framework.runs import layout
from framework.runs.identity import Identity
from framework.storage import Storage, Store
from framework.training.source_code import source_hash

if TYPE_CHECKING:
    import pyarrow as pa

_LOCAL_NOTES = ".plans"
_READERS = ("held_out", "test")
"""The fields of a plan that read rows. A note only says whether they are set."""


class Preparation:
    """The way from a job to its trainer's plan. `base` is the hash of the base model, if there is one."""

    def __init__(self, job: Job, setup: Setup, base: str | None) -> None:
        self._job = job
        self._setup = setup
        trainer = type(job.trainer)
        # A subclass may read more than its parent does, so it must make the promise itself.
        code = source_hash(trainer) if vars(trainer).get("reads_only_data") else None
        self._input = InputVersion.of(setup) if code else None
        self._settings = _hash(code, job.config["trainer"], self._input and self._input.reading, base, setup.threshold)
        self._noted: Plan | None = None

    @property
    def is_put_off(self) -> bool:
        """Whether the plan came from a note. The trainer then needs `complete` before it can do anything."""
        return self._noted is not None

    @property
    def input_hash(self) -> str | None:
        """A hash of the input's files, if they are all that the trainer reads."""
        return self._content_hash if self._input else None

    def plan(self, *, from_note: bool) -> Plan:
        """The trainer's plan. With `from_note`, it comes from a note if one matches."""
        self._noted = self._recall() if from_note and self._input else None
        return self._noted or self._prepared

    def complete(self, plan: Plan, run: Store) -> Plan:
        """Prepare the trainer, if that was put off. Returns the run's plan with what no note can hold."""
        if not self._noted:
            return plan
        noted, ours = Identity(self._noted.identity), Identity(self._prepared.identity)
        if changed := [key for key in noted.values | ours.values if noted.values.get(key) != ours.values.get(key)]:
            raise ours.refusal(run, noted.values, changed)
        prepared = self._prepared
        return replace(plan, held_out=prepared.held_out, test=prepared.test, environment=prepared.environment)

    def leave_note(self, *, in_run: bool) -> None:
        """Note the plan of a finished run on this machine and, with `in_run`, where any machine finds it."""
        if not self._input or (self._noted and not in_run):
            return
        plan = self._noted or self._prepared
        values = {field.name: getattr(plan, field.name) for field in fields(plan)}
        values |= {name: bool(values[name]) for name in _READERS}
        values = json.loads(json.dumps(values))
        if mask(records.without_nan(values)) != values:  # it would store a secret, or not come back the same
            return
        content = self._content_hash
        if content and self._is_input_unchanged():  # so these are the files that were read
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
            return reuse.reused("the input's hash", self._input, partial(interruptible, self._input.content_hash))
        return None

    def _is_input_unchanged(self) -> bool:
        """False also if the input is out of reach, which is no fault once it has been read."""
        with suppress(ConfigError, StorageError):
            return InputVersion.of(self._setup) == self._input
        return False

    def _places(self, in_run: bool) -> Iterator[Store]:
        """The files that may hold the note. Only a run with a fixed name can be found without its identity."""
        job = self._job
        given = job.config.get("data", {})  # not `job.data`, where a frame has another temporary path at each call
        name = _hash(self._settings, given.get("train"), given.get("valid"))[:32]
        yield Storage().open(job.run.work_dir.expanduser().absolute()) / _LOCAL_NOTES / f"{name}.json"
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
        def read(name: str) -> "Iterator[pa.Table]":
            yield from getattr(self._prepared, name)()

        readers = {name: partial(read, name) if values.get(name) else None for name in _READERS}
        return Plan(**{**values, **readers})


def _hash(*values: object) -> str:
    return sha256(json.dumps(values, default=repr).encode()).hexdigest()
