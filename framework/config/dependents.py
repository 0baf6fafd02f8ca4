"""Finds the settings that take their values from others, through an interpolation of any form."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from framework.config.arguments import is_under
from framework.config.resolving import as_job, resolved


def dependents(config: DictConfig, keys: Sequence[str]) -> dict[str, Any]:
    """The settings that would change or fail without these keys, with their present values. Those may be secrets."""
    config = config.copy()
    with as_job(config):
        present = resolved(config)
        for key in keys:
            OmegaConf.update(config, key, MISSING, merge=False)
        return dict(_changed(config, present, keys))


def _changed(
    section: DictConfig, earlier: Mapping[str, Any], gone: Sequence[str], prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """The keys of the section's interpolations that no longer give their `earlier` values, with those values."""
    for name, value in earlier.items():
        key = f"{prefix}{name}"
        if is_under(key, *gone) or name not in section.keys():  # noqa: SIM118 - `in` would resolve it
            continue
        if isinstance(value, dict) and not OmegaConf.is_interpolation(section, name):
            yield from _changed(section[name], value, gone, f"{key}.")
        elif "${" in str(section._get_node(name)) and not _resolves_to(section, name, value):
            yield key, value


def _resolves_to(section: DictConfig, name: str, expected: Any) -> bool:
    try:
        value = section[name]
        return bool(expected == (OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value))
    except OmegaConfBaseException:
        return False
