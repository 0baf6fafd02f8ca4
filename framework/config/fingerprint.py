"""Tells whether two processes have composed the same settings for a job, in a form that is safe to store."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from omegaconf import DictConfig

from framework.config import sealing
from framework.config.resolving import unresolved


@dataclass(frozen=True)
class Fingerprint:
    """A hash of a job's settings. It leaves the secrets out, since a hash would give a weak password away."""

    digest: str
    secret_keys: frozenset[str]

    @classmethod
    def of(cls, config: DictConfig) -> Self:
        """`config` is one for Hydra, with its secrets sealed."""
        values = dict(_single_values(unresolved(config)))
        secret_keys = frozenset(key for key, value in values.items() if sealing.is_sealed(value))
        return cls(_digest(values, secret_keys), secret_keys)

    def matches(self, config: DictConfig) -> bool:
        # This process may know further secrets, and so have sealed values that the other took as they are.
        values = {key: sealing.opened(value) for key, value in _single_values(unresolved(config))}
        return _digest(values, self.secret_keys) == self.digest


def _digest(values: Mapping[str, Any], secret_keys: frozenset[str]) -> str:
    public = sorted((key, repr(value)) for key, value in values.items() if key not in secret_keys)
    return hashlib.sha256(ascii(public).encode()).hexdigest()


def _single_values(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list) and value:
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _single_values(item, f"{key}[{name!r}]")
    else:
        yield key, value
