"""Works out which run a job means: prepares the trainer, then derives the monitor, the identity and the name."""

import re
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from framework.contracts import Job, Monitor, Plan, Setup
from framework.contracts.facts import Facts
from framework.contracts.monitor import known_mode
from framework.contracts.trainer import implements
from framework.core.errors import ConfigError, suggest
from framework.core.secrets import without_credentials
from framework.models.reference import fetch
from framework.models.versions.registered_model import SCHEME, alias_in, locate
from framework.runs import compat, layout
from framework.runs import identity as identities
from framework.runs.identity import Identity
from framework.storage import Store
from framework.training import table_settings
from framework.training.preparation import Preparation

_BASE = "trainer.base_model"
BASE_VERSION = "trainer.base_version"


@dataclass(frozen=True)
class Identified:
    """The run that a job means, and what its trainer is going to do there."""

    plan: Plan
    monitor: Monitor | None
    identity: Identity
    folder: Store
    preparation: Preparation


@dataclass(frozen=True)
class Findings:
    """What is known about the stored run, and changes how the trainer must be prepared.

    A default run name follows from the data, so these can only be found once the data has been read.
    """

    base: str | None = None
    """The version that the base model's alias pointed to when the run began."""
    is_format_1: bool | None = None
    """Whether the run is one of format 1. None while that is not known."""
    trusts_note: bool = True
    """Whether the plan may come from a finished run's note."""


def identify(job: Job, scratch: Path, findings: Findings) -> Identified | Findings:
    """Prepare the trainer and find its run. New `Findings` mean: try again with those, and a new trainer.

    It reads the input and writes nothing to storage. `scratch` must last until training ends.
    """
    has_fixed_name = job.run.name and job.sweep is None
    old = compat.OldRun.at(job.storage.root / str(job.run.name)) if has_fixed_name else None
    if old or findings.is_format_1:
        job = compat.under_format_1(job)
    plan, monitor, identity, preparation = describe(job, scratch, findings)

    name = _name(job, plan, identity)
    if not has_fixed_name and findings.is_format_1 is not False:
        ignored = {_BASE, BASE_VERSION} if follows_alias(job) else set()
        old = compat.find(job, identity, partial(_name, job, plan), ignored)
        if compat.reads_tables(identity) and bool(old) != bool(findings.is_format_1):
            return replace(findings, is_format_1=bool(old))
        if old:
            name = old.folder.name
    if follows_alias(job):
        pinned = _pinned(job, name)
        if pinned and pinned != identity.values[BASE_VERSION]:
            return replace(findings, base=pinned)
    if preparation.is_put_off and not identity.is_stored_in(job.storage.root / name):
        return replace(findings, trusts_note=False)  # a note must neither name a new run nor refuse an old one
    if old:
        old.check(identity, job)
        old.announce(identity)
        identity = old.identity
    return Identified(plan, monitor, identity, job.storage.root / _distinct(job, name), preparation)


class Described(NamedTuple):
    """What a job would train, whichever run it means."""

    plan: Plan
    monitor: Monitor | None
    identity: Identity
    preparation: Preparation


def describe(job: Job, scratch: Path, findings: Findings) -> Described:
    """Prepare the trainer, and derive the monitor and the identity. It writes nothing to storage."""
    preparation, plan, values = _prepare(job, scratch, findings)
    monitor = _monitor(job, plan)
    return Described(plan, monitor, Identity(values | _hooks_identity(job, monitor)), preparation)


def default_stem(plan: Plan) -> str:
    """The beginning of a default name, from the data's name."""
    return re.sub(r"[^\w.-]+", "-", plan.name).strip("-.")[:40] or "run"


def _prepare(job: Job, scratch: Path, findings: Findings) -> tuple[Preparation, Plan, dict[str, Any]]:
    """The trainer's plan, and the part of the identity that it and the base model decide."""
    values: dict[str, Any] = {"trainer": job.config["trainer"]["type"]}
    base = findings.base or _base(job)
    base_folder = None
    if base:
        base_folder = scratch / "base-model"
        values[_BASE] = fetch(base, job.storage, base_folder, _BASE)
    setup = Setup(job.data, job.storage, scratch, base_folder, job.model.threshold)
    preparation = Preparation(job, setup, values.get(_BASE))
    plan = preparation.plan(from_note=findings.trusts_note)
    table_settings.check_applied(job, plan)
    if base and base.startswith(SCHEME):
        values[BASE_VERSION] = base
        plan = replace(plan, facts={**plan.facts, "base_version": base})
    if not implements(type(job.trainer), "load"):
        plan = replace(plan, facts={**plan.facts, "can_score": False})
    return preparation, plan, values | dict(plan.identity)


def _hooks_identity(job: Job, monitor: Monitor | None) -> dict[str, Any]:
    """The part of the identity that hooks decide, such as early stopping's patience and metric."""
    values: dict[str, Any] = {}
    for name, hook in job.hooks.items():
        added = without_credentials(hook.identity(), f"hooks.{name}.")
        values |= {f"hooks.{name}.{key}": value for key, value in added.items()}
        if added and hook.needs_monitor and monitor:
            values |= {"monitor.metric": monitor.metric, "monitor.mode": monitor.mode}
    return values


def follows_alias(job: Job) -> bool:
    """Whether the base model is whichever version an alias, such as the champion, points to."""
    return alias_in(job.trainer.base_model) is not None


def _base(job: Job) -> str | None:
    """The reference of the base model, with an alias replaced by a version."""
    if not follows_alias(job):
        return job.trainer.base_model
    registered, number = locate(str(job.trainer.base_model), job.storage.root, _BASE)
    return (job.run.name and _pinned(job, job.run.name)) or registered.reference(number)


def _pinned(job: Job, name: str) -> str | None:
    """The version that the base model's alias pointed to at the run's first attempt."""
    run = job.storage.root / name
    stored = run.get(layout.IDENTITY)
    if not stored:
        return None
    pinned = str(identities.decode(run, stored).get(BASE_VERSION))
    is_same_model = pinned.rpartition("/")[0] == str(job.trainer.base_model).rpartition("@")[0]
    return pinned if is_same_model else None


def _monitor(job: Job, plan: Plan) -> Monitor | None:
    """What "best" means for this run. Raises ConfigError if that is needed and unknown."""
    chosen = job.monitor.metric
    if chosen and plan.metrics and chosen not in plan.metrics:
        raise ConfigError(
            f"monitor.metric is '{chosen}', but this run reports only {', '.join(plan.metrics)}. "
            f"{suggest(chosen, plan.metrics)} To get another metric, add it to the trainer's settings."
        )
    components = Facts.of(plan.facts).metric_components or {}
    candidates = [name for name in reversed(plan.metrics) if name.startswith("valid/")]
    if "trainer.objective.type" in plan.identity:  # the library's own loss is then not the one that is trained
        candidates = [f"valid/{name}" for name in components if f"valid/{name}" in candidates] + candidates
    metric = chosen or next(iter(candidates), None)
    component = components.get(str(metric).partition("/")[2], {})
    mode = job.monitor.mode or component.get("mode") or (known_mode(metric) if metric else None)
    if metric and mode:
        return Monitor(metric, mode)

    users = [f"hooks.{name}" for name, hook in job.hooks.items() if hook.needs_monitor]
    if job.retention.needs_monitor:
        users.append("retention")
    if metric and (users or chosen):
        raise ConfigError(f"It is not known whether a higher '{metric}' is better. Set monitor.mode to min or max.")
    if users:
        off = ", or hooks.early_stopping.patience=null" if users == ["hooks.early_stopping"] else ""
        raise ConfigError(
            f"{' and '.join(users)} must know what is best, but this run has no validation metric. "
            f"Set data.valid, data.valid_fraction or monitor.metric{off}."
        )
    return None


def _name(job: Job, plan: Plan, identity: Identity) -> str:
    """`run.name`. If that is not set, or in a sweep, the name ends in a hash of the identity and the length."""
    if job.run.name and job.sweep is None:
        return job.run.name
    if follows_alias(job):  # the alias moves, and the same command must still find its run
        identity = Identity(identity.values | {_BASE: job.trainer.base_model, BASE_VERSION: None})
    return f"{job.run.name or default_stem(plan)}-{identity.digest(plan.total_steps)[:8]}"


def _distinct(job: Job, name: str) -> str:
    """In a sweep, jobs that differ only in what does not shape the model, such as retention, still get a run each."""
    if job.sweep is None:
        return name
    url = (job.storage.root / name).url
    job.sweep[url] += 1
    return name if job.sweep[url] == 1 else f"{name}-{job.sweep[url]}"
