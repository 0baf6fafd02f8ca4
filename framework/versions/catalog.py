"""One model in the registry."""

import re
import time
from collections.abc import Callable, Mapping
from hashlib import sha256
from typing import Any

from framework.errors import ConfigError, DamageError, suggest
from framework.settings import check_folder_name
from framework.storage import Store
from framework.versions.champion import History
from framework.versions.series import Series

FOLDER, CARD, SCHEME = "models", "README.md", "models:/"
Files = Mapping[str, bytes]
Judge = Callable[[int | None], dict[str, Any]]
"""Gives the gate's decision against a champion, or against none."""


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


def locate(reference: str, root: Store, key: str) -> tuple["Catalog", int]:
    """The version that `models:/<name>@champion` or `models:/<name>/<version>` means now."""
    if not (found := re.fullmatch(rf"{SCHEME}([^/]+?)(@champion|/(\d+))", reference)):
        raise ConfigError(f"{key} is '{reference}'. Write models:/<name>@champion or models:/<name>/<version>.")
    catalog = Catalog.existing(root, found[1], key)
    if (number := int(found[3]) if found[3] else catalog.history().champion) is None:
        raise ConfigError(f"{key}: the model '{found[1]}' has no champion. Promote a version with task=promote.")
    catalog.version(number)
    return catalog, number


class Catalog:
    def __init__(self, root: Store, name: str) -> None:
        check_folder_name("model.name", name)
        self.name, self.folder = name, root / f"{FOLDER}/{name}"
        self._versions = Series(self.folder / "versions")

    @classmethod
    def existing(cls, root: Store, name: str | None, key: str = "model.name") -> "Catalog":
        if not name:
            raise ConfigError(f"{key} is required. Add {key}=<name>. {suggest('', root.folders(FOLDER))}")
        if not (catalog := cls(root, name)).folder.files("versions"):
            raise ConfigError(f"{key}: there is no model '{name}' in {root.url}. {suggest(name, root.folders(FOLDER))}")
        return catalog

    def reference(self, number: int) -> str:
        return f"{SCHEME}{self.name}/{number}"

    def history(self) -> History:
        return History(self.folder)

    def versions(self) -> dict[int, dict[str, Any]]:
        return self._versions.read()

    def version(self, number: int) -> dict[str, Any]:
        if found := self._versions.get(number):
            return found
        raise ConfigError(f"The model '{self.name}' has no version {number}. Choose from 1 to {len(self.versions())}.")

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

    def add(self, files: Files, card: bytes | None, fields: Mapping[str, Any], judge: Judge) -> int:
        """Store a version, unless there is one of the same model or cycle. It exists once its record does."""
        folder, record = folder_of(files), None
        sameness = {"cycle": fields["cycle"]} if fields.get("cycle") else {"folder": folder}
        while True:
            versions = self.versions()
            same = next((n for n, version in versions.items() if version.items() >= sameness.items()), None)
            if card and not record:
                self.folder.create(f"{folder}/{CARD}", card)
            if same:
                return same
            if not record:
                champion = self.history().champion
                hashes = {name: sha256(content).hexdigest() for name, content in files.items()}
                gate = judge(champion) | {"champion": champion}
                record = {"parent": champion, **fields, "folder": folder, "files": hashes, "gate": gate}
                for name, content in files.items():
                    self.folder.put(f"{folder}/{name}", content)
            if self._versions.add(number := max(versions, default=0) + 1, {**record, "time": time.time()}):
                return number

    def settle(self, number: int, judge: Judge) -> None:
        """Act on a version's decision, once. If the champion has changed since, the new one is the one to beat."""
        gate = self.version(number)["gate"]
        while gate["promoted"] and not (history := self.history()).about(number):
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
            if len((history := self.history()).line) < 2:
                raise ConfigError(f"The model '{self.name}' has no earlier champion. Choose one with task=promote.")
            self.files(history.line[-2])
            if history.append("rolled back", history.line[-2]):
                return

    def describe(self) -> dict[str, Any]:
        history, versions = self.history(), []
        for number, version in self.versions().items():
            entries = history.about(number)
            gate = next((entry["gate"] for entry in entries if entry["gate"]), version["gate"])
            is_promoted = any(entry["action"] != "rejected" for entry in entries)
            versions.append({"version": number, **version, "promoted": is_promoted, "gate": gate})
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
