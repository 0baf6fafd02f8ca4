"""Reads the run that `run.from` names, and picks the settings that another run can start from."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import yaml

from framework.core import records
from framework.core.errors import ConfigError, DamageError, suggest
from framework.core.secrets import public_url
from framework.runs import deletion_mark, layout
from framework.runs.activity import runs_of_study
from framework.runs.identity import Identity
from framework.runs.study import Study
from framework.storage import Store

log = logging.getLogger(__name__)

_SECTIONS = ("data", "trainer", "model", "monitor", "retention", "gate")
"""The sections that say how to train. The others say where and what for, which the new command decides."""
_STAY_IN_THE_RUN = ("checkpoint", "diagnosis", "early_stopping", "export", "history", "progress", "publish", "report")
"""The types of hook that send nothing beyond their run by themselves."""


@dataclass(frozen=True)
class StoredRun:
    """A run to start from. It holds no secret, since the stored settings have none."""

    name: str
    """The run's name. If a study was named, it is that of the winner."""
    settings: Mapping[str, Any]
    """The sections that are taken over."""
    is_cycle: bool
    """Whether it is a cycle of `task=incremental`, whose input was temporary."""
    left_out: Sequence[str] = ()
    """The keys of what it had that might act on the world."""

    @classmethod
    def pinned_in(cls, fork: Store, reference: str) -> "StoredRun | None":
        """The source as it was when a fork began. None unless that run exists, and began with this `run.from`."""
        file = fork / layout.SOURCE
        with suppress(DamageError):  # it is absent or damaged, and the source itself stands in
            record = records.decode_sealed(file.get() or b"", file.url)
            parent, _, name = public_url(reference).rstrip("/").rpartition("/")
            is_named = name == record["name"] or runs_of_study(name, [record["name"]])
            if is_named and parent == record["parent"]:
                return cls(record["name"], yaml.safe_load(record["settings"]), record["is_cycle"])
        return None

    def as_pin(self, reference: str) -> bytes:
        """The content of the file that `pinned_in` reads. The settings stay YAML, which has more kinds of key."""
        parent = public_url(reference).rstrip("/").rpartition("/")[0]
        settings = yaml.safe_dump(dict(self.settings), sort_keys=False)
        return records.encode_sealed(
            {"name": self.name, "parent": parent, "settings": settings, "is_cycle": self.is_cycle}
        )

    def announce(self) -> None:
        note = f" It had {', '.join(self.left_out)}, which must be given anew to apply." if self.left_out else ""
        log.info("Starting from the settings of %s.%s", self.name, note)

    @classmethod
    def at(cls, folder: Store) -> "StoredRun":
        """Raises ConfigError if the folder holds no run whose settings say how to train it."""
        deletion_mark.refuse_marked(folder)
        if (study := Study(folder)).exists():
            folder = _winner_of(study)
        identity = _identity_of(folder)
        stored = _settings_of(folder)
        if "data" not in stored:
            raise ConfigError(
                f"run.from: '{folder.name}' was trained by a program of its own, so its settings do not say how. "
                "Run that program again. task=status shows its command."
            )
        settings = {name: dict(stored.get(name) or {}) for name in _SECTIONS}
        hooks = stored.get("hooks") or {}
        settings["hooks"] = {name: hook for name, hook in hooks.items() if _is_taken_over(name, hook, identity)}
        # A run without this hook did not stop early, whatever the user's files now say.
        settings["hooks"]["early_stopping"] = hooks.get("early_stopping") or {"type": "early_stopping"}
        if version := identity.get("trainer.base_version"):  # its alias may have moved since
            settings["trainer"]["base_model"] = version
        is_cycle = (stored.get("task") or {}).get("type") == "incremental"
        if is_cycle:
            settings["data"] |= dict.fromkeys(("train", "valid", "test"))

        left_out = ["publishing"] if stored.get("publishing") else []
        left_out += [f"hooks.{name}" for name in hooks if name not in settings["hooks"]]
        imports = {"custom_imports": stored["custom_imports"]} if stored.get("custom_imports") else {}
        return cls(folder.name, settings | imports, is_cycle, left_out)


def _winner_of(study: Study) -> Store:
    winner = study.winner()
    if winner is None:
        raise ConfigError(
            f"run.from: the study '{study.name}' has no winner yet. Finish it, or name a trial's run, "
            f"such as {study.run_of(0)}."
        )
    return study.folder.parent / winner.run


def _identity_of(run: Store) -> Mapping[str, Any]:
    identity = Identity.stored_in(run, layout.IDENTITY)
    if identity is None:
        others = [name for name in run.parent.folders() if name not in (run.name, "models")]
        raise ConfigError(f"run.from: there is no run '{run.name}' in {run.parent.url}. {suggest(run.name, others)}")
    return identity


def _settings_of(run: Store) -> Mapping[str, Any]:
    with suppress(yaml.YAMLError):
        stored = yaml.safe_load(run.get(layout.SETTINGS) or b"")
        is_whole = isinstance(stored, dict) and "trainer" in stored and "retention" in stored
        if is_whole and all(isinstance(stored.get(name) or {}, dict) for name in (*_SECTIONS, "hooks", "task")):
            return dict(stored)
    file = run / layout.SETTINGS
    raise ConfigError(f"run.from: {file.url} is missing or damaged. That run's own command refiles it.")


def _is_taken_over(name: str, hook: Any, identity: Mapping[str, Any]) -> bool:
    """Whether a hook was turned off, shapes the model or stays within its run. Any other might act on the world."""
    if not isinstance(hook, Mapping):
        return True
    if hook.get("type") == "sync":
        return not (hook.get("destination") or hook.get("folder"))
    return hook.get("type") in _STAY_IN_THE_RUN or any(key.startswith(f"hooks.{name}.") for key in identity)
