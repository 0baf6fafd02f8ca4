"""Recognises secrets in settings, URLs and the environment, and keeps them out of text."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

MASK = "***"

_SECRET_NAME = re.compile(
    r"(^|[_-])(secret|password|passwd|passphrase|token|credentials?|auth|authorization|cookie|headers|sas)($|[_-])"
    r"|(^|[_-])(connection_string)($|[_-])"
    r"|(access|account|api|private|customer|subscription)[_-]?key",
    re.IGNORECASE,
)
CREDENTIAL_KEYS = frozenset(
    """
    access_key access_key_id access_token account_key api_key api_secret api_token auth auth_token authorization
    aws_access_key_id aws_secret_access_key aws_session_token bearer_token client_secret connection_string credential
    credentials hf_token hub_token passphrase passwd password private_key sas_token secret secret_access_key secret_key
    session_token token use_auth_token
    """.split()  # noqa: SIM905
)
"""The exact keys whose text is a credential. It grants access and shapes no model, so it is never stored."""
_USER_INFO = re.compile(r"(?<=://)([^/\s:@\[\]]*:(?!\d+/)[^\s@]*|[^/\s@]+)@")
_QUERY = re.compile(r"(https?://[^\s?'\"]*)\?([^\s'\"]+)")
# Shorter values turn up in ordinary text, so they are masked by their key alone.
_SHORTEST_REDACTED = 6

_known: set[str] = set()


def remember(secret: object) -> None:
    """Have `redact` hide this value from now on."""
    if len(text := str(secret)) >= _SHORTEST_REDACTED:
        _known.update((text, unquote(text)))


def remember_environment() -> None:
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and not os.path.isabs(value):  # noqa: PTH117
            remember(value)


def split_user_info(url: str) -> tuple[str, str, str]:
    """The URL without credentials, then the user and the password, either of which may be empty."""
    if not (found := _USER_INFO.search(url)):
        return url, "", ""
    user, _, password = found[1].partition(":")
    # Azure spells its location container@account, which is no secret.
    if not password and not url.startswith("http"):
        return url, "", ""
    remember(password or user)
    return url[: found.start()] + url[found.end() :], unquote(user), unquote(password)


def public_url(url: str) -> str:
    """The URL without credentials or a signed query."""
    return _QUERY.sub(r"\1", split_user_info(url)[0])


def redact(text: str) -> str:
    text = _QUERY.sub(rf"\1?{MASK}", text)
    text = _USER_INFO.sub(lambda found: f"{MASK}@" if ":" in found[1] else found[0], text)
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def mask(settings: Any) -> Any:
    """A copy of nested settings that is safe to show and store. The secrets in it are remembered."""
    _collect(settings)
    return _masked(settings)


def without_credentials(settings: Any) -> Any:
    """A copy of nested settings for code to read back: credentials are left out, and all else is unchanged.

    Unlike `mask`, it goes by no resemblance and does not depend on the environment.
    """
    if isinstance(settings, Mapping):
        return {
            name: without_credentials(value)
            for name, value in settings.items()
            if not (str(name).lower() in CREDENTIAL_KEYS and isinstance(value, str))
        }
    if isinstance(settings, list | tuple):
        return [without_credentials(item) for item in settings]
    return public_url(settings) if isinstance(settings, str) and "://" in settings else settings


def _is_secret(name: str, value: object) -> bool:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return (name == "key" or bool(_SECRET_NAME.search(name))) and value is not None and not isinstance(value, bool)


def _collect(value: Any, secret: bool = False) -> None:
    if isinstance(value, Mapping):
        for name, item in value.items():
            _collect(item, secret or _is_secret(str(name), item))
    elif isinstance(value, list | tuple):
        for item in value:
            _collect(item, secret)
    elif secret:
        remember(value)
    elif isinstance(value, str):
        split_user_info(value)


def _masked(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: MASK if _is_secret(str(name), item) else _masked(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_masked(item) for item in value]
    return redact(value) if isinstance(value, str) else value
