"""Describes a stored run. Nothing here writes, so it is safe beside a running attempt."""

import json
import logging
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from framework.contracts import CheckpointRecord, Monitor, Result
from framework.core import records
from framework.core.errors import ConfigError, DamageError, suggest
from framework.core.scratch import temporary_folder
from framework.registry import RETENTION
from framework.runs import activity, deletion_mark, identity, layout
from framework.runs.checkpoints import contents
from framework.runs.checkpoints.manifest import Manifest, Name
from framework.runs.checkpoints.reader import CheckpointReader
from framework.runs.checkpoints.retention import kept
from framework.runs.claim import attempt_numbers
from framework.runs.ledger import WAITS_FOR_HASHES, Ledger, check_result_format
from framework.storage import Store
from framework.storage.remembering import remembering

log = logging.getLogger(__name__)

_RUNS_AT_ONCE = 32
_YAML_LOADERS = (yaml.CSafeLoader, yaml.SafeLoader) if yaml.__with_libyaml__ else (yaml.SafeLoader,)
"""The YAML loaders to try, in order. The one in C is quicker, but refuses a path that is not UTF-8."""


def summarise(run: Store) -> dict[str, Any] | None:
    """The fields of `result.json` as they stand now. None if the folder holds no run."""
    run = remembering(run)
    if mark := deletion_mark.Mark.on(run):
        remains = {**vars(Result()), "status": deletion_mark.STATUS}
        return {"format": records.FORMAT, "name": run.name, "url": run.url, **remains} if mark.kind == "run" else None
    ledger = Ledger.latest(run)
    if not ledger.attempt and run.size(layout.IDENTITY) is None:
        return None
    result = ledger.result
    if result.status == "unfinished":
        reader = CheckpointReader(run)
        manifests = (reader.manifests([name])[name] for name in reversed(reader.committed()))
        if newest := next(filter(None, manifests), None):
            step = newest.record.step
            metrics = newest.record.metrics
            result = replace(result, step=step, metrics=metrics, best_step=newest.state["best_step"])
    return {"format": records.FORMAT, "name": run.name, "url": run.url, **vars(result)}


def summarise_all(root: Store, names: Iterable[str] | None = None) -> list[dict[str, Any]]:
    """A summary of each run in a storage. One of a newer format is skipped with a warning.

    `names` are the storage's folders, for a caller that has listed them already.
    """
    folders = [root / name for name in (root.folders() if names is None else names) if name != "models"]

    def or_unreadable(run: Store) -> dict[str, Any] | None:
        try:
            return summarise(run)
        except ConfigError as error:
            log.warning("%s", error)
            return None

    with ThreadPoolExecutor(_RUNS_AT_ONCE) as pool:
        return list(filter(None, pool.map(or_unreadable, folders)))


def existing(root: Store, name: str) -> dict[str, Any]:
    """As `describe`, but raises ConfigError if there is no such run, or if it is half deleted."""
    run = remembering(root / name)
    deletion_mark.refuse_marked(run)
    if described := describe(run):
        return described
    others = [other for other in root.folders() if other != name]
    raise ConfigError(f"run.name: there is no run '{name}' in {root.url}. {suggest(name, others)}")


def describe(run: Store) -> dict[str, Any] | None:
    """A run's summary, with its attempts and checkpoints. None if the folder holds no run."""
    run = remembering(run)
    if not (summary := summarise(run)):
        return None
    if summary["status"] == deletion_mark.STATUS:
        return {**summary, "attempts": 0, "checkpoints": []}
    check_result_format(run)
    reader = CheckpointReader(run)
    manifests = reader.manifests(reader.committed())
    reasons = _reasons(run, filter(None, manifests.values()))
    checkpoints = [
        {
            "step": name.step,
            "attempt": name.attempt,
            "files": _files_of(name, manifest),
            "kept_by": reasons.get(manifest.record, []) if manifest else [],
            "metrics": manifest.record.metrics if manifest else {},
            "damaged": manifest is None,
        }
        for name, manifest in manifests.items()
        if manifest or not reader.was_pruned(name)
    ]
    return {**summary, "attempts": len(attempt_numbers(run)), "checkpoints": checkpoints}


def verify(run: Store) -> list[str]:
    """Check every stored hash. Returns one line for each damaged file."""
    if deletion_mark.is_marked(run):
        return [f"{layout.DELETION_MARK} shows that it is half deleted. {deletion_mark.advice(run.name)}"]
    faults = [*_faults_of_delivered_files(run), *CheckpointReader(run).verify()]
    names = [layout.IDENTITY, *(layout.ledger(number) for number in attempt_numbers(run, layout.LEDGER_SUFFIX))]
    for name in names:
        try:
            records.decode(run.get(name) or b"", name, identity.FORMAT if name == layout.IDENTITY else records.FORMAT)
        except DamageError as error:
            faults.append(str(error))
    return faults


def settings(run: Store) -> dict[str, Any]:
    """A run's settings, as its latest attempt had them. Empty if the file is damaged."""
    content = run.get(layout.SETTINGS) or b""
    for loader in _YAML_LOADERS:
        with suppress(yaml.YAMLError, TypeError, ValueError):
            return dict(yaml.load(content, loader))
    return {}


def monitor(settings: Mapping[str, Any]) -> Monitor | None:
    """The monitor that a run's stored settings name, if any."""
    chosen = settings.get("monitor") or {}
    return Monitor(chosen["metric"], chosen["mode"]) if chosen.get("metric") and chosen.get("mode") else None


def history(run: Store, step: int = 0) -> list[dict[str, Any]]:
    """Each step's metrics. If the file has fewer than `step` rows, they come from the newest checkpoint."""
    with suppress(ValueError, AttributeError):
        rows = [json.loads(line) for line in (run.get(layout.METRICS) or b"").splitlines()]
        if len(rows) >= step:
            return [{name: value for name, value in row.items() if name != "step"} for row in rows]
    with temporary_folder() as scratch, suppress(DamageError):
        if CheckpointReader(run).restore(Path(scratch, "files"), Path(scratch, "journal")):
            return contents.lines(Path(scratch, "files", contents.METRICS))
    return []


def _faults_of_delivered_files(run: Store) -> list[str]:
    """What is wrong with the files that the ledger lists. If an attempt may be replacing them, it looks again."""
    waits = list(WAITS_FOR_HASHES)
    while True:
        ledger = Ledger.latest(run)
        if not (faults := ledger.verify(run)):
            return []
        if not activity.of_run(run).alive and Ledger.latest(run) == ledger:
            return faults
        if not waits:
            return [f"{fault}. The run is alive and may be replacing it, so check again later" for fault in faults]
        time.sleep(waits.pop(0))


def _files_of(name: Name, manifest: Manifest | None) -> list[str]:
    """A checkpoint's manifest and parts, relative to the run."""
    parts = [part.name for part in manifest.parts] if manifest else []
    return [f"{layout.CHECKPOINTS}/{file}" for file in (name, *parts)]


def _reasons(run: Store, manifests: Iterable[Manifest]) -> dict[CheckpointRecord, list[str]]:
    """Why each checkpoint is kept, by the run's own retention settings and not the asking command's."""
    own = settings(run)
    try:
        policy = RETENTION.build(own.get("retention"))
    except ConfigError:
        return {}  # a plugin that is not installed here, or a damaged file
    return kept((manifest.record for manifest in manifests), policy, monitor(own))
