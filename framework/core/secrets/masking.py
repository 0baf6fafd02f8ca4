"""Hides secrets in what people read: logs, pages and the stored configuration."""

from collections.abc import Mapping
from typing import Any

from framework.core.secrets.known import (
    MASK,
    all_secrets,
    declared,
    is_declared,
    remember,
    remember_doubtful,
    replaced,
    unmistakable,
)
from framework.core.secrets.signs import is_secret, leaves, may_be_secret
from framework.core.secrets.urls import QUERY, USER_INFO, public_url, split_user_info, unsigned

_ONLY_SHOWN = ("data.options", "hooks", "publishing", "storage", "vars")
"""The parts of a stored configuration that no code reads back, so that hiding too much there does no harm."""


def declare(name: str, value: object) -> None:
    """Have `mask` hide this value under a key of this name, and `redact` in any text, whatever either looks like."""
    for leaf in leaves(value):
        if leaf is not None and not isinstance(leaf, bool) and leaf != "":
            declared.add((name, str(leaf)))
            remember(leaf)
            remember(public_url(str(leaf)))  # `redact` hides a URL's query first, and must still know the rest


def redact(text: str) -> str:
    """The text without known secrets, and without the passwords and queries of its URLs."""
    text = QUERY.sub(rf"\1?{MASK}", text)
    text = USER_INFO.sub(lambda found: f"{MASK}@" if ":" in found[1] else found[0], text)
    return replaced(text, all_secrets)


def mask(settings: Any) -> Any:
    """A copy of nested settings that is safe to show and store. The secrets in it are remembered.

    A value under an ordinary key stays usable: a URL only loses its credentials, and the label `species` stays
    even if some password happens to be that word.
    """
    _collect(settings)
    return _masked(settings)


def _is_only_shown(prefix: str) -> bool:
    return any(prefix.startswith(f"{part}.") for part in _ONLY_SHOWN)


def _collect(value: Any, prefix: str = "") -> None:
    """Remember the secrets in nested settings. `prefix` is the value's dotted key, with a dot at its end."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            if is_secret(str(name), item):
                for leaf in leaves(item):
                    remember(leaf)
            elif _is_only_shown(prefix) and may_be_secret(str(name), item):
                for leaf in leaves(item):
                    remember_doubtful(str(name), leaf)
            _collect(item, f"{prefix}{name}.")
    elif isinstance(value, list | tuple):
        for item in value:
            _collect(item, prefix)
    elif isinstance(value, str):
        split_user_info(value)


def _masked(value: Any, prefix: str = "") -> Any:
    """A copy of nested settings with their secrets hidden. `prefix` is as for `_collect`."""

    def is_hidden(name: str, item: object) -> bool:
        if is_declared(name, item):
            return True
        return is_secret(name, item) or (_is_only_shown(prefix) and may_be_secret(name, item))

    if isinstance(value, Mapping):
        return {
            name: MASK if is_hidden(str(name), item) else _masked(item, f"{prefix}{name}.")
            for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_masked(item, prefix) for item in value]
    if not isinstance(value, str):
        return value
    if _is_only_shown(prefix):
        return redact(value)
    return replaced(unsigned(value), all_secrets if value.startswith(("http://", "https://")) else unmistakable)
