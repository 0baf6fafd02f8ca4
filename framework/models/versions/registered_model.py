"""One model in the registry."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from hashlib import sha256
from typing import Any

from framework.contracts.settings import check_folder_name
from framework.core.errors import ConfigError, DamageError, suggest
from framework.models.versions.champion import History
from framework.models.versions.series import Record, Series
from framework.storage import Store

FOLDER, CARD, SCHEME = "models", "README.md", "models:/"
Files = Mapping[str, bytes]
Judge = Callable[[int | None], dict[str, Any]]
"""Gives the gate's decision against a champion, or against none."""
Card = bytes | Callable[[int], bytes | None] | None
"""A card, or what makes one for a version's number."""


def is_model_file(name: str) -> bool:
    """Whatever else lies beside a model is its owner's, and is never read or sent."""
    return name == "schema.json" or bool(
        re.fullmatch(r"model\.(?!(csv|tsv|parquet|xlsx|jsonl|md|log|py|env|bak)$)\w+", name)
    )


def digest(files: Files) -> str:
    return sha256(b"".join(sorted(sha256(content).digest() for content in files.values()))).hexdigest()


def folder_of(files: Files) -> str:
    """Files are stored before their version has a number, so their folder is named by their content."""
    return f"files/{digest(files)[:32]}"


def locate(reference: str, root: Store, key: str) -> tuple["RegisteredModel", int]:
    """The version that `models:/<name>@champion` or `models:/<name>/<version>` means now."""
    if not (found := re.fullmatch(rf"{SCHEME}([^/]+?)(@champion|/(\d+))", reference)):
        raise ConfigError(f"{key} is '{reference}'. Write models:/<name>@champion or models:/<name>/<version>.")
    registered = RegisteredModel.existing(root, found[1], key)
    if (number := int(found[3]) if found[3] else registered.history().champion) is None:
        raise ConfigError(f"{key}: the model '{found[1]}' has no champion. Promote a version with task=promote.")
    registered.version(number)
    return registered, number


class RegisteredModel:
    def __init__(self, root: Store, name: str) -> None:
        check_folder_name("model.name", name)
        self.name, self.folder = name, root / f"{FOLDER}/{name}"
        self._versions, self._moves = Series(self.folder / "versions"), Series(self.folder / "champion")
        self._added_after: dict[int, int] = {}
        """For the versions that were added here, the history's last entry before that. None up to it is about them."""

    @classmethod
    def existing(cls, root: Store, name: str | None, key: str = "model.name") -> "RegisteredModel":
        if not name:
            raise ConfigError(f"{key} is required. Add {key}=<name>. {suggest('', root.folders(FOLDER))}")
        if not (registered := cls(root, name)).folder.files("versions"):
            raise ConfigError(f"{key}: there is no model '{name}' in {root.url}. {suggest(name, root.folders(FOLDER))}")
        return registered

    def reference(self, number: int) -> str:
        return f"{SCHEME}{self.name}/{number}"

    def history(self) -> History:
        return History(self._moves)

    def versions(self) -> dict[int, dict[str, Any]]:
        return self._versions.read()

    def newest_first(self) -> Iterator[tuple[int, Record]]:
        return self._versions.newest_first(self._versions.numbers())

    def version(self, number: int) -> dict[str, Any]:
        if found := self._versions.get(number):
            return found
        last = self._versions.last_number()
        raise ConfigError(f"The model '{self.name}' has no version {number}. Choose from 1 to {last}.")

    def files(self, number: int) -> Files:
        """Checked against their hashes."""
        version, files = self.version(number), {}
        for name, expected in version["files"].items():
            files[name] = self.folder.get(f"{version['folder']}/{name}") or b""
            if sha256(files[name]).hexdigest() != expected:
                raise DamageError(
                    f"{self.folder.url}/{version['folder']}/{name} is missing or does not match its hash."
                )
        return files

    def has(self, files: Files) -> bool:
        return self._same(self._versions.numbers(), folder_of(files), None) is not None

    def add(self, files: Files, card: Card, fields: Mapping[str, Any], judge: Judge) -> int:
        """Store a version, unless there is one of the same model or cycle. It exists once its record does."""
        number = self._record(files, fields, judge)
        # A card names its version, so it follows the record. After a crash between the two, a rerun makes up for it.
        folder = folder_of(files)
        if self.version(number)["folder"] == folder and (content := card(number) if callable(card) else card):
            self.folder.create(f"{folder}/{CARD}", content)
        return number

    def apply_decision(self, number: int, judge: Judge) -> None:
        """Act on a version's decision, once. If the champion has changed since, the new one is the one to beat."""
        gate, after = self.version(number)["gate"], self._added_after.get(number, 0)
        while gate["promoted"] and not (history := self.history()).about(number, after):
            again = gate if gate["champion"] == history.champion else judge(history.champion)
            history.append(
                "promoted" if again["promoted"] else "rejected", number, again | {"champion": history.champion}
            )

    def promote(self, number: int) -> None:
        self.files(number)
        while (history := self.history()).champion != number:
            history.append("promoted by hand", number)

    def roll_back(self) -> None:
        while True:
            if len((history := self.history()).stack) < 2:
                raise ConfigError(f"The model '{self.name}' has no earlier champion. Choose one with task=promote.")
            self.files(history.stack[-2])
            if history.append("rolled back", history.stack[-2]):
                return

    def describe_version(self, number: int) -> dict[str, Any]:
        return _described(number, self.version(number), self.history().about(number, self._added_after.get(number, 0)))

    def describe(self) -> dict[str, Any]:
        history, entries = self.history(), defaultdict(list)
        for entry in history.entries:
            entries[entry["version"]].append(entry)
        versions = [_described(number, version, entries[number]) for number, version in self.versions().items()]
        moves = [{name: value for name, value in entry.items() if name != "gate"} for entry in history.entries]
        return {
            "name": self.name,
            "url": self.folder.url,
            "champion": history.champion,
            "versions": versions,
            "history": moves,
        }

    def verify(self) -> list[str]:
        faults = []
        for number in self.versions():
            try:
                self.files(number)
            except DamageError as error:
                faults.append(f"version {number}: {error}")
        return faults

    def _record(self, files: Files, fields: Mapping[str, Any], judge: Judge) -> int:
        folder, record = folder_of(files), None
        while True:
            numbers = self._versions.numbers()
            if same := self._same(numbers, folder, fields.get("cycle")):
                return same
            if not record:
                history = self.history()
                hashes = {name: sha256(content).hexdigest() for name, content in files.items()}
                gate = judge(history.champion) | {"champion": history.champion}
                record = {"parent": history.champion, **fields, "folder": folder, "files": hashes, "gate": gate}
                for name, content in files.items():
                    self.folder.put(f"{folder}/{name}", content)
            if self._versions.add(number := max(numbers, default=0) + 1, {**record, "time": time.time()}):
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


def _described(number: int, version: Record, entries: Sequence[Record]) -> dict[str, Any]:
    """A version's record, with the verdict that its `entries` in the history give."""
    gate = next((entry["gate"] for entry in entries if entry["gate"]), version["gate"])
    is_promoted = any(entry["action"] != "rejected" for entry in entries)
    return {"version": number, **version, "promoted": is_promoted, "gate": gate}
