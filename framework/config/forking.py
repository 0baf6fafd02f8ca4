"""`run.from`: puts a stored run's settings in place of the files', below the command's groups and keys."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from omegaconf import DictConfig, OmegaConf

from framework.config.arguments import is_under
from framework.config.grammar import Setting
from framework.config.job import custom_modules, source_folder
from framework.config.resolving import unresolved
from framework.config.stored_run import StoredRun
from framework.core import urls
from framework.core.errors import ConfigError
from framework.core.secrets import MASK, mask
from framework.core.validation import construct
from framework.registry import TRAINERS
from framework.storage import Storage

KEY = "run.from"

_OF_ANY_ENGINE = ("rounds", "epochs", "objective", "metrics", "classifier_metrics", "schedule")
"""The trainer's keys that mean the same under another engine."""

Files = Mapping[str, Mapping[str, Any]]
"""The contents of YAML files, each in its package, by a name such as `retention/best`."""


def is_set_in(config: DictConfig) -> bool:
    """Whether these settings have a `run.from`. It need not be resolvable yet."""
    run = config._get_node("run", validate_access=False)
    written = OmegaConf.to_container(run) if isinstance(run, DictConfig) else None
    return isinstance(written, dict) and written.get("from") is not None


def source_in(config: DictConfig, known: dict[str, StoredRun]) -> StoredRun | None:
    """The run that `run.from` names, if it is set. `known` has those that were read before, and gets this one.

    A named fork keeps the source as it first found it, since that may be extended or deleted before the fork ends.
    """
    reference = OmegaConf.select(config, KEY)
    if reference is None:
        return None
    if not isinstance(reference, str | int) or not str(reference).strip("/"):
        raise ConfigError(f"{KEY} takes one run's name or URL. To fork several, add -m and separate them with commas.")
    if str(reference).startswith(("models:", "hf:")):
        raise ConfigError(f"{KEY} takes a run, and not a model. To go on from a model, use trainer.base_model.")
    urls.check_spelling(str(reference), KEY)
    settings = OmegaConf.to_container(config.storage, resolve=True) if config.get("storage") else {}
    mask({"storage": settings, "from": reference})  # before any error can show a secret
    storage = construct(Storage, settings, "storage")
    name = OmegaConf.select(config, "run.name", throw_on_resolution_failure=False)
    folder = source_folder(str(reference), storage)
    key = f"{folder.url} for {name}"
    if key not in known:
        pinned = StoredRun.pinned_in(storage.root / str(name), str(reference)) if name else None
        if not pinned and folder.url not in known:
            known[folder.url] = StoredRun.at(folder)
            known[folder.url].announce()
        known[key] = pinned or known[folder.url]
    return known[key]


@dataclass(frozen=True)
class Fork:
    """One job's way from a stored run. `files` are those that the command has chosen, which win over that run."""

    source: StoredRun
    files: Files

    @property
    def trainer(self) -> str | None:
        """The stored trainer's type, or None if the command chooses a trainer itself."""
        return None if self._chooses("trainer") else self.source.settings["trainer"].get("type")

    def lay_over(self, config: DictConfig) -> None:
        """Replace the sections that the source decides. The command's keys come afterwards."""
        ours = unresolved(config)
        theirs = _as_text(deepcopy(dict(self.source.settings)))
        for group in filter(self._chooses, ("retention", "gate")):
            del theirs[group]
        if not self.trainer:
            theirs["trainer"] = _for_trainer(ours["trainer"], theirs["trainer"])
        theirs["hooks"] = {**(ours.get("hooks") or {}), **theirs["hooks"]}
        for name, content in self.files.items():
            # `trainer=xgboost` names a trainer, and is not meant to undo the stored rounds.
            if name != f"trainer/{(content.get('trainer') or {}).get('type')}":
                _take(theirs, ours, {section: content[section] for section in content if section in theirs})
        if "custom_imports" in theirs:
            modules = [self.source.settings["custom_imports"], ours.get("custom_imports")]
            theirs["custom_imports"] = list(dict.fromkeys(name for each in modules for name in custom_modules(each)))
        for name, section in theirs.items():
            config[name] = section
        for key in self._masked_keys():  # the user's files may say where the secret is
            if (own := dict(_leaves(ours)).get(key)) is not None:
                OmegaConf.update(config, key, own, merge=False)

    def settle(self, config: DictConfig, settings: Sequence[Setting]) -> None:
        """Once the command's keys are applied: name the winner in place of its study, and see to the monitor.

        A run stores its monitor with the defaults filled in, and those must not outlive what they followed from.
        """
        reference = str(OmegaConf.select(config, KEY)).rstrip("/")
        if reference.rpartition("/")[2] != self.source.name:
            config.run["from"] = _as_text("".join([*reference.rpartition("/")[:2], self.source.name]))
        given = self._given_keys(settings)
        now, then = dict(_leaves(unresolved(config))), dict(_leaves(_as_text(self.source.settings)))
        is_other_problem = any(now.get(key) != then.get(key) for key in ("data.label", "data.problem", "trainer.type"))
        if is_other_problem and "monitor.metric" not in given:
            now["monitor.metric"] = None
            OmegaConf.update(config, "monitor.metric", None)
        if now.get("monitor.metric") != then.get("monitor.metric") and "monitor.mode" not in given:
            OmegaConf.update(config, "monitor.mode", None)

    def check_complete(self, config: DictConfig, settings: Sequence[Setting]) -> None:
        """Raise ConfigError for what the source has not stored, and the command does not give."""
        values = dict(_leaves(unresolved(config)))
        given = self._given_keys(settings)
        masked = [key for key in self._masked_keys() if MASK in str(values.get(key))]
        # A list of the user's may hold stars of its own, as a mark for missing values.
        masked = [key for key in masked if key not in given or not isinstance(values[key], list)]
        if masked:
            raise ConfigError(
                f"{KEY}: '{self.source.name}' was stored without the secrets in {', '.join(masked)}. "
                f"Give each again, as in {masked[0]}=<value>, or remove it, as in '~{masked[0]}'."
            )
        if self.source.is_cycle and not values.get("data.train"):
            raise ConfigError(
                f"{KEY}: '{self.source.name}' is a cycle of task=incremental, whose input files were temporary. "
                "Add data.train=<rows> to train with its settings."
            )

    def _chooses(self, group: str) -> bool:
        return any(name.startswith(f"{group}/") for name in self.files)

    def _masked_keys(self) -> list[str]:
        return [key for key, value in _leaves(self.source.settings) if MASK in str(value)]

    def _given_keys(self, settings: Sequence[Setting]) -> set[str]:
        contents = [*self.files.values(), *({key: value} for key, value, _ in settings)]
        return {key for content in contents for key, _ in _leaves(content)}


def is_locating(key: str) -> bool:
    """Whether a setting may bear on which run is meant."""
    return key == "run" or is_under(key, KEY, "run.name", "storage", "vars")


def idle_variables(keys: Iterable[str], config: DictConfig) -> list[str]:
    """Those of a fork's `vars` keys that nothing refers to. A stored run has their values, and not the references."""
    if not is_set_in(config):
        return []
    settings = str(unresolved(config)) + str(config.hydra)
    return [key for key in keys if key.startswith("vars.") and ".".join(key.split(".")[:2]) not in settings]


def _for_trainer(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> dict[str, Any]:
    """The section of the trainer that the command chooses, with those of the stored keys that fit it."""
    if ours.get("type") == theirs.get("type"):
        return dict(theirs)
    fitting: Iterable[str] = _OF_ANY_ENGINE
    with suppress(ConfigError):  # one is not installed
        one, other = (TRAINERS.get(str(each.get("type"))) for each in (ours, theirs))
        if issubclass(one, other) or issubclass(other, one):  # one engine, as XGBoost with and without Dask
            fitting = theirs.keys() - {"type"}
    return {**ours, **{key: theirs[key] for key in fitting if key in ours and theirs.get(key) is not None}}


def _take(target: dict[str, Any], composed: Mapping[str, Any], keys: Mapping[str, Any]) -> None:
    """Copy those values from `composed` to `target` whose nested keys are in `keys`."""
    for name, inner in keys.items():
        if name not in composed:
            continue
        if all(isinstance(each, Mapping) for each in (inner, composed[name], target.get(name))):
            _take(target[name], composed[name], inner)
        else:
            target[name] = composed[name]


def _as_text(value: Any) -> Any:
    """Stored values with each `${` escaped. They were resolved once, so what is left is text."""
    if isinstance(value, Mapping):
        return {name: _as_text(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_text, value))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def _leaves(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
