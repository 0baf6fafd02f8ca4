"""Works out which run a command means: prepares the trainer, then derives the monitor, the identity and the name."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from framework.contracts import Job, Monitor, Plan, Setup
from framework.contracts.monitor import known_mode
from framework.errors import ConfigError, suggest
from framework.models.reference import fetch
from framework.runs.identity import Identity
from framework.secrets import mask
from framework.storage import Store


@dataclass(frozen=True)
class Planned:
    plan: Plan
    monitor: Monitor | None
    identity: Identity
    folder: Store


def plan_run(job: Job, scratch: Path) -> Planned:
    """Reads the input and writes nothing to storage. `scratch` must last until training ends."""
    values: dict[str, Any] = {"trainer": job.config["trainer"]["type"]}
    base_model = None
    if job.trainer.base_model:
        base_model = scratch / "base-model"
        values["trainer.base_model"] = fetch(job.trainer.base_model, job.storage, base_model, "trainer.base_model")
    plan = job.trainer.prepare(Setup(job.data, job.storage, scratch, base_model))
    monitor = _monitor(job, plan)

    values |= plan.identity
    for name, hook in job.hooks.items():
        added = mask(hook.identity())
        values |= {f"hooks.{name}.{key}": value for key, value in added.items()}
        if added and hook.needs_monitor and monitor:
            values |= {"monitor.metric": monitor.metric, "monitor.mode": monitor.mode}
    identity = Identity(values)
    return Planned(plan, monitor, identity, job.storage.root / _name(job, plan, identity))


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
    stem = job.run.name or re.sub(r"[^\w.-]+", "-", plan.name).strip("-.")[:40] or "run"
    name = f"{stem}-{identity.digest(plan.total_steps)[:8]}"
    if job.sweep is None:
        return name
    # Jobs that differ only in what does not shape the model, such as retention, still get a run each.
    place = (job.storage.root / name).url
    job.sweep[place] += 1
    return name if job.sweep[place] == 1 else f"{name}-{job.sweep[place]}"
