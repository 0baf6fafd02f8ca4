"""One model in the registry: its numbered versions, and the aliases that point to them, such as the champion."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from framework.contracts import ModelFiles
from framework.contracts.publishing import Decision
from framework.contracts.settings import check_folder_name
from framework.core.errors import ConfigError, DamageError, suggest
from framework.models.model_files import CARD, digest
from framework.models.versions.history import Action, History
from framework.models.versions.series import Record, Series
from framework.storage import Store

FOLDER = "models"
"""The registry's folder in the storage."""
SCHEME = "models:/"
CHAMPION = "champion"
"""The alias that the gate moves. All others are moved by hand."""
_ALIASES = "aliases"
# Lower case only, since some disks do not tell `Staging` from `staging`.
_ALIAS = re.compile(r"[a-z][a-z0-9_-]{0,63}")
_REFERENCE = re.compile(rf"{SCHEME}(?P<name>[^/]+)(@(?P<alias>[^/@]+)|/(?P<number>\d+))")
Judge = Callable[[int | None], Mapping[str, Any]]
"""Gives the gate's decision against a champion, or against none."""
Card = bytes | Callable[[int], bytes | None] | None
"""A card, or what makes one for a version's number."""


def folder_of(files: ModelFiles) -> str:
    """The folder of a version's files. It is named by their content, since they are stored before it has a number."""
    return f"files/{digest(files)[:32]}"


def check_alias(key: str, alias: str) -> None:
    """Raise ConfigError unless a setting's value can be an alias."""
    if not _ALIAS.fullmatch(alias):
        raise ConfigError(
            f"{key}: {alias!r} cannot be an alias. Begin with a letter, and use up to 64 of a-z, 0-9, _ and -."
        )


def alias_in(reference: str | None) -> str | None:
    """The alias in `models:/<name>@<alias>`. None for any other reference."""
    found = _REFERENCE.fullmatch(reference or "")
    return found["alias"] if found else None


def locate(reference: str, root: Store, key: str) -> tuple["RegisteredModel", int]:
    """The version that `models:/<name>@<alias>` or `models:/<name>/<version>` means now."""
    found = _REFERENCE.fullmatch(reference)
    if not found:
        raise ConfigError(
            f"{key} is '{reference}'. Write models:/<name>@champion or models:/<name>/<version>, or another alias."
        )
    registered = RegisteredModel.existing(root, found["name"], key)
    number = registered.version_of(found["alias"], key) if found["alias"] else int(found["number"])
    registered.version(number)
    return registered, number


class RegisteredModel:
    """A named model's folder in the registry. Records are only ever added, so any number of processes may use it."""

    def __init__(self, root: Store, name: str) -> None:
        check_folder_name("model.name", name)
        self.name = name
        self.folder = root / f"{FOLDER}/{name}"
        self._versions = Series(self.folder / "versions")
        self._moves = {CHAMPION: Series(self.folder / CHAMPION)}
        self._added_after: dict[int, int] = {}
        """For the versions that were added here, the history's last entry before that. None up to it is about them."""

    @classmethod
    def existing(cls, root: Store, name: str | None, key: str = "model.name") -> "RegisteredModel":
        """The model of this name. Raises ConfigError if it has no version."""
        if not name:
            raise ConfigError(f"{key} is required. Add {key}=<name>. {suggest('', root.folders(FOLDER))}")
        registered = cls(root, name)
        if not registered.folder.files("versions"):
            raise ConfigError(f"{key}: there is no model '{name}' in {root.url}. {suggest(name, root.folders(FOLDER))}")
        return registered

    def reference(self, number: int) -> str:
        return f"{SCHEME}{self.name}/{number}"

    def history(self, alias: str = CHAMPION) -> History:
        if alias not in self._moves:
            self._moves[alias] = Series(self.folder / f"{_ALIASES}/{alias}")
        return History(self._moves[alias])

    def aliases(self) -> list[str]:
        """The aliases other than the champion."""
        return list(filter(_ALIAS.fullmatch, self.folder.folders(_ALIASES)))

    def version_of(self, alias: str, key: str) -> int:
        """The version that an alias points to now. `key` is the setting that names it, for error messages."""
        check_alias(key, alias)
        if number := self.history(alias).current:
            return number
        if alias == CHAMPION:
            raise ConfigError(f"{key}: the model '{self.name}' has no champion. Promote a version with task=promote.")
        raise ConfigError(
            f"{key}: the model '{self.name}' has no alias '{alias}'. {suggest(alias, [CHAMPION, *self.aliases()])} "
            f"To create it, use task=promote task.alias={alias}."
        )

    def versions(self) -> dict[int, dict[str, Any]]:
        return self._versions.read()

    def newest_first(self) -> Iterator[tuple[int, Record]]:
        return self._versions.newest_first(self._versions.numbers())

    def version(self, number: int) -> dict[str, Any]:
        """A version's record. Raises ConfigError if there is none."""
        if found := self._versions.get(number):
            return found
        last = self._versions.last_number()
        raise ConfigError(f"The model '{self.name}' has no version {number}. Choose from 1 to {last}.")

    def files(self, number: int) -> ModelFiles:
        """A version's files. Each is fetched, and checked against its hash, when it is first used."""
        version = self.version(number)
        return ModelFiles.stored(self.folder / version["folder"], version["files"])

    def has(self, files: ModelFiles) -> bool:
        """Whether some version is this very model."""
        return self._same(self._versions.numbers(), folder_of(files), None) is not None

    def has_added(self, number: int) -> bool:
        """Whether this object has stored the version, as opposed to finding it there."""
        return number in self._added_after

    def add(self, files: Mapping[str, bytes], card: Card, fields: Mapping[str, Any], judge: Judge) -> int:
        """Store a version, unless there is one of the same model or cycle, and return its number.

        A version exists once its record does. A model that brings its own card gets no other.
        """
        files = ModelFiles.of(files)
        number = self._record(files, fields, judge)
        # A card names its version, so it follows the record. After a crash between the two, a rerun makes up for it.
        folder = folder_of(files)
        if CARD not in files and self.version(number)["folder"] == folder:
            content = card(number) if callable(card) else card
            if content:
                self.folder.create(f"{folder}/{CARD}", content)
        return number

    def apply_decision(self, number: int, judge: Judge) -> None:
        """Act on a version's decision, once. If the champion has changed since, the new one is the one to beat."""
        gate = self.version(number)["gate"]
        if not Decision.of(gate).promoted:
            return
        while True:
            history = self.history()
            if history.about(number, after=self._added_after.get(number, 0)):
                return
            decision = Decision.of(gate if gate["champion"] == history.current else judge(history.current))
            action: Action = "promoted" if decision.promoted else "rejected"
            history.append(action, number, decision.as_dict() | {"champion": history.current})

    def promote(self, number: int, alias: str = CHAMPION) -> None:
        """Point an alias to a version, whatever the gate has said. It must be intact."""
        self.files(number).verify()
        while (history := self.history(alias)).current != number:
            history.append("promoted by hand", number)

    def roll_back(self, alias: str = CHAMPION) -> None:
        """Return an alias to the version before its present one. That must be intact."""
        while True:
            history = self.history(alias)
            if len(history.stack) < 2:
                what = CHAMPION if alias == CHAMPION else f"version under the alias '{alias}'"
                raise ConfigError(f"The model '{self.name}' has no earlier {what}. Choose one with task=promote.")
            previous = history.stack[-2]
            self.files(previous).verify()
            if history.append("rolled back", previous):
                return

    def describe_version(self, number: int) -> dict[str, Any]:
        """One version, as `describe` lists it."""
        return _described(number, self.version(number), self.history().about(number, self._added_after.get(number, 0)))

    def describe(self) -> dict[str, Any]:
        """The model with its versions and history, as `task=status` returns it."""
        history = self.history()
        entries = defaultdict(list)
        for entry in history.entries:
            entries[entry["version"]].append(entry)
        versions = [_described(number, version, entries[number]) for number, version in self.versions().items()]
        others = {alias: other for alias in self.aliases() if (other := self.history(alias)).entries}
        return {
            "name": self.name,
            "url": self.folder.url,
            "champion": history.current,
            "versions": versions,
            "history": _moves(history),
            "aliases": {alias: other.current for alias, other in others.items()},
            "alias_history": {alias: _moves(other) for alias, other in others.items()},
        }

    def verify(self) -> list[str]:
        """What is wrong with the stored files, one line a damaged version."""
        faults = []
        for number in self.versions():
            try:
                self.files(number).verify()
            except DamageError as error:
                faults.append(f"version {number}: {error}")
        return faults

    def _record(self, files: ModelFiles, fields: Mapping[str, Any], judge: Judge) -> int:
        """Judge and upload the model once, then try for the next free number until one is ours."""
        folder = folder_of(files)
        record = None
        while True:
            numbers = self._versions.numbers()
            if same := self._same(numbers, folder, fields.get("cycle")):
                return same
            if not record:
                history = self.history()
                gate = Decision.of(judge(history.current)).as_dict() | {"champion": history.current}
                record = {"parent": history.current, **fields, "folder": folder, "files": files.hashes(), "gate": gate}
                for name in files:
                    self.folder.put(f"{folder}/{name}", files.content(name))
                files.verify()  # a file that changed during its upload would not match its hash
            number = max(numbers, default=0) + 1
            if self._versions.add(number, {**record, "time": time.time()}):
                self._added_after[number] = history.last_number
                return number

    def _same(self, numbers: list[int], folder: str, cycle: int | None) -> int | None:
        """The version of this cycle, or else the first of these files. It reads only records that could be it."""
        if cycle:  # a cycle begins only once the one before it has its version
            versions = self._versions.newest_first(numbers)
            of_cycles = ((number, version["cycle"]) for number, version in versions if version.get("cycle"))
            number, latest = next((found for found in of_cycles if found[1] <= cycle), (None, None))
            return number if latest == cycle else None
        if not self.folder.files(folder):  # files are stored before their record
            return None
        return next((n for n, version in self._versions.read(numbers).items() if version["folder"] == folder), None)


def _moves(history: History) -> list[Record]:
    """A history's entries without the gate's decisions, which are listed with the versions."""
    return [{name: value for name, value in entry.items() if name != "gate"} for entry in history.entries]


def _described(number: int, version: Record, entries: Sequence[Record]) -> dict[str, Any]:
    """A version's record, with the verdict that its `entries` in the history give."""
    gate = next((entry["gate"] for entry in entries if entry["gate"]), version["gate"])
    is_promoted = any(entry["action"] != "rejected" for entry in entries)
    return {"version": number, **version, "promoted": is_promoted, "gate": gate}
