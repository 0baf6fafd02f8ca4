"""What a key takes, according to the constructor of the component that it belongs to."""

import inspect
from collections import abc
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from enum import Enum, auto
from os import PathLike
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, SecretStr

from framework.config.job import PLAIN_SECTIONS
from framework.contracts import Trainer
from framework.core.annotations import Direction, InputUrl
from framework.core.errors import ConfigError
from framework.core.secrets import grants_access, is_credential
from framework.core.validation import type_hints
from framework.registry import GATES, HOOKS, MINERS, PUBLISHERS, RETENTION, TASKS, TRAINERS, TRIGGERS, WARM_STARTS

_COMPONENTS = {
    ("task", "trigger"): TRIGGERS,
    ("task", "warm_start"): WARM_STARTS,
    ("task",): TASKS,
    ("trainer",): TRAINERS,
    ("retention",): RETENTION,
    ("gate",): GATES,
    ("miner",): MINERS,
}
_CONNECTIONS = (["storage", "options"], ["data", "options"])


class Kind(Enum):
    FREE = auto()
    """Whatever Hydra's grammar makes of it."""
    TEXT = auto()
    INPUT = auto()
    """A path to read, which a sweep may vary."""
    DESTINATION = auto()
    """A path to write to, which no sweep varies."""
    PASSWORD = auto()
    NAMES = auto()
    TEXT_OR_NAMES = auto()


@dataclass(frozen=True)
class Kinds:
    config: abc.Mapping[str, Any]
    """With the `type` of each component chosen."""

    def of(self, key: str) -> Kind:
        path = key.split(".")
        hint = self._declaration(path)
        kind = _kind_of(hint)
        if kind is Kind.FREE and hint is not Any:
            return kind
        # A free-form key declares nothing. Only a password is spared Hydra's grammar, which would make 007 a 7.
        if kind is Kind.FREE:
            is_password = grants_access(path[-1]) if path[:2] in _CONNECTIONS else False
            return Kind.PASSWORD if is_password or (is_credential(path[-1]) and path[0] != "trainer") else kind
        if kind is Kind.TEXT and grants_access(path[-1]):
            return Kind.PASSWORD
        return kind

    def _declaration(self, path: list[str]) -> Any:
        """The annotation of the parameter that a key sets, or `Any` if there is none."""
        factories: list[Any] = []
        names = path[1:]
        with suppress(ConfigError):  # building the job reports it, among all other faults
            if path[0] in PLAIN_SECTIONS:
                factories = [PLAIN_SECTIONS[path[0]]]
            elif path[0] == "hooks":
                names = path[2:]
                factories = [HOOKS.get(self._type_at(path[:2]))]
            elif path[0] == "publishing":
                chosen = self._at(["publishing", "use"])
                factories = [PUBLISHERS.get(name) for name in chosen if chosen[name]]
            for place, registry in _COMPONENTS.items():
                if tuple(path[: len(place)]) == place and len(path) > len(place):
                    factories, names = [registry.get(self._type_at(list(place)))], path[len(place) :]
                    break
        hints = (_hint_at(factory, names) for factory in factories if names)
        return next((hint for hint in hints if hint is not Any), Any)

    def _type_at(self, path: list[str]) -> str:
        return str(self._at(path).get("type"))

    def _at(self, path: list[str]) -> abc.Mapping[str, Any]:
        section: Any = self.config
        for name in path:
            section = section.get(name) if isinstance(section, abc.Mapping) else None
        return section if isinstance(section, abc.Mapping) else {}


def _hint_at(factory: Any, names: list[str]) -> Any:
    hint = type_hints(factory).get(names[0], Any)
    if names[0] == "base_model" and _is_a(factory, Trainer) and _kind_of(hint) is Kind.TEXT:
        hint = InputUrl  # the contract defines this parameter as a model reference, so a trainer need not say so again
    for name in names[1:]:
        hint = next(filter(None, (_inside(member, name) for member in _members(hint))), Any)
    return hint


def _inside(hint: Any, name: str) -> Any:
    """The annotation of one item or field, or None if this is no container."""
    if _is_a(hint, BaseModel):
        return hint.model_fields[name].rebuild_annotation() if name in hint.model_fields else None
    if is_dataclass(hint):
        return type_hints(hint).get(name)
    arguments = get_args(hint)
    if arguments and _is_a(get_origin(hint), abc.Mapping):
        return arguments[-1]
    return _item_of(hint)


def _item_of(hint: Any) -> Any:
    items = [argument for argument in get_args(hint) if argument is not Ellipsis]
    is_list = _is_a(get_origin(hint), abc.Iterable) and not _is_a(get_origin(hint), abc.Mapping)
    return items[0] if is_list and items and all(item == items[0] for item in items) else None


def _kind_of(hint: Any) -> Kind:
    members = _members(hint)
    texts = [member for member in members if _is_text(member)]
    lists = [member for member in members if (item := _item_of(member)) and all(map(_is_text, _members(item)))]
    if not members or len(texts) + len(lists) < len(members):
        return Kind.FREE
    if lists:
        return Kind.TEXT_OR_NAMES if texts else Kind.NAMES
    if any(_is_a(member, SecretStr) for member in members):
        return Kind.PASSWORD
    markers = _markers(hint)
    if Direction.OUTPUT in markers:
        return Kind.DESTINATION
    if Direction.INPUT in markers or any(_is_a(member, PurePath, PathLike) for member in members):
        return Kind.INPUT
    return Kind.TEXT


def _markers(hint: Any) -> list[Any]:
    """The metadata of every `Annotated` in an annotation, or in the members of its union."""
    if get_origin(hint) is Annotated:
        inner, *metadata = get_args(hint)
        return metadata + _markers(inner)
    if get_origin(hint) in (Union, UnionType):
        return [marker for argument in get_args(hint) for marker in _markers(argument)]
    return []


def _members(hint: Any) -> list[Any]:
    """The types that an annotation allows, besides None."""
    if get_origin(hint) is Annotated:
        return _members(get_args(hint)[0])
    if get_origin(hint) in (Union, UnionType):
        return [member for argument in get_args(hint) for member in _members(argument)]
    return [] if hint is NoneType else [hint]


def _is_text(hint: Any) -> bool:
    if get_origin(hint) is Literal:
        return all(isinstance(choice, str) for choice in get_args(hint))
    return _is_a(get_origin(hint) or hint, str, PurePath, PathLike, SecretStr)


def _is_a(hint: Any, *kinds: type) -> bool:
    return inspect.isclass(hint) and not get_origin(hint) and issubclass(hint, kinds)
