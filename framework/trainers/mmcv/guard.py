"""Keeps a stored description from choosing code. MMEngine imports and calls any name that it finds under `type`."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from mmcv.transforms import BaseTransform
from mmengine.registry import FUNCTIONS, MODELS, TRANSFORMS, Registry

from framework.contracts.model import SCHEMA_FILE
from framework.core.errors import ConfigError
from framework.trainers.mmcv.exports import Description
from framework.trainers.torch.values import dotted_name


def check(described: Description) -> None:
    """Raise ConfigError unless the model and its pipeline can be built from modules that are imported already."""
    settings = [described.model, described.pipeline]
    names = list(_values_of("type", settings))
    scopes = [scope for scope in (described.scope, *_values_of("_scope_", settings)) if scope]
    needed = [name for name in described.imports if name not in sys.modules]
    needed += [scope for scope in scopes if scope not in sys.modules and _is_installed(scope)]
    _require(needed)
    unknown = [name for name in names if not _is_registered(name, scopes) and _imported(name) is None]
    _require([name.rpartition(".")[0] or name for name in unknown if _would_import(name)])
    for name in names:
        if "." in name and not _is_registered(name, scopes) and _would_call(name):
            raise ConfigError(f"The model's {SCHEMA_FILE} names '{name}', which is neither a layer nor a transform.")


def collate_function(settings: Mapping[str, Any] | str | None) -> Callable[[Any], Any]:
    """The collate function that a description names: a registered one or PyTorch's own, by short or dotted name."""
    options = {"type": settings} if isinstance(settings, str) else dict(settings or {})
    name = options.pop("type", "pseudo_collate")
    known = dict(FUNCTIONS.module_dict)
    for registry in FUNCTIONS.children.values():
        known = {**registry.module_dict, **known}
    known |= {dotted_name(function): function for function in (*known.values(), torch.utils.data.default_collate)}
    if name not in known:
        raise ConfigError(
            f"The model's collate_fn '{name}' is not registered. Register it with MMEngine's "
            "FUNCTIONS.register_module(), and name that module in custom_imports=."
        )
    return partial(known[name], **options)


def _require(modules: list[str]) -> None:
    """Raise ConfigError if there are modules that the user must import first."""
    if names := ",".join(dict.fromkeys(modules)):
        raise ConfigError(
            f"This model needs your own modules, or a library's. Add custom_imports=[{names}], "
            "or in Python import them first."
        )


def _values_of(key: str, settings: Any) -> Iterator[str]:
    """Every text under this key, at any depth."""
    if isinstance(settings, Mapping):
        if isinstance(settings.get(key), str):
            yield settings[key]
        settings = list(settings.values())
    if isinstance(settings, list):
        for item in settings:
            yield from _values_of(key, item)


def _is_installed(name: str) -> bool:
    """Whether a dotted name's top package is installed. Looking for that one runs no code."""
    package = name.partition(".")[0]
    return package in sys.modules or (bool(package) and find_spec(package) is not None)


def _would_import(name: str) -> bool:
    """Whether MMEngine would import a module to resolve this name.

    A word that is no module, such as `type="cosine"`, is a layer's own setting.
    """
    return _is_installed(name) or ("." in name and name.replace(".", "").isidentifier())


def _would_call(name: str) -> bool:
    """Whether MMEngine would call something other than a layer or a transform for this name."""
    found = _imported(name)
    return found is not None and not (isinstance(found, type) and issubclass(found, torch.nn.Module | BaseTransform))


def _imported(name: str) -> Any:
    """What a dotted name means, if no import is needed to reach it. A package's lazy attributes would be one."""
    package, *rest = name.split(".")
    found = sys.modules.get(package)
    for part in rest:
        found = getattr(found, "__dict__", {}).get(part)
    return found


def _is_registered(name: str, default_scopes: list[str]) -> bool:
    scope, _, key = name.rpartition(".")
    scopes = [scope] if scope else ["mmengine", *default_scopes]
    if not scope and not _is_installed(name):
        return False  # it is harmless either way, and looking would import all of a library's parts
    for registry in (registry for each in scopes for registry in _registries(each)):
        registry.import_from_location()  # the registry's own code says where
        if key in registry.module_dict:
            return True
    return False


def _registries(scope: str) -> Iterator[Registry]:
    """A library's MMEngine registries.

    Once the user has imported the library, its `registry` module may be imported too, as MMEngine does.
    """
    if scope in sys.modules and "." not in scope:
        with suppress(ImportError):
            import_module(f"{scope}.registry")
    yield from (found for root in (MODELS, TRANSFORMS) if (found := root._search_child(scope)) is not None)
    if module := sys.modules.get(f"{scope}.registry"):
        yield from (found for found in vars(module).values() if isinstance(found, Registry))
