"""Builds an object from YAML values, with its constructor's signature as the schema."""

import inspect
import typing
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import is_dataclass
from pathlib import PurePath
from typing import Any, TypeVar

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from framework.core import urls
from framework.core.errors import ConfigError, suggest
from framework.core.hints import secrets_in
from framework.core.secrets import declare, mask

T = TypeVar("T")

_RULES = ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True)


class Faults:
    """Gathers the errors of several components, so that a user fixes them all in one go."""

    def __init__(self) -> None:
        self._lines: list[str] = []

    def add(self, line: str) -> None:
        """Record one fault."""
        self._lines.append(line)

    @contextmanager
    def gathered(self) -> Iterator[None]:
        """Record a ConfigError that the block raises, and go on after the block."""
        try:
            yield
        except ConfigError as error:
            self.add(str(error))

    def raise_any(self) -> None:
        """Raise one ConfigError with all recorded faults, if there are any."""
        if self._lines:
            raise ConfigError("\n  ".join(self._lines))


def construct(factory: Callable[..., T], values: object, key: str) -> T:
    """Call `factory` with checked arguments. Raises a ConfigError that names every fault under `key`."""
    if not isinstance(values, Mapping):
        raise ConfigError(f"{key}: expected a group of settings, such as {key}.<name>=<value>.")
    parameters = inspect.signature(factory).parameters.values()
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    hints = type_hints(factory)
    remember_declared_secrets(factory, values)

    faults = Faults()
    arguments = {}
    for name, value in values.items():
        if name in named or takes_any:
            with faults.gathered():
                arguments[name] = _convert(hints.get(name, Any), value, key, name)
        else:
            faults.add(f"{key}.{name}: no such setting. {suggest(str(name), named)}")
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in values:
            faults.add(f"{key}.{name} is required. Add {key}.{name}=<value>.")
    faults.raise_any()
    try:
        return factory(**arguments)
    except ValueError as error:
        raise ConfigError(f"{key}: {error}") from error


def remember_declared_secrets(factory: Any, values: Mapping[str, Any]) -> None:
    """From now on, mask the values that the constructor annotates as secret, such as those of a `SecretStr`."""
    for parameter, hint in type_hints(factory).items():
        if parameter in values:
            for name, secret in secrets_in(hint, parameter, values[parameter]):
                declare(name, secret)


def type_hints(factory: Any, include_extras: bool = True) -> dict[str, Any]:
    """The annotations of a constructor's parameters."""
    annotated = factory.__init__ if inspect.isclass(factory) and not is_dataclass(factory) else factory
    return typing.get_type_hints(annotated, include_extras=include_extras)


def nullable(factory: Any) -> set[str]:
    """The parameters whose annotations allow None."""
    hints = type_hints(factory, include_extras=False)
    return {name for name, hint in hints.items() if hint is Any or type(None) in typing.get_args(hint)}


def _convert(hint: Any, value: object, key: str, name: str) -> object:
    """The value as its annotation asks for it. Raises a ConfigError that shows the value without its secrets."""
    try:
        adapter = TypeAdapter(hint, config=_RULES)
    except PydanticUserError:  # models and dataclasses bring their own rules
        adapter = TypeAdapter(hint)
    shown = mask({name: value})[name]
    try:
        converted = adapter.validate_python(value)
    except ValidationError as error:
        if value is None:
            raise ConfigError(f"{key}.{name} is required. Add {key}.{name}=<value>.") from None
        reason = error.errors()[0]["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise ConfigError(f"{key}.{name} is {shown!r}, but {reason}.") from None
    if isinstance(value, bool) and type(converted) in (int, float):
        raise ConfigError(f"{key}.{name} is {shown!r}, but it should be a number.")
    if isinstance(converted, PurePath) and isinstance(value, str):
        urls.check_local(value, f"{key}.{name}")
    return converted
