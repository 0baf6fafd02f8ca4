"""Works out which study a command means, and refuses one with other data or settings. Nothing here writes a study."""

from collections.abc import Mapping
from contextlib import closing, nullcontext
from dataclasses import asdict, dataclass
from typing import Any

from framework.config import grammar
from framework.config.job import RunnableJob, build_job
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
_NAMES_INPUT = ("data.train", "data.valid", "trainer.base_model")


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
        if basis.preparation.is_put_off and not basis.identity.is_stored_in(basis.study.folder):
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

        shared = {**identity.values, plan.length_key: plan.total_epochs or plan.total_steps}
        values = {key: value for key, value in shared.items() if key not in self._space}
        for key, choice in self._other_inputs(example):
            _, other, other_inputs = self._described({**example, key: choice}, pinned, trusts_note)
            values[f"{key}={choice}"] = other.identity.values.get(key)
            inputs |= other_inputs
        values |= {f"{key}={example[key]}": shared.get(key) for key in _NAMES_INPUT if key in example}
        values |= {"monitor.metric": monitor.metric, "monitor.mode": monitor.mode}
        values |= {f"task.{name}": value for name, value in asdict(self._design).items()}
        values |= _as_identity(self._space) or {"task.space": "the trainer's own"}

        name = job.run.name or f"{default_stem(plan)}-tune-{Identity(values).digest()[:8]}"
        study = Study(job.storage.root / name)
        space = self._space or _default_space(job, study)
        whole = Identity(values | _as_identity(space), "study", studies.IDENTITY)
        return Basis(study, whole, self._design, space, monitor, example, pinned, inputs, preparation)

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

    def _other_inputs(self, example: Mapping[str, Any]) -> list[tuple[str, Any]]:
        """The inputs among which the space chooses, apart from the example's. Each is part of the study's data."""
        choices = {key: each.values for key in _NAMES_INPUT if isinstance(each := self._space.get(key), Choice)}
        return [(key, value) for key, values in choices.items() for value in values if value != example[key]]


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
