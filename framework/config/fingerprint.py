"""Tells whether two processes have composed the same settings for a job, in a form that is safe to store."""

import hashlib
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from omegaconf import DictConfig, OmegaConf

from framework.config import sealing
from framework.config.resolving import unresolved


@dataclass(frozen=True)
class Fingerprint:
    """A hash of a job's settings. Its secrets are kept apart, since a hash would give a weak password away.

    Each method takes a configuration with its secrets sealed, and the `hydra.job` section that goes with it.
    """

    digest: str
    sealed: Mapping[str, str]
    """The interpolations that stand for the secrets, by key."""

    @classmethod
    def of(cls, config: DictConfig, job: DictConfig) -> Self:
        values = _values_of(config, job)
        sealed = {key: value for key, value in values.items() if sealing.is_sealed(value)}
        return cls(_digest(values, sealed), sealed)

    def matches(self, config: DictConfig, job: DictConfig) -> bool:
        # The two processes need not have sealed the same values, nor under the same ids.
        values = {key: sealing.opened(value) for key, value in _values_of(config, job).items()}
        secrets = {key: sealing.opened(value) for key, value in self.sealed.items()}
        # A process does not inherit what was sealed after it had started.
        inherited = {key: secret for key, secret in secrets.items() if not sealing.is_sealed(secret)}
        has_same_secrets = all(values.get(key) == secret for key, secret in inherited.items())
        return has_same_secrets and _digest(values, self.sealed) == self.digest


def _values_of(config: DictConfig, job: DictConfig) -> dict[str, Any]:
    """The job's own settings, and the variables that Hydra sets for it. Copied ones may differ with the machine."""
    variables: Any = OmegaConf.to_container(job.env_set)
    declared = {name: value for name, value in variables.items() if name not in job.env_copy}
    return dict(_single_values([unresolved(config), declared]))


def _digest(values: Mapping[str, Any], secret_keys: Container[str]) -> str:
    public = sorted((key, repr(value)) for key, value in values.items() if key not in secret_keys)
    return hashlib.sha256(ascii(public).encode()).hexdigest()


def _single_values(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list) and value:
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _single_values(item, f"{key}[{name!r}]")
    else:
        yield key, value
