"""Works out which study a command means, and refuses one with other data or settings. Nothing here writes a study."""

from collections.abc import Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import asdict, dataclass
from typing import Any

from framework.config import grammar
from framework.config.job import RunnableJob, build_job
from framework.config.kinds import Kind, Kinds
from framework.config.space import Choice, Space, examples, space_of
from framework.contracts import Monitor
from framework.core import logs
from framework.core.errors import ConfigError
from framework.runs import study as studies
from framework.runs.identity import Identity
from framework.runs.status import summarise
from framework.runs.study import Study
from framework.tasks.cross_validation import fold_settings
from framework.tasks.launching.parts import Parts
from framework.tasks.tuning.trial import input_key, training_settings
from framework.training.identification import (
    BASE_VERSION,
    Described,
    Findings,
    default_stem,
    describe,
    follows_champion,
)
from framework.training.preparation import Preparation
from framework.training.workspace import scratch_folder

_SPACE = "space."
_DIRECT = ("trainer.", "data.", "hooks.", "model.", "retention.")
_MOST_NUMBERS = 32
_SCORING = tuple(
    f"data.{name}"
    for name in ("label", "weight", "valid", "valid_fraction", "split", "split_by", "time", "seed", "folds", "fold")
)


@dataclass(frozen=True)
class Design:
    """The `task` keys that decide a study's trials, and so must stay the same for all of them."""

    seed: int
    batch: int
    pruner: str
    folds: int | None


@dataclass(frozen=True)
class Basis:
    """A study, and all that its trials share."""

    study: Study
    identity: Identity
    design: Design
    space: Space
    monitor: Monitor
    example: Mapping[str, Any]
    """The point of the space at which the other settings were checked."""
    pinned: Mapping[str, Any]
    """The settings that must stay as they were when the study began, by key."""
    inputs: Mapping[str, str]
    """The hashes of the input's files, by `input_key`."""
    preparation: Preparation
    is_from_notes: bool
    """Whether a note of an earlier plan has stood in for reading the data."""
    scoring_keys: Sequence[str]
    """The settings that differ between trials, and change the rows or the label on which a trial is scored."""

    def establish(self) -> None:
        """Store the study's identity, and the note by which a rerun need not read the data to compare it."""
        if not self.study.exists():
            self.identity.establish(self.study.folder)
        self.preparation.leave_note(in_run=not self.preparation.is_put_off)


class Surveyor:
    """Finds a command's study by planning one example of its trials."""

    def __init__(self, job: RunnableJob, parts: Parts, space: Space, design: Design) -> None:
        self._job = job
        self._parts = parts
        self._space = space
        self._design = design

    def basis(self) -> Basis:
        """Raises ConfigError if the settings are wrong, or the name belongs to something else."""
        basis = self._survey(trusts_note=True)
        if basis.is_from_notes and not basis.identity.is_stored_in(basis.study.folder):
            basis = self._survey(trusts_note=False)  # a note must neither begin a study nor refuse one
        study = basis.study
        basis.identity.check(study.folder)
        if not study.exists():
            if summarise(study.folder):
                raise ConfigError(f"'{study.name}' is a run, and not a study. Choose another run.name.")
            if study.has_runs():
                raise ConfigError(
                    f"Runs such as {study.run_of(0)} are left from another study. "
                    "Delete them, or choose another run.name."
                )
        return basis

    def _survey(self, trusts_note: bool) -> Basis:
        job = self._job
        pinned = self._pinned_earlier()
        example, described, inputs = self._first_valid(pinned, trusts_note)
        plan, monitor, identity, preparation = described
        if not monitor:
            raise ConfigError(
                "task=tune must know what is best, but its runs have no validation metric with a known direction. "
                "Set data.valid or data.valid_fraction, or monitor.metric and monitor.mode."
            )
        if follows_champion(job):
            pinned = {"trainer.base_model": identity.values[BASE_VERSION]}

        indirect = self._indirect_values()
        shared = _shaping(described)
        values = {key: value for key, value in shared.items() if key in indirect or key not in self._space}
        varied = set(self._space)
        from_notes = preparation.is_put_off
        for key, choices in indirect.items():
            for choice in (each for each in choices if each != example[key]):
                other = self._other({**example, key: choice}, pinned, trusts_note, inputs)
                theirs = _shaping(other) if other else shared | {"is_valid": False}
                differences = {
                    name: theirs.get(name) for name in shared | theirs if theirs.get(name) != shared.get(name)
                }
                values[f"{key}={choice}"] = differences
                varied |= differences.keys()
                from_notes |= bool(other and other.preparation.is_put_off)
        scoring = [*_SCORING, *([] if job.data.valid else ["data.train"])]
        values |= {"monitor.metric": monitor.metric, "monitor.mode": monitor.mode}
        values |= {f"task.{name}": value for name, value in asdict(self._design).items()}
        values |= _as_identity(self._space) or {"task.space": "the trainer's own"}

        name = job.run.name or f"{default_stem(plan)}-tune-{Identity(values).digest()[:8]}"
        study = Study(job.storage.root / name)
        space = self._space or _default_space(job, study)
        whole = Identity(values | _as_identity(space), "study", studies.IDENTITY)
        return Basis(
            study,
            whole,
            self._design,
            space,
            monitor,
            example,
            pinned,
            inputs,
            preparation,
            from_notes,
            sorted(varied.intersection(scoring)),
        )

    def _pinned_earlier(self) -> dict[str, Any]:
        """The version that was the champion when the study began. Its own winner may have replaced that one."""
        job = self._job
        if not follows_champion(job):
            return {}
        if not job.run.name:
            raise ConfigError("A study that goes on from @champion needs a name to be found by. Add run.name=<name>.")
        version = (Study(job.storage.root / job.run.name).identity() or {}).get(BASE_VERSION, "")
        is_same_model = version.rpartition("/")[0] == str(job.trainer.base_model).removesuffix("@champion")
        return {"trainer.base_model": version} if is_same_model else {}

    def _first_valid(
        self, pinned: Mapping[str, Any], trusts_note: bool
    ) -> tuple[Mapping[str, Any], Described, dict[str, str]]:
        """A bad corner of the space only fails its trials. If every example fails, the fault lies in the rest."""
        refusals: list[ConfigError] = []
        for example in examples(self._space):
            try:
                with logs.silenced() if refusals else nullcontext():
                    return self._described(example, pinned, trusts_note)
            except ConfigError as error:
                refusals.append(error)
        raise refusals[0]

    def _described(
        self, example: Mapping[str, Any], pinned: Mapping[str, Any], trusts_note: bool
    ) -> tuple[Mapping[str, Any], Described, dict[str, str]]:
        settings = training_settings(self._parts.compose({**example, **pinned}).config, self._job.run.name)
        if folds := self._design.folds:
            settings = fold_settings(settings, 1, folds) | {"run": settings["run"]}
        job = build_job(settings)
        with scratch_folder(job.run) as scratch, closing(job.trainer):
            described = describe(job, scratch, Findings(trusts_note=trusts_note))
        input_hash = described.preparation.input_hash
        return example, described, {input_key(job): input_hash} if input_hash else {}

    def _indirect_values(self) -> dict[str, Sequence[Any]]:
        """The values of the searched keys that stand for something else: an option's file, an input, or other keys.

        What they stand for is part of the study, so each is looked at.
        """
        kinds = Kinds(self._job.config)
        return {
            key: dimension.values
            for key, dimension in self._space.items()
            if not key.startswith(_DIRECT) or kinds.of(key) is Kind.INPUT
            if isinstance(dimension, Choice) or dimension.size <= _MOST_NUMBERS
        }

    def _other(
        self, params: Mapping[str, Any], pinned: Mapping[str, Any], trusts_note: bool, inputs: dict[str, str]
    ) -> Described | None:
        """Another point of the space, whose input joins `inputs`. None if it is invalid, which only fails its trials."""
        try:
            with logs.silenced():
                _, described, own_input = self._described(params, pinned, trusts_note)
        except ConfigError:
            return None
        inputs |= own_input
        return described


def _shaping(described: Described) -> dict[str, Any]:
    """All that shapes a run's model, with its length."""
    plan = described.plan
    return {**described.identity.values, plan.length_key: plan.total_epochs or plan.total_steps}


def _as_identity(space: Space) -> dict[str, str]:
    return {f"{_SPACE}{key}": dimension.expression for key, dimension in space.items()}


def _default_space(job: RunnableJob, study: Study) -> Space:
    """The trainer's own space. A study keeps the one that it began with, whatever a later release offers."""
    stored = study.identity() or {}
    earlier = {key.removeprefix(_SPACE): value for key, value in stored.items() if key.startswith(_SPACE)}
    expressions = earlier if "task.space" in stored else job.trainer.search_space()
    if not expressions:
        raise ConfigError(
            f"task=tune has nothing to search, since the trainer {job.config['trainer']['type']} offers no space for "
            "these settings. Give some key several values, such as '<key>=interval(0.1,0.9)' or <key>=16,32,64."
        )
    return space_of(grammar.line(key, expression) for key, expression in expressions.items())
