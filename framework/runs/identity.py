"""All that shapes a run's model. One name never holds two identities."""

import json
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from framework import records
from framework.errors import ConfigError, DamageError
from framework.storage import Store

FILE = "identity.json"


class Identity:
    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values: dict[str, Any] = json.loads(json.dumps(dict(values)))

    def digest(self, *extra: object) -> str:
        return sha256(json.dumps([self.values, *extra], sort_keys=True).encode()).hexdigest()

    def check(self, run: Store) -> None:
        """Raise ConfigError, naming the differences, if the folder holds another run."""
        if (stored := run.get(FILE)) is not None:
            self._compare(run, stored)

    def establish(self, run: Store) -> None:
        self._compare(run, run.create(FILE, records.encode({"identity": self.values})))

    def _compare(self, run: Store, stored: bytes) -> None:
        ours, theirs = records.without_nan(self.values), decode(run, stored)
        differences = [
            f"\n  {key}: was {_shown(theirs.get(key))}, now {_shown(ours.get(key))}"
            for key in sorted(ours.keys() | theirs.keys())
            if ours.get(key) != theirs.get(key)
        ]
        if differences:
            raise ConfigError(
                f"The run '{run.name}' was started with other data or settings:{''.join(differences)}\n"
                "Put them back to resume it, or choose another run.name."
            )


def decode(run: Store, stored: bytes) -> dict[str, Any]:
    try:
        return dict(records.decode(stored, (run / FILE).url)["identity"])
    except (DamageError, KeyError, TypeError, ValueError) as error:
        raise DamageError(
            f"{(run / FILE).url} is damaged. Delete that file and run the run's own command again."
        ) from error


def _shown(value: object) -> str:
    text = "not set" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 200 else f"{text[:200]}..."
