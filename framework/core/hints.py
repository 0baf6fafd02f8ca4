"""Takes type annotations apart, for the code that reads a constructor's signature as a schema."""

import inspect
from collections import abc
from dataclasses import is_dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, NewType, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, Secret, SecretBytes, SecretStr


def members(hint: Any) -> list[Any]:
    """The types that an annotation allows, besides None."""
    if get_origin(hint) is Annotated:
        return members(get_args(hint)[0])
    if get_origin(hint) in (Union, UnionType):
        return [member for argument in get_args(hint) for member in members(argument)]
    return [] if hint is NoneType else [hint]


def markers(hint: Any) -> list[Any]:
    """The metadata of every `Annotated` in an annotation, or in the members of its union."""
    if get_origin(hint) is Annotated:
        inner, *metadata = get_args(hint)
        return metadata + markers(inner)
    if get_origin(hint) in (Union, UnionType):
        return [marker for argument in get_args(hint) for marker in markers(argument)]
    return []


def is_a(hint: Any, *classes: type) -> bool:
    """Whether an annotation is a plain subclass of one of these. `list[str]` is none, but its origin `list` is."""
    return inspect.isclass(hint) and not get_origin(hint) and issubclass(hint, classes)


def inside(hint: Any, name: str) -> Any:
    """The annotation of one field or item of a container, or None if there is no such thing."""
    if is_a(hint, BaseModel):
        for field_name, field in hint.model_fields.items():
            if name in (field_name, field.validation_alias):
                return field.rebuild_annotation()
        return None
    if is_dataclass(hint):
        return get_type_hints(hint, include_extras=True).get(name)
    if is_a(hint, dict):  # a TypedDict
        return get_type_hints(hint).get(name)
    arguments = get_args(hint)
    if arguments and is_a(get_origin(hint), abc.Mapping):
        return arguments[-1]
    return item_of(hint)


def item_of(hint: Any) -> Any:
    """The annotation that all items of a list or tuple share, or None."""
    items = _items_of(hint)
    return items[0] if items and all(item == items[0] for item in items) else None


def is_secret(hint: Any) -> bool:
    """Whether an annotation is one of Pydantic's secret types, such as `SecretStr`."""
    if isinstance(hint, NewType):
        return is_secret(hint.__supertype__)
    return is_a(get_origin(hint) or hint, SecretStr, SecretBytes, Secret)


def secrets_in(hint: Any, name: str, value: Any) -> abc.Iterator[tuple[str, Any]]:
    """The parts of a setting that its annotation declares secret, each with the name of the key that holds it."""
    for member in members(hint):
        if is_secret(member):
            yield name, value
        elif item_hints := _items_of(member):
            items = value if isinstance(value, list | tuple) else [value]
            for item_hint in item_hints:
                for item in items:
                    yield from secrets_in(item_hint, name, item)
        elif isinstance(value, abc.Mapping):
            for key, item in value.items():
                if item_hint := inside(member, str(key)):
                    yield from secrets_in(item_hint, str(key), item)


def _items_of(hint: Any) -> list[Any]:
    origin = get_origin(hint)
    if not is_a(origin, abc.Iterable) or is_a(origin, abc.Mapping):
        return []
    return [argument for argument in get_args(hint) if argument is not Ellipsis]
