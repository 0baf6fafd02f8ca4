"""A run's identity: all that shapes its model. One run name never holds two identities."""

import json
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from framework.core import records
from framework.core.errors import ConfigError, DamageError
from framework.core.secrets import mask
from framework.runs import layout
from framework.runs.deletion_mark import refuse_marked
from framework.storage import Store

FORMAT = 2


class OtherIdentityError(ConfigError):
    """The name belongs to a run or a study with other data or settings."""


class Identity:
    """The values that shape a model, by key. A possible secret is stored masked, and compared by its hash.

    A study has one too. `kind` is the word for what it identifies, and `file` is its name in that one's folder.
    """

    def __init__(self, values: Mapping[str, Any], kind: str = "run", file: str = layout.IDENTITY) -> None:
        self.values: dict[str, Any] = json.loads(json.dumps(dict(values)))
        self._kind = kind
        self._file = file

    @staticmethod
    def stored_in(folder: Store, file: str) -> dict[str, Any] | None:
        """The values of a stored identity, as `decode` gives them. None if there is none."""
        stored = folder.get(file)
        return None if stored is None else decode(folder, stored, file)

    def digest(self, *extra: object) -> str:
        """A hash of the values and of `extra`."""
        return _hash([self.values, *extra])

    def check(self, run: Store) -> None:
        """Raise ConfigError, naming the differences, if the folder holds another run, or one that is half deleted."""
        refuse_marked(run)
        if (stored := run.get(self._file)) is not None:
            self._compare(run, stored)

    def is_stored_in(self, run: Store) -> bool:
        """Whether the folder holds a run with this identity."""
        stored = run.get(self._file)
        return stored is not None and not self._differences(run, stored)

    def establish(self, run: Store) -> None:
        """Store the identity, unless the run has one. Raises ConfigError if that one differs."""
        values = records.without_nan(self.values)
        shown = self._shown()
        hashes = {key: _hash(value) for key, value in values.items() if shown[key] != value}
        self._compare(run, run.create(self._file, records.encode({"identity": shown, "hashes": hashes}, FORMAT)))

    def refusal(self, run: Store, theirs: Mapping[str, Any], keys: list[str]) -> ConfigError:
        """The error for a run that differs from this identity in these keys."""
        ours = self._shown()
        lines = "".join(f"\n  {key}: was {_text(theirs.get(key))}, now {_text(ours.get(key))}" for key in sorted(keys))
        return OtherIdentityError(
            f"The {self._kind} '{run.name}' was started with other data or settings:{lines}\n"
            "Put them back to resume it, or choose another run.name."
        )

    def _compare(self, run: Store, stored: bytes) -> None:
        if different := self._differences(run, stored):
            raise self.refusal(run, decode(run, stored, self._file), different)

    def _differences(self, run: Store, stored: bytes) -> list[str]:
        ours = records.without_nan(self.values)
        theirs = decode(run, stored, self._file)
        hashes = json.loads(stored).get("hashes") or {}

        def is_same(key: str) -> bool:
            return bool(_hash(ours.get(key)) == hashes[key] if key in hashes else ours.get(key) == theirs.get(key))

        return [key for key in ours.keys() | theirs.keys() if not is_same(key)]

    def _shown(self) -> dict[str, Any]:
        shown = {}
        for key, value in records.without_nan(self.values).items():
            name = key.rpartition(".")[2]
            shown[key] = mask({name: value})[name]
        return shown


def decode(run: Store, stored: bytes, file: str = layout.IDENTITY) -> dict[str, Any]:
    """The values of a stored identity. Those that may be secrets are masked."""
    try:
        return dict(records.decode(stored, (run / file).url, FORMAT)["identity"])
    except (DamageError, KeyError, TypeError, ValueError) as error:
        raise DamageError(
            f"{(run / file).url} is damaged. Delete that file and run the run's own command again."
        ) from error


def _hash(value: object) -> str:
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _text(value: object) -> str:
    text = "not set" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 200 else f"{text[:200]}..."
