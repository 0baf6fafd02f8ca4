"""The file that composition starts from: ours, a user's own `config.yaml`, or the one that `--config-name` names."""

import logging
from pathlib import Path
from typing import Any

from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult

from framework.config import files, presets
from framework.config.sources import BUILT_IN
from framework.core.errors import ConfigError

log = logging.getLogger(__name__)

USUAL = "config"
"""The name of the primary file, unless `--config-name` gives another."""
OURS = "_built_in_"
"""The name under which our `config.yaml` stays within reach while a user's takes its place."""

_OUR_FILE = BUILT_IN / "config.yaml"
_SELF = "_self_"
_REQUIRED = ("task", "trainer", "retention")


class PrimarySource(files.AnyEncodingSource):
    """A Hydra config source that serves one file of a user's, before all folders. Its `path` is that of the file."""

    @staticmethod
    def scheme() -> str:
        return "primary"

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return False

    def is_config(self, config_path: str) -> bool:
        return files.stem(config_path) in (Path(self.path).stem, OURS)

    def load_config(self, config_path: str) -> ConfigResult:
        path = _OUR_FILE if files.stem(config_path) == OURS else Path(self.path)
        return self._result(path, content_of(path))

    def list(self, config_path: str, results_filter: ObjectType | None) -> Any:
        return []


def content_of(path: Path) -> dict[str, Any]:
    """A primary file's content, with the defaults list that makes its own keys count."""
    content = files.read(path)
    if not isinstance(content, dict) or not isinstance(content.get("defaults") or [], list):
        raise ConfigError(f"{path} must hold settings as 'key: value', and its defaults as a list. Correct it.")
    entries = content.get("defaults") or []
    if path == _OUR_FILE:
        return content
    if path.stem == USUAL:
        return content | {"defaults": _in_place_of_ours(entries, content)}
    if not entries and not _is_whole(content, _REQUIRED):
        return content | {"defaults": [USUAL, _SELF]}
    return content


def listed_groups(name: str, paths: dict[str, Path]) -> set[str]:
    """The groups that a primary file chooses, itself or through those that it builds on. `paths` is by name."""
    entries = content_of(paths.get(name, _OUR_FILE)).get("defaults") or []
    groups = _groups_in(entries)
    bases = [entry for entry in entries if isinstance(entry, str) and entry != _SELF]
    if name != OURS and bases:
        base = OURS if OURS in bases or USUAL not in paths or name == USUAL else USUAL
        groups |= listed_groups(base, paths)
    return groups


def stands_alone(path: Path) -> bool:
    """Whether a user's own `config.yaml` replaces ours, and does not build on it."""
    return _stands_alone(files.read(path))


def warn_if_overruled(path: Path) -> None:
    """Warn if a file's defaults list lets `config` win over the file's own values."""
    entries = [_base_name(entry) for entry in content_of(path).get("defaults") or []]
    if _SELF in entries and USUAL in entries[entries.index(_SELF) :]:
        log.warning("%s lists _self_ before config, whose values therefore win over its own. Put _self_ last.", path)


def _in_place_of_ours(entries: list[Any], content: dict[str, Any]) -> list[Any]:
    """The defaults list for a user's own `config.yaml`.

    A file that gives every required section stands alone, so that it can leave a hook out. Any other builds on ours.
    """
    others = [entry for entry in entries if _base_name(entry) not in (_SELF, USUAL)]
    if _stands_alone(content):
        others = _with_preset(others)
        # Its keys win over the groups that it lists, and lose to the platform, as those of ours do.
        last = [entry for entry in others if any(group.startswith("platform") for group in _groups_in([entry]))]
        return _overrides_last([*(entry for entry in others if entry not in last), _SELF, *last])
    ours = _groups_in(files.read(_OUR_FILE)["defaults"])
    return _overrides_last([OURS, *(_overriding(entry, ours) for entry in others), _SELF])


def _stands_alone(content: dict[str, Any]) -> bool:
    names_ours = any(_base_name(entry) == USUAL for entry in content.get("defaults") or [])
    return not names_ours and _is_whole(content, (*_REQUIRED, "hooks"))


def _with_preset(entries: list[Any]) -> list[Any]:
    """A defaults list with the preset's entries of ours that it lacks, after its choice of a trainer."""
    listed = _groups_in(entries)
    ours = [entry for entry in files.read(_OUR_FILE)["defaults"] if isinstance(entry, dict)]
    lacking = [
        entry
        for entry in ours
        if any(group.startswith(presets.GROUP) and group not in listed for group in _groups_in([entry]))
    ]
    for position, entry in enumerate(entries, 1):
        if isinstance(entry, dict) and isinstance(entry.get("trainer"), str):
            return [*entries[:position], *lacking, *entries[position:]]
    return entries


def _is_whole(content: dict[str, Any], sections: tuple[str, ...]) -> bool:
    """Whether a file gives all of these sections, by their keys or by choosing their groups."""

    def is_given(section: str) -> bool:
        value = content.get(section)
        return section in groups or (isinstance(value, dict) and (section == "hooks" or "type" in value))

    groups = _groups_in(content.get("defaults") or [])
    return all(map(is_given, sections))


def _overriding(entry: Any, groups: set[str]) -> Any:
    """A defaults entry, marked `override` if it chooses only among these groups."""
    if not isinstance(entry, dict) or not _groups_in([entry]) <= groups:
        return entry
    return {f"override {str(key).split()[-1]}": option for key, option in entry.items()}


def _overrides_last(entries: list[Any]) -> list[Any]:
    """A defaults list with its `override` entries at the end, as Hydra demands."""
    return sorted(entries, key=lambda entry: isinstance(entry, dict) and "override " in str(next(iter(entry), "")))


def _groups_in(entries: list[Any]) -> set[str]:
    """The groups that a defaults list chooses."""
    keys = (str(key) for entry in entries if isinstance(entry, dict) for key in entry)
    return {key.rpartition(" ")[2].strip("/") for key in keys}


def _base_name(entry: Any) -> str | None:
    """The name of the file that a defaults entry includes, or None if the entry chooses a group."""
    return files.stem(entry.partition("@")[0].strip("/")) if isinstance(entry, str) else None
