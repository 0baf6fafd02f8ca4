"""Compares a run that `run.from` has set up with its source, once its data has been read."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from framework.config.job import source_of
from framework.config.stored_run import StoredRun
from framework.contracts import Job
from framework.core.errors import ConfigError
from framework.core.records import without_nan
from framework.core.secrets import mask
from framework.runs import compat, layout, status
from framework.runs.identity import Identity
from framework.runs.ledger import Ledger
from framework.storage import Store
from framework.training.identification import Identified

log = logging.getLogger(__name__)

_INPUTS = ("train", "valid")
_LEAVE_HASHES_ALONE = (*_INPUTS, "test", "options", "valid_fraction", "seed", "folds", "fold")
"""The `data` settings that do not bear on how rows are read."""


def check_against_source(job: Job, identified: Identified) -> bytes | None:
    """Refuse to write to the source, and say in what a new run differs from it.

    Returns the record of the source for the run to store, or None if the job has no `run.from`.
    """
    source = source_of(job)
    if not source:
        return None
    if _is_same_folder(source, identified.folder):
        raise ConfigError(
            f"This command would go on with '{source.name}' itself, which run.from never changes. "
            "Add a new run.name for the copy."
        )
    reference = str(job.config["run"]["from"])
    if pinned := StoredRun.pinned_in(identified.folder, reference):
        return pinned.as_pin(reference)
    _log_differences(job, identified, source)
    return StoredRun.at(source).as_pin(reference)


def _log_differences(job: Job, identified: Identified, source: Store) -> None:
    theirs = Identity.stored_in(source, layout.IDENTITY) or {}
    ours = {key: _as_stored(key, value) for key, value in identified.identity.values.items()}
    different = sorted(key for key in {*ours, *theirs} if ours.get(key) != theirs.get(key))
    changed = [key for key in _expected_alike(job, status.settings(source)) if key in different and key in theirs]
    is_old = bool(changed and compat.OldRun.at(source))
    for key in changed:
        log.warning(
            "%s has changed since %s was trained, so the model will differ: it was %s, and is now %s.%s",
            key,
            source.name,
            theirs[key],
            ours.get(key),
            " That run read its tables by the rules of format 1, which may be the cause." if is_old else "",
        )
    result = Ledger.latest(source).result
    if different:
        log.info("This run differs from %s in %s.", source.name, ", ".join(different))
    elif result.stopped_early and not any(key.startswith("hooks.") for key in theirs):
        log.warning("%s was stopped at step %d, as a pruned trial is. This run may go on.", source.name, result.step)


def _as_stored(key: str, value: Any) -> Any:
    name = key.rpartition(".")[2]
    return mask({name: without_nan(value)})[name]


def _is_same_folder(one: Store, other: Store) -> bool:
    if one.is_local and other.is_local:
        return Path(one.path).resolve() == Path(other.path).resolve()
    return one.url == other.url


def _expected_alike(job: Job, stored: Mapping[str, Any]) -> list[str]:
    """The identity's keys that are hashes of inputs, and that no override of the command explains."""
    now, then = mask(job.config.get("data") or {}), stored.get("data") or {}
    is_read_alike = all(now.get(key) == then.get(key) for key in {*now, *then} - {*_LEAVE_HASHES_ALONE})
    keys = [f"data.{name}" for name in _INPUTS if is_read_alike and now.get(name) == then.get(name)]
    is_same_base = job.trainer.base_model == (stored.get("trainer") or {}).get("base_model")
    return [*keys, "trainer.base_model"] if is_same_base else keys
