"""Numbered records that are written once. Whoever creates the next number first wins, so writers need no lock."""

import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from framework.core import records
from framework.core.errors import DamageError
from framework.storage import Store

_READS_AT_ONCE = 16
Record = dict[str, Any]


class Series:
    """The records `1.json`, `2.json` and so on in one folder. Each is read at most once."""

    def __init__(self, folder: Store, suffix: str = ".json", newest: int = records.FORMAT) -> None:
        """`newest` is the latest format that the records may have."""
        self.folder = folder
        self._suffix = suffix
        self._newest = newest
        self._known: dict[int, Record] = {}

    def numbers(self) -> list[int]:
        """The numbers that exist now, in order, from one listing."""
        matches = (re.fullmatch(rf"([1-9]\d*){re.escape(self._suffix)}", entry.name) for entry in self.folder.files())
        return sorted(int(match[1]) for match in matches if match)

    def last_number(self) -> int:
        return max(self.numbers(), default=0)

    def read(self, numbers: list[int] | None = None) -> dict[int, Record]:
        """The records with these numbers, or else all of them, in order."""
        numbers = self.numbers() if numbers is None else numbers
        with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
            return {number: found for number, found in zip(numbers, pool.map(self.get, numbers), strict=True) if found}

    def newest_first(self, numbers: list[int]) -> Iterator[tuple[int, Record]]:
        """These records from the highest number down. Each is read only once it is asked for."""
        return ((number, found) for number in reversed(numbers) if (found := self.get(number)))

    def get(self, number: int) -> Record | None:
        file = self.folder / f"{number}{self._suffix}"
        if number not in self._known and (stored := file.get()) is not None:
            try:
                self._known[number] = records.decode_sealed(stored, file.url, self._newest)
            except DamageError as error:
                raise DamageError(f"{error}. Restore it from a copy.") from error
        return self._known.get(number)

    def remember(self, copies: Mapping[int, Record]) -> None:
        """Take these copies for the records, so that those need no reading."""
        self._known = {**copies, **self._known}

    def add(self, number: int, fields: Mapping[str, Any], version: int = records.FORMAT) -> bool:
        """Create a record, and return False if its number holds another one."""
        ours = records.encode_sealed(fields, version)
        is_added = self.folder.create(f"{number}{self._suffix}", ours) == ours
        if is_added:
            self._known[number] = records.decode_sealed(ours, self.folder.url, self._newest)
        return is_added
