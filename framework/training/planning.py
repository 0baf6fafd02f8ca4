"""Works out which run a command means: prepares the trainer, then derives the monitor, the identity and the name."""

import re
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from framework.contracts import Job, Monitor, Plan, Setup
from framework.contracts.monitor import known_mode
from framework.core.errors import ConfigError, suggest
from framework.core.secrets import without_credentials
from framework.models.reference import fetch
from framework.models.versions.registered_model import SCHEME, locate
from framework.runs import compat, layout
from framework.runs import identity as identities
from framework.runs.identity import Identity
from framework.storage import Store

_BASE, _VERSION = "trainer.base_model", "trainer.base_version"


@dataclass(frozen=True)
class Planned:
    plan: Plan
    monitor: Monitor | None
    identity: Identity
    folder: Store


@dataclass(frozen=True)
class Findings:
    """What an earlier pass has found out about the run that a command means."""

    base: str | None = None
    """The version that was the champion when the run began."""
    is_format_1: bool | None = None
    """Whether the run is one of format 1. None while that is not known."""


class PlanAgainError(Exception):
    """The run must be planned again, with a new trainer, since what was found changes its input."""

    def __init__(self, findings: Findings) -> None:
        self.findings = findings


def plan_run(job: Job, scratch: Path, findings: Findings) -> Planned:
    """Reads the input and writes nothing to storage. `scratch` must last until training ends."""
    old = compat.OldRun.at(job.storage.root / job.run.name) if job.run.name and job.sweep is None else None
    if old or findings.is_format_1:
        job = compat.under_format_1(job)
    plan, values = _prepare(job, scratch, findings.base or _base(job))
    monitor = _monitor(job, plan)
    for name, hook in job.hooks.items():
        added = without_credentials(hook.identity(), f"hooks.{name}.")
        values |= {f"hooks.{name}.{key}": value for key, value in added.items()}
        if added and hook.needs_monitor and monitor:
            values |= {"monitor.metric": monitor.metric, "monitor.mode": monitor.mode}
    identity = Identity(values)

    name = _name(job, plan, identity)
    if name != job.run.name and findings.is_format_1 is not False:
        old = _old_run(job, plan, identity, findings)
        name = old.folder.name if old else name
    if _follows_champion(job) and (pinned := _pinned(job, name)) and pinned != values[_VERSION]:
        raise PlanAgainError(replace(findings, base=pinned))
    if old:
        old.check(identity, job)
        old.announce(identity)
    return Planned(plan, monitor, old.identity if old else identity, job.storage.root / _distinct(job, name))


def _prepare(job: Job, scratch: Path, base: str | None) -> tuple[Plan, dict[str, Any]]:
    """The trainer's plan, and the part of the identity that it and the base model decide."""
    values: dict[str, Any] = {"trainer": job.config["trainer"]["type"]}
    base_folder = None
    if base:
        base_folder = scratch / "base-model"
        values[_BASE] = fetch(base, job.storage, base_folder, _BASE)
    plan = job.trainer.prepare(Setup(job.data, job.storage, scratch, base_folder))
    if base and base.startswith(SCHEME):
        values[_VERSION] = base
        plan = replace(plan, facts={**plan.facts, "base_version": base})
    return plan, values | dict(plan.identity)


def _old_run(job: Job, plan: Plan, identity: Identity, findings: Findings) -> compat.OldRun | None:
    """The run that this command, which makes up its run's name, has begun in format 1."""
    ignored = {_BASE, _VERSION} if _follows_champion(job) else set()
    old = compat.find(job, identity, partial(_name, job, plan), ignored)
    if compat.reads_tables(identity) and bool(old) != bool(findings.is_format_1):
        raise PlanAgainError(replace(findings, is_format_1=bool(old)))
    return old


def _follows_champion(job: Job) -> bool:
    return bool(re.fullmatch(f"{SCHEME}.*@champion", job.trainer.base_model or ""))


def _base(job: Job) -> str | None:
    if not _follows_champion(job):
        return job.trainer.base_model
    registered, champion = locate(str(job.trainer.base_model), job.storage.root, _BASE)
    return (job.run.name and _pinned(job, job.run.name)) or registered.reference(champion)


def _pinned(job: Job, name: str) -> str | None:
    """The version that was the champion at the run's first attempt."""
    run = job.storage.root / name
    pinned = str(identities.decode(run, stored).get(_VERSION)) if (stored := run.get(layout.IDENTITY)) else ""
    return pinned if pinned.rpartition("/")[0] == str(job.trainer.base_model).removesuffix("@champion") else None


def _monitor(job: Job, plan: Plan) -> Monitor | None:
    chosen = job.monitor.metric
    if chosen and plan.metrics and chosen not in plan.metrics:
        raise ConfigError(
            f"monitor.metric is '{chosen}', but this run reports only {', '.join(plan.metrics)}. "
            f"{suggest(chosen, plan.metrics)} To get another metric, add it to the trainer's settings."
        )
    metric = chosen or next((name for name in reversed(plan.metrics) if name.startswith("valid/")), None)
    mode = job.monitor.mode or (known_mode(metric) if metric else None)
    if metric and mode:
        return Monitor(metric, mode)

    users = [f"hooks.{name}" for name, hook in job.hooks.items() if hook.needs_monitor]
    users += ["retention"] if job.retention.needs_monitor else []
    if metric and (users or chosen):
        raise ConfigError(f"It is not known whether a higher '{metric}' is better. Set monitor.mode to min or max.")
    if users:
        raise ConfigError(
            f"{' and '.join(users)} must know what is best, but this run has no validation metric. "
            "Set data.valid, data.valid_fraction or monitor.metric."
        )
    return None


def _name(job: Job, plan: Plan, identity: Identity) -> str:
    if job.run.name and job.sweep is None:
        return job.run.name
    if _follows_champion(job):  # the champion moves, and the same command must still find its run
        identity = Identity(identity.values | {_BASE: job.trainer.base_model, _VERSION: None})
    stem = job.run.name or re.sub(r"[^\w.-]+", "-", plan.name).strip("-.")[:40] or "run"
    return f"{stem}-{identity.digest(plan.total_steps)[:8]}"


def _distinct(job: Job, name: str) -> str:
    if job.sweep is None:
        return name
    # Jobs that differ only in what does not shape the model, such as retention, still get a run each.
    place = (job.storage.root / name).url
    job.sweep[place] += 1
    return name if job.sweep[place] == 1 else f"{name}-{job.sweep[place]}"
