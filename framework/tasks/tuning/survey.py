"""Checks a study's settings at a few points of its space, and finds what its trials share. Nothing is stored."""

from collections.abc import Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from typing import Any

from framework.config.job import RunnableJob, build_job
from framework.config.kinds import Kind, Kinds
from framework.config.space import Choice, Space, examples
from framework.core import logs
from framework.core.errors import ConfigError
from framework.tasks.cross_validation import fold_settings
from framework.tasks.launching.parts import Parts
from framework.tasks.tuning.trial import input_key, training_settings
from framework.training.identification import Described, Findings, describe
from framework.training.workspace import scratch_folder

_DIRECT = ("trainer.", "data.", "hooks.", "model.", "retention.")
"""The keys that act by themselves. Any other is a group, or a value to which interpolations refer."""
_MOST_NUMBERS = 32

Params = Mapping[str, Any]


@dataclass(frozen=True)
class Survey:
    """What the points have shown."""

    example: Params
    """The first point that is valid."""
    described: Described
    """What a trial at that point would train."""
    values: dict[str, Any]
    """All that shapes the trials' models, apart from the searched values themselves."""
    varied: set[str]
    """The keys in which trials differ: the searched ones, and those that follow from them."""
    inputs: dict[str, str]
    """The hashes of the input's files, by `input_key`."""
    is_from_notes: bool
    """Whether a note of an earlier plan has stood in for reading the data."""


@dataclass(frozen=True)
class Surveyor:
    """Surveys a job's space. `pinned` settings go with every point, and `folds` makes each a first fold."""

    job: RunnableJob
    parts: Parts
    space: Space
    pinned: Params
    folds: int | None
    trusts_notes: bool

    def survey(self) -> Survey:
        """Raises ConfigError if the settings that all trials share are wrong, or if an input cannot be read."""
        example, first_job, first = self._first_valid()
        indirect = self._indirect_values()
        shared = _shaping(first)
        values = {key: value for key, value in shared.items() if key in indirect or key not in self.space}
        varied = set(self.space)
        seen = {input_key(first_job): first}
        is_from_notes = first.preparation.is_put_off

        others = [(key, value) for key, choices in indirect.items() for value in choices if value != example[key]]
        for key, value in others:
            job = None
            try:
                with logs.silenced():
                    job = self._job_at({**example, key: value})
                    other = self._describe(job)
            except ConfigError:
                if job and input_key(job) not in seen:
                    raise
                values[f"{key}={value}"] = "invalid"  # which only fails its trials
                continue
            theirs = _shaping(other)
            differing = [name for name in shared | theirs if theirs.get(name) != shared.get(name)]
            values[f"{key}={value}"] = {name: theirs.get(name) for name in differing}
            varied.update(differing)
            seen[input_key(job)] = other
            is_from_notes |= other.preparation.is_put_off

        inputs = {place: digest for place, each in seen.items() if (digest := each.preparation.input_hash)}
        return Survey(example, first, values, varied, inputs, is_from_notes)

    def _first_valid(self) -> tuple[Params, RunnableJob, Described]:
        """A bad corner of the space only fails its trials. If every example fails, the fault lies in the rest."""
        refusals: list[ConfigError] = []
        for example in examples(self.space):
            try:
                with logs.silenced() if refusals else nullcontext():
                    job = self._job_at(example)
                    return example, job, self._describe(job)
            except ConfigError as error:
                refusals.append(error)
        raise refusals[0]

    def _indirect_values(self) -> dict[str, Sequence[Any]]:
        """The values of the searched keys that stand for something else: an option's file, an input or other keys."""
        kinds = Kinds(self.job.config)
        return {
            key: dimension.values
            for key, dimension in self.space.items()
            if not key.startswith(_DIRECT) or kinds.of(key) is Kind.INPUT
            if isinstance(dimension, Choice) or dimension.size <= _MOST_NUMBERS
        }

    def _job_at(self, params: Params) -> RunnableJob:
        """A trial's job. It has the study's own name, so that the note of its plan lies in the study's folder."""
        settings = training_settings(self.parts.compose({**params, **self.pinned}).config, self.job.run.name)
        if self.folds:
            settings = fold_settings(settings, 1, self.folds) | {"run": settings["run"]}
        return build_job(settings)

    def _describe(self, job: RunnableJob) -> Described:
        with scratch_folder(job.run) as scratch, closing(job.trainer):
            return describe(job, scratch, Findings(trusts_note=self.trusts_notes))


def _shaping(described: Described) -> dict[str, Any]:
    """All that shapes a run's model, with its length."""
    plan = described.plan
    return {**described.identity.values, plan.length_key: plan.total_epochs or plan.total_steps}
