"""Works out which study a command means, and refuses one with other data or settings."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from framework.config import grammar
from framework.config.job import RunnableJob
from framework.config.space import Space, space_of
from framework.contracts import Monitor
from framework.core.errors import ConfigError
from framework.models.versions.registered_model import alias_in
from framework.runs.identity import Identity
from framework.runs.status import summarise
from framework.runs.study import IDENTITY, SPACE_PREFIX, Study, space_in
from framework.tasks.launching.parts import Parts
from framework.tasks.tuning.survey import Survey, Surveyor
from framework.training.identification import BASE_VERSION, default_stem, follows_alias

_IS_DEFAULT_SPACE = "task.space"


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
    pinned: Mapping[str, Any]
    """The settings that must stay as they were when the study began, by key."""
    survey: Survey

    def establish(self) -> None:
        """Store the study's identity, and the note by which a rerun need not read the data to compare it."""
        if not self.study.exists():
            self.identity.establish(self.study.folder)
        preparation = self.survey.described.preparation
        preparation.leave_note(in_run=not preparation.is_put_off)


def find_basis(job: RunnableJob, parts: Parts, space: Space, design: Design) -> Basis:
    """Raises ConfigError if the settings are wrong, or the name belongs to something else. Nothing is stored."""
    basis = _surveyed(job, parts, space, design, trusts_notes=True)
    if basis.survey.is_from_notes and not basis.identity.is_stored_in(basis.study.folder):
        # A note neither begins a study nor refuses one.
        basis = _surveyed(job, parts, space, design, trusts_notes=False)
    study = basis.study
    basis.identity.check(study.folder)
    if study.exists():
        return basis
    if summarise(study.folder):
        raise ConfigError(f"'{study.name}' is a run, and not a study. Choose another run.name.")
    if left := study.first_run():
        raise ConfigError(f"Runs such as {left} are left from another study. Delete them, or choose another run.name.")
    return basis


def _surveyed(job: RunnableJob, parts: Parts, space: Space, design: Design, trusts_notes: bool) -> Basis:
    survey = Surveyor(job, parts, space, _pinned_earlier(job), design.folds, trusts_notes).survey()
    monitor = survey.described.monitor
    if not monitor:
        raise ConfigError(
            "task=tune must know what is best, but its runs have no validation metric with a known direction. "
            "Set data.valid or data.valid_fraction, or monitor.metric and monitor.mode."
        )
    pinned = {"trainer.base_model": survey.values[BASE_VERSION]} if follows_alias(job) else {}

    values = survey.values | {"monitor.metric": monitor.metric, "monitor.mode": monitor.mode}
    values |= {f"task.{name}": value for name, value in asdict(design).items()}
    values |= _as_identity(space) or {_IS_DEFAULT_SPACE: "the trainer's own"}
    # The trainer's own space is no part of a default name, so that a later release still finds the study.
    name = job.run.name or f"{default_stem(survey.described.plan)}-tune-{Identity(values).digest()[:8]}"
    study = Study(job.storage.root / name)
    space = space or _default_space(job, study)
    identity = Identity(values | _as_identity(space), "study", IDENTITY)
    return Basis(study, identity, design, space, monitor, pinned, survey)


def _pinned_earlier(job: RunnableJob) -> dict[str, Any]:
    """The version that the base model's alias pointed to when the study began. Its winner may have replaced it."""
    if not follows_alias(job):
        return {}
    if not job.run.name:
        alias = alias_in(job.trainer.base_model)
        raise ConfigError(f"A study that goes on from @{alias} needs a name to be found by. Add run.name=<name>.")
    version = (Study(job.storage.root / job.run.name).identity() or {}).get(BASE_VERSION, "")
    is_same_model = version.rpartition("/")[0] == str(job.trainer.base_model).rpartition("@")[0]
    return {"trainer.base_model": version} if is_same_model else {}


def _as_identity(space: Space) -> dict[str, str]:
    return {f"{SPACE_PREFIX}{key}": dimension.expression for key, dimension in space.items()}


def _default_space(job: RunnableJob, study: Study) -> Space:
    """The trainer's own space. A study keeps the one that it began with, whatever a later release offers."""
    stored = study.identity() or {}
    expressions = space_in(stored) if _IS_DEFAULT_SPACE in stored else job.trainer.search_space()
    if not expressions:
        raise ConfigError(
            f"task=tune has nothing to search, since the trainer {job.config['trainer']['type']} offers no space for "
            "these settings. Give some key several values, such as '<key>=interval(0.1,0.9)' or <key>=16,32,64."
        )
    return space_of(grammar.line(key, expression) for key, expression in expressions.items())
