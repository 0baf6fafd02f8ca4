"""Describes a stored run. Nothing here writes, so it is safe beside a running attempt."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import yaml

from framework.checkpoints.manifest import Manifest
from framework.checkpoints.retention import kept
from framework.checkpoints.shelf import FOLDER, Shelf
from framework.contracts import CheckpointRecord, Monitor
from framework.errors import ConfigError, DamageError
from framework.registry import RETENTION
from framework.runs import identity, records
from framework.runs.claim import attempt_numbers
from framework.runs.ledger import Ledger, check_result_format
from framework.storage import Store


def summarise(run: Store) -> dict[str, Any] | None:
    """The fields of `result.json` as they stand now. None if the folder holds no run."""
    ledger = Ledger.latest(run)
    if not ledger.attempt and run.size(identity.FILE) is None:
        return None
    result = ledger.result
    if result.status == "unfinished":
        shelf = Shelf(run)
        manifests = (shelf.manifests([name])[name] for name in reversed(shelf.committed()))
        if newest := next(filter(None, manifests), None):
            step, metrics = newest.record.step, newest.record.metrics
            result = replace(result, step=step, metrics=metrics, best_step=newest.state["best_step"])
    return {"format": records.FORMAT, "name": run.name, "url": run.url, **vars(result)}


def describe(run: Store) -> dict[str, Any] | None:
    """The summary, with the attempts and the checkpoints."""
    if not (summary := summarise(run)):
        return None
    check_result_format(run)
    shelf = Shelf(run)
    manifests = shelf.manifests(shelf.committed())
    reasons = _reasons(run, filter(None, manifests.values()))
    checkpoints = [
        {
            "step": name.step,
            "attempt": name.attempt,
            "files": [f"{FOLDER}/{name}", *(f"{FOLDER}/{part.name}" for part in (manifest.parts if manifest else ()))],
            "kept_by": reasons.get(manifest.record, []) if manifest else [],
            "metrics": manifest.record.metrics if manifest else {},
            "damaged": manifest is None,
        }
        for name, manifest in manifests.items()
    ]
    return {**summary, "attempts": len(attempt_numbers(run)), "checkpoints": checkpoints}


def verify(run: Store) -> list[str]:
    """Check every stored hash. Returns one line for each damaged file."""
    faults = [*Ledger.latest(run).verify(run), *Shelf(run).verify()]
    names = [identity.FILE, *(f"attempts/{number}.ledger.json" for number in attempt_numbers(run, ".ledger.json"))]
    for name in names:
        try:
            records.decode(run.get(name) or b"", name)
        except DamageError as error:
            faults.append(str(error))
    return faults


def _reasons(run: Store, manifests: Iterable[Manifest]) -> dict[CheckpointRecord, list[str]]:
    """By the run's own retention settings, not those of the command that asks."""
    try:
        settings = yaml.safe_load(run.get("config.yaml") or b"")
        policy = RETENTION.build(settings["retention"])
        monitor = Monitor(**settings["monitor"]) if all(settings["monitor"].values()) else None
    except (ConfigError, yaml.YAMLError, KeyError, TypeError, AttributeError):
        return {}  # a plugin that is not installed here, or a damaged file
    return kept((manifest.record for manifest in manifests), policy, monitor)
