"""Describes a stored study. Nothing here writes, so it is safe beside a running one."""

import json
import logging
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from framework.core import records
from framework.core.errors import ConfigError, DamageError
from framework.runs import deletion_mark, layout
from framework.runs.identity import FORMAT as IDENTITY_FORMAT
from framework.runs.study import IDENTITY, TRIALS, WINNER, Study, Trial, Winner, monitor_of, ranked
from framework.storage import Store

log = logging.getLogger(__name__)

_AT_ONCE = 32


def holds_study(folder: Store) -> bool:
    """Whether a folder is a study's, and not that of another library which saves a file named like its identity.

    A damaged file counts as a study's, so that the damage is reported.
    """
    stored = None if folder.protocol.startswith("http") else folder.get(IDENTITY)
    if stored is None:
        return False
    try:
        fields = json.loads(stored)
    except (ValueError, RecursionError):
        return True
    return isinstance(fields, dict) and "identity" in fields


def identity_of(study: Study) -> dict[str, Any]:
    """The values of a study's identity. Raises ConfigError if there is no such study."""
    identity = study.identity()
    if identity is None:
        raise ConfigError(f"There is no study at {study.folder.url}.")
    return identity


def is_finished(study: Study, winner: Winner | None) -> bool:
    """Whether the study has this winner, and has started no further trial since."""
    return winner is not None and study.proposed(winner.trials) is None


def describe(study: Study) -> dict[str, Any]:
    """A study with its ranked trials. Its `best` is the declared winner, or until there is one the best so far."""
    deletion_mark.refuse_marked(study.folder)
    monitor = monitor_of(identity_of(study))
    winner = study.winner()
    trials = ranked(study.trials(), monitor)
    declared = (trial for trial in trials if winner and trial.number == winner.number)
    best = next(declared, None) or next((trial for trial in trials if trial.state == "complete"), None)
    return _entry(study, _status(study, winner), monitor.metric, best) | {"trials": [each.summary() for each in trials]}


def damaged(study: Study) -> dict[str, Any]:
    """What stands in for `describe` where a record cannot be read."""
    return _entry(study, "damaged", None, None) | {"trials": []}


def half_deleted(study: Study) -> dict[str, Any]:
    """What stands in for `describe` once a deletion has begun."""
    return _entry(study, deletion_mark.STATUS, None, None) | {"trials": []}


def summarise_all(folders: Iterable[Store]) -> list[dict[str, Any]]:
    """The studies among these folders, each with its winner and the number of trials that have ended.

    One of a newer format is skipped with a warning.
    """

    def or_unreadable(study: Study) -> dict[str, Any] | None:
        try:
            return _summarise(study)
        except (ConfigError, DamageError) as error:
            log.warning("%s", error)
            return damaged(study) | {"trials": None} if isinstance(error, DamageError) else None

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(filter(None, pool.map(or_unreadable, map(Study, folders))))


def verify(study: Study) -> list[str]:
    """Check each of a study's records, and that its winner is there. Returns one line for each fault."""
    if deletion_mark.is_marked(study.folder):
        return [f"{layout.DELETION_MARK} shows that it is half deleted. {deletion_mark.advice(study.name)}"]

    def fault(name: str) -> str | None:
        stored = study.folder.get(name)
        try:
            if name == IDENTITY:
                records.decode(stored or b"", name, IDENTITY_FORMAT)
            elif stored is not None:
                records.decode_sealed(stored, name)
        except DamageError as error:
            return str(error)
        return None

    names = [f"{TRIALS}/{entry.name}" for entry in study.folder.files(TRIALS) if entry.name.endswith(".json")]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        faults = list(filter(None, pool.map(fault, [IDENTITY, WINNER, *names])))
    run = winning_run(study)
    if run and run.size(layout.IDENTITY) is None:
        faults.append(f"{WINNER} names the run {run.name}, which is missing")
    return faults


def winning_run(study: Study) -> Store | None:
    """The folder of the winner's run. None if there is no winner, or if its record is damaged."""
    try:
        winner = study.winner()
    except DamageError:
        return None
    return study.folder.parent / winner.run if winner else None


def _summarise(study: Study) -> dict[str, Any] | None:
    """A study in brief, or None. Of the trials' records it reads only the winner's, to keep a listing quick."""
    if deletion_mark.is_marked(study.folder):
        return half_deleted(study) | {"trials": None}
    if not holds_study(study.folder):
        return None
    monitor = monitor_of(identity_of(study))
    winner = study.winner()
    best = study.trial(winner.number) if winner else None
    return _entry(study, _status(study, winner), monitor.metric, best) | {"trials": len(study.numbers())}


def _status(study: Study, winner: Winner | None) -> str:
    return "finished" if is_finished(study, winner) else "unfinished"


def _entry(study: Study, status: str, metric: str | None, best: Trial | None) -> dict[str, Any]:
    return {
        "format": records.FORMAT,
        "name": study.name,
        "url": study.folder.url,
        "status": status,
        "metric": metric,
        "best": best.summary() if best else None,
    }
