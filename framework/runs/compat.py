"""Finds the runs and models that were stored in format 1, so that they keep the rules that they were made under.

Format 1 differs from today's in three ways:

- It read tables by the rules of `FORMAT_1`, and its schema stored no reading settings and no constraints.
- Its identity left some settings out, and held others only as `***`.
- So a default run name, which is a hash of the identity, may be another one.
"""

import json
import logging
import re
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from framework.contracts import Job, ModelFiles
from framework.contracts.model import SCHEMA_FILE
from framework.core import records
from framework.core.errors import ConfigError, DamageError
from framework.core.secrets import MASK, mask
from framework.runs import identity as identities
from framework.runs import layout, status
from framework.runs.identity import Identity
from framework.storage import Store

log = logging.getLogger(__name__)

_ADDED_PREFIXES = ("reading.", "files.", "runner.", "code.")
# The keys of an MMEngine config that format 1 took for paths, and left out.
_LEFT_OUT = re.compile(r"(.*[._])?(root|dir|folder|path|file|prefix|checkpoint|pretrained|from)")
_DEPEND_ON_RULES = {
    "data.train",
    "data.valid",
    "data.columns",
    "data.classes",
    "trainer.params.interaction_constraints",
}
_READS_AT_ONCE = 32
_MISSING = "data.missing"

_not_old: set[str] = set()
"""The URLs of runs in today's format. No run goes back to format 1, so the jobs of a sweep look at each one once."""


@dataclass(frozen=True)
class OldRun:
    """A run whose identity has format 1."""

    folder: Store
    identity: Identity

    @classmethod
    def at(cls, folder: Store) -> "OldRun | None":
        """The run in this folder, if it has format 1."""
        stored = folder.get(layout.IDENTITY)
        if stored is None:
            return None
        values = identities.decode(folder, stored)
        return cls(folder, Identity(values)) if values and json.loads(stored)["format"] == 1 else None

    def differences(self, identity: Identity, job: Job) -> list[str]:
        """The keys in which a command differs from this run, as far as format 1 lets that be known."""
        then = self.identity.values
        now = records.without_nan(identity.values)
        changed = [key for key in then if not _fits(then[key], key, now)]
        changed += [key for key in self._unrecorded(now) if not _was_left_out(key)]
        if reads_tables(identity) and set(changed) <= _DEPEND_ON_RULES:
            before = _missing_values(status.settings(self.folder) or job.config)
            if set(before) != set(_missing_values(job.config)):
                changed.append(_MISSING)
        return changed or self._changed_elsewhere(self._unrecorded(now), now, job)

    def check(self, identity: Identity, job: Job) -> None:
        """Refuse a command that means another model than this run's."""
        if differences := self.differences(identity, job):
            then = self.identity.values | {_MISSING: _missing_values(status.settings(self.folder))}
            now = Identity(identity.values | {_MISSING: _missing_values(job.config)})
            raise ConfigError(
                f"{now.refusal(self.folder, then, differences)} If you changed nothing, the run, which has format 1, "
                "took the command to mean something else. docs/upgrading.md lists those cases."
            )

    def _changed_elsewhere(self, keys: list[str], values: Mapping[str, Any], job: Job) -> list[str]:
        """What the identity lacks may still show in the settings that the run stored, or in its exported network."""
        if not keys or not (stored := status.settings(self.folder)):
            return []
        then, now = (_flat(each.get("trainer") or {}) for each in (stored, mask(job.config)))
        changed = [key for key in keys if not _matches(_setting_for(key, then), _setting_for(key, now))]
        with suppress(ValueError, TypeError, KeyError):  # it has exported no network
            network = _flat({"model": json.loads(self.folder.get(f"{layout.MODEL}/{SCHEMA_FILE}") or b"")["model"]})
            changed += [key for key in keys if key in network and not _matches(str(network[key]), str(values[key]))]
        return list(dict.fromkeys(changed))

    def announce(self, identity: Identity) -> None:
        """Say what is different about going on with this run."""
        unknown = [key for key in self._unrecorded(identity.values) if not key.startswith("reading.")]
        unknown += [key for key, value in self.identity.values.items() if value == MASK and key in identity.values]
        if unknown:
            log.warning(
                "The run %s was stored in format 1, which did not record %s. If that has changed since, "
                "choose another run.name.",
                self.folder.name,
                ", ".join(unknown[:8]) + (", ..." if len(unknown) > 8 else ""),
            )
        if reads_tables(identity):
            log.info("The run keeps the rules of format 1: hours are UTC's, and cells match by their spelling.")

    def _unrecorded(self, values: Mapping[str, Any]) -> list[str]:
        then = self.identity.values
        hidden = tuple(f"{key}." for key, value in then.items() if value == MASK)
        return [key for key in values if key not in then and values[key] is not None and not key.startswith(hidden)]


def under_format_1(job: Job) -> Job:
    """The job, reading tables as format 1 did."""
    from framework.data.conventions import FORMAT_1, inheriting

    return replace(job, data=inheriting(job.data, FORMAT_1))


def _is_under_format_1(job: Job) -> bool:
    from framework.data.conventions import FORMAT_1, inherited_by

    return inherited_by(job.data) == FORMAT_1


def reads_tables(identity: Identity) -> bool:
    """Whether the run trains on tables, whose reading rules differ between the formats."""
    return "data.columns" in identity.values


def find(job: Job, identity: Identity, name_of: Callable[[Identity], str], ignored: set[str]) -> OldRun | None:
    """The old run that a command with a made-up run name means. `name_of` makes that name from an identity.

    If the job has read tables by today's rules, the answer is a run that it may be. Ask again `under_format_1`.
    """
    own = job.storage.root / name_of(identity)
    is_under_old_rules = reads_tables(identity) and _is_under_format_1(job)
    if not is_under_old_rules and own.size(layout.IDENTITY) is not None and not OldRun.at(own):
        return None
    for old in _runs_named(job.storage.root, own.name.rpartition("-")[0]):
        if old.folder.name != name_of(old.identity):
            continue  # it has another length, or another kind of base
        differences = set(old.differences(identity, job)) - ignored
        if not differences or (not is_under_old_rules and _may_be_due_to_rules(differences, old, identity)):
            return old
    return None


def _runs_named(root: Store, stem: str) -> list[OldRun]:
    """The old runs whose name is `stem` and a hash."""

    def read(name: str) -> OldRun | None:
        folder = root / name
        with suppress(ConfigError, DamageError):  # a newer format, or damage, in a run that is not ours
            if folder.url not in _not_old and (old := OldRun.at(folder)):
                return old
        _not_old.add(folder.url)
        return None

    names = [name for name in root.folders() if re.fullmatch(rf"{re.escape(stem)}-[0-9a-f]{{8}}", name)]
    with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
        return list(filter(None, pool.map(read, names)))


def _may_be_due_to_rules(differences: set[str], run: OldRun, identity: Identity) -> bool:
    """Whether reading the tables as format 1 did could remove these differences."""
    sizes = {str(each.values.get("data.train")).rpartition(", ")[0] for each in (run.identity, identity)}
    return reads_tables(identity) and len(sizes) == 1 and differences <= _DEPEND_ON_RULES


def with_settings_of_run(files: ModelFiles, runs: Iterable[Store]) -> ModelFiles:
    """A model's files, with what a schema of format 1 lacks taken from the first of `runs` that trained it."""
    try:
        schema = json.loads(files.get(SCHEMA_FILE, b"{}"))
        if schema.get("format") != 1 or "columns" not in schema:
            return files
    except (ValueError, AttributeError):
        return files  # loading it reports the damage
    for run in runs:
        try:
            old = OldRun.at(run)
        except (ConfigError, DamageError):
            continue
        if old and old.identity.values.get("data.columns") == schema["columns"]:
            settings = status.settings(run)
            values = old.identity.values
            day_first = (settings.get("data") or {}).get("day_first")
            schema["conventions"] = {"missing": _missing_values(settings), "day_first": day_first}
            constraints = (key for key in values if re.fullmatch(r"trainer\.params\.\w+_constraints", key))
            schema["constraints"] = {key.rpartition(".")[2]: values[key] for key in constraints}
            return files | {SCHEMA_FILE: json.dumps(schema).encode()}
    if schema.get("label"):
        log.info("The model has format 1, so repeat any data.missing, data.day_first or constraints of its training.")
    return files


def _missing_values(settings: Mapping[str, Any]) -> list[str]:
    given = (settings.get("data") or {}).get("missing")
    return [str(value) for value in (given if isinstance(given, list) else [given]) if value is not None]


def _was_left_out(key: str) -> bool:
    return key.startswith(_ADDED_PREFIXES) or bool(_LEFT_OUT.fullmatch(key))


def _fits(then: Any, key: str, now: Mapping[str, Any]) -> bool:
    """Whether a recorded value may be today's. A file's name has given way to its content."""
    return f"files.{key}" in now or _matches(then, now.get(key))


def _matches(then: Any, now: Any) -> bool:
    if isinstance(then, str) and MASK in then:
        pattern = ".*".join(map(re.escape, then.split(MASK)))
        return then == MASK or "://" in then or bool(re.fullmatch(pattern, str(now), re.DOTALL))
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return all(map(_matches, then, now))
    if isinstance(then, dict) and isinstance(now, dict):
        return all(_matches(then.get(name), now.get(name)) for name in {*then, *now})
    return bool(then == now)


def _setting_for(key: str, trainer: Mapping[str, Any]) -> str:
    """The trainer's setting that an identity's key comes from, as text, since format 1 kept some numbers as text."""
    name = key.removeprefix("files.")
    return str(trainer.get(f"cfg_options.{name}", trainer.get(name)))


def _flat(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        flat |= _flat(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {f"{prefix}{name}": value}
    return flat
