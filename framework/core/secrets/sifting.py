"""Leaves credentials out of what code reads back: identities and exported models."""

import logging
import re
from collections.abc import Callable, Mapping
from typing import Any

from framework.core.secrets.known import SHORTEST_REDACTED, all_secrets
from framework.core.secrets.signs import (
    ACCESS_WORD,
    PASSWORD_WORDS,
    PATH_WORDS,
    grants_access,
    is_credential,
    is_plain,
    is_secret,
    leaves,
    looks_generated,
    snake_case,
)
from framework.core.secrets.urls import comparable, unsigned

log = logging.getLogger(__name__)


_AMBIGUOUS_KEYS = frozenset({"auth", "credential", "secret", "token"})
"""Names of credentials that a model may also use for a setting of its own."""
_KEY_ID = re.compile(r"[A-Z]{16}|[A-Za-z]{6}\d\d")


def without_credentials(settings: Any, prefix: str = "") -> Any:
    """A copy of nested settings to compare runs by. It does not depend on the environment.

    Credentials are left out, with a warning if one might be a setting instead. `prefix` goes before the keys in it.
    """
    doubtful: list[str] = []
    kept = _sifted(settings, prefix, doubtful, comparable)
    for key in doubtful:
        log.warning(
            "%s is taken for a credential, so it is neither compared between runs nor exported. "
            "If it shapes the model, give the key another name.",
            key,
        )
    return kept


def for_export(settings: Any) -> tuple[Any, list[str]]:
    """A copy of nested settings to rebuild a model from, and the keys left out that it may need after all."""
    generated = [secret for secret in all_secrets if looks_generated(secret)]

    def public(key: str, text: str) -> str | None:
        text = unsigned(text)
        holds_secret = not key.endswith("type") and any(secret in text for secret in generated)
        return None if holds_secret else text

    doubtful: list[str] = []
    return _sifted(settings, "", doubtful, public), doubtful


def _sifted(value: Any, prefix: str, doubtful: list[str], convert: Callable[[str, str], str | None]) -> Any:
    """The value without credentials. `convert` takes a key and its text, and gives the text to keep, if any."""
    if isinstance(value, Mapping):
        kept = {}
        for name, item in value.items():
            if not _holds_credential(snake_case(str(name)), item, value):
                rest = _sifted(item, f"{prefix}{name}.", doubtful, convert)
                if rest is not None or item is None:
                    kept[name] = rest
            elif _might_be_setting(snake_case(str(name)), item):
                doubtful.append(f"{prefix}{name}")
        return kept
    if isinstance(value, list | tuple):
        return [_sifted(item, f"{prefix}{number}.", doubtful, convert) for number, item in enumerate(value)]
    if isinstance(value, str):
        key = prefix.removesuffix(".")
        value = convert(key, value)
        if value is None:
            doubtful.append(key)
    return value


def _holds_credential(name: str, value: object, neighbours: Mapping[Any, Any]) -> bool:
    """Whether a key holds a credential. `neighbours` is the mapping that the key is in.

    It judges by both key and value, since models speak of tokens and keys too.
    """
    words = name.split("_")
    if isinstance(value, list | tuple):
        return any(_holds_credential(name, item, neighbours) for item in value)
    if isinstance(value, Mapping):  # one with a type is a component, whose keys are judged one by one
        is_login = grants_access(name) and name != "key" and words[-1] != "token" and "type" not in value
        return is_login and any(isinstance(leaf, str) for leaf in leaves(value))
    if not isinstance(value, str):
        return words[-1] in PASSWORD_WORDS - _AMBIGUOUS_KEYS and is_secret(name, value)
    if is_credential(name) and name not in _AMBIGUOUS_KEYS:
        return True
    if words[-1] in PATH_WORDS:  # its content would count, but `token_file` may be a vocabulary
        stem = name.rpartition("_")[0]
        return is_credential(stem) and stem != "token"
    if not is_secret(name, value):
        return False
    if name == "key":  # fsspec's name for an access key's id, and a transform's for a field
        return "secret" in neighbours or looks_generated(value) or bool(_KEY_ID.search(value))
    if words[-1] == "token":
        return len(value) >= SHORTEST_REDACTED and (name == "token" or not is_plain(value))
    is_only_about_tokens = not re.search(ACCESS_WORD, name.replace("token", ""))
    return looks_generated(value) or not is_only_about_tokens


def _might_be_setting(name: str, value: object) -> bool:
    """Whether a value that is taken for a credential could be a setting of the model after all."""
    is_certain = is_credential(name) and name not in _AMBIGUOUS_KEYS
    return not is_certain and not (grants_access(name) and any(looks_generated(str(leaf)) for leaf in leaves(value)))
