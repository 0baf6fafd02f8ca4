"""Keeps secrets away from Hydra, whose sweepers, launchers and callbacks write settings and overrides to files.

In all that Hydra is given, a secret is replaced by `${framework.secret:<id>}`. The value stays in this process, and
reaches launched jobs through their environment.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

from omegaconf import AnyNode, Container, DictConfig, ListConfig

from framework.core.errors import ConfigError
from framework.core.secrets import mask, redact, remember, remember_interpolated
from framework.core.secrets.signs import is_secret_variable

RESOLVER = "framework.secret"

_VARIABLE = "FRAMEWORK_SEALED_SECRETS"
_SEALED = rf"\$\{{{RESOLVER}:(\w+)}}"
_REFERENCE = re.compile(r"\$\{([\w.]+|oc\.env:\w+|framework\.secret:\w+)\}")
_ASSIGNMENT = re.compile(r"""(\w+)=[\\'"]*([^\s$\\'"][^\s\\'";]*)""")
_READS_VARIABLE = re.compile(r"oc\.env:\s*(\w+)")

_secrets: dict[str, Any] = json.loads(os.environ.get(_VARIABLE, "{}"))
"""The sealed values, by id. An id is random, since a hash would give a weak password away."""


def sealed(key: str, value: Any) -> Any:
    """The value of a dotted key, with each secret in it sealed."""
    return _sealed_where_masked(value, masked(key, value))


def masked(key: str, value: Any) -> Any:
    """The value of a dotted key, with each secret in it masked."""
    if key.startswith("hydra."):
        _remember_assignments(str(value))
    # Hydra's own section is searched as keenly as those that no code of ours reads back.
    names = re.sub(r"^hydra\b", "vars", key).split(".")
    nested = value
    for name in reversed(names):
        nested = {name: nested}
    shown = mask(nested)
    for name in names:
        shown = shown[name] if isinstance(shown, dict) else shown
    return shown


def seal_in_place(node: DictConfig | ListConfig, values: Any, key: str) -> None:
    """Seal the secrets in the section of this key. `values` is its content, with interpolations not resolved."""
    _assign_differences(node, values, sealed(key, values))


def is_sealed(value: Any) -> bool:
    """Whether a value or an override holds a sealed secret."""
    return f"${{{RESOLVER}:" in str(value)


def shown(value: Any) -> Any:
    """A value for people to read, in which a sealed text appears without its secret."""
    if not is_sealed(value):
        return value
    return re.sub(_SEALED, lambda found: redact(str(_secrets[found[1]])), str(value))


def opened(value: Any) -> Any:
    """A single value as it was before this process sealed it. Any other is returned as it is."""
    found = re.fullmatch(_SEALED, str(value))
    return _secrets.get(found[1], value) if found else value


def unsealed(name: str, *, _parent_: Container) -> Any:
    """The resolver. A sealed value may hold interpolations of its own."""
    if name not in _secrets:
        raise ConfigError(
            "The launcher has not passed the command's environment, and with it a secret, on to this job. "
            "Give the secret as ${oc.env:<name>}, and set that variable where the job runs."
        )
    remember_variables(_secrets[name])
    node = AnyNode(_secrets[name], parent=_parent_)._dereference_node()
    return node if isinstance(node, Container) else node._value()


def remember_variables(settings: object) -> None:
    """Remember the environment variables that unresolved settings refer to, if they may be secrets."""
    for variable in _READS_VARIABLE.findall(str(settings)):
        remember_interpolated(variable)


@contextmanager
def passed_on() -> Iterator[None]:
    """Within this block, new processes inherit the sealed values."""
    os.environ[_VARIABLE] = json.dumps(_secrets)
    try:
        yield
    finally:
        os.environ.pop(_VARIABLE, None)


def _remember_assignments(text: str) -> None:
    """Remember the secrets in shell commands, such as the `export NAME=value` of a launcher's `setup`."""
    for name, value in _ASSIGNMENT.findall(text):
        if is_secret_variable(name, value):
            remember(value)


def _sealed_where_masked(value: Any, shown: Any) -> Any:
    """The value with each part sealed that differs in its masked copy. A mask may stand for a whole list or mapping."""
    if isinstance(value, dict):
        inner = shown if isinstance(shown, dict) else dict.fromkeys(value, shown)
        return {name: _sealed_where_masked(item, inner[name]) for name, item in value.items()}
    if isinstance(value, list):
        items = shown if isinstance(shown, list) else [shown] * len(value)
        return list(map(_sealed_where_masked, value, items))
    is_public = repr(value) == repr(shown) or not isinstance(value, str | int | float) or isinstance(value, bool)
    if is_public or _REFERENCE.fullmatch(str(value)):
        return value
    name = next((name for name, known in _secrets.items() if repr(known) == repr(value)), f"s{uuid4().hex[:12]}")
    _secrets[name] = value
    return f"${{{RESOLVER}:{name}}}"


def _assign_differences(node: Any, before: Any, after: Any) -> None:
    for name in before if isinstance(before, dict) else range(len(before)):
        if isinstance(before[name], dict | list):
            _assign_differences(node._get_node(name), before[name], after[name])
        elif before[name] is not after[name]:
            node[name] = after[name]
