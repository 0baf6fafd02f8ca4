"""Numbered records that are written once. Whoever creates the next number first wins, so writers need no lock."""

import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from framework import records
from framework.errors import DamageError
from framework.storage import Store

_READS_AT_ONCE = 16


class Series:
    def __init__(self, folder: Store, ending: str = ".json") -> None:
        self.folder, self._ending = folder, ending
        self._known: dict[int, dict[str, Any]] = {}

    def read(self) -> dict[int, dict[str, Any]]:
        """All records, in order."""
        matches = (re.fullmatch(rf"([1-9]\d*){re.escape(self._ending)}", entry.name) for entry in self.folder.files())
        numbers = sorted(int(match[1]) for match in matches if match)
        with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
            return {number: found for number, found in zip(numbers, pool.map(self.get, numbers), strict=True) if found}

    def get(self, number: int) -> dict[str, Any] | None:
        place = self.folder / f"{number}{self._ending}"
        if number not in self._known and (stored := place.get()) is not None:
            try:
                self._known[number] = records.decode_sealed(stored, place.url)
            except DamageError as error:
                raise DamageError(f"{error}. Restore it from a copy.") from error
        return self._known.get(number)

    def add(self, number: int, fields: Mapping[str, Any]) -> bool:
        """False if the number holds another record."""
        ours = records.encode_sealed(fields)
        return self.folder.create(f"{number}{self._ending}", ours) == ours
