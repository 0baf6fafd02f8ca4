"""The secrets that this process has met, so that they can be hidden wherever they turn up."""

import os
from urllib.parse import unquote

from framework.core.secrets.signs import (
    DESCRIBING_WORDS,
    is_everyday,
    is_path,
    is_secret_variable,
    leaves,
    looks_generated,
    may_be_secret,
    snake_case,
)

MASK = "***"
# Shorter values turn up in ordinary text, so they are masked by their key alone.
SHORTEST_REDACTED = 6

all_secrets: set[str] = set()
"""Every known secret that is long enough to be replaced in text."""
unmistakable: set[str] = set()
"""The known secrets that cannot be the name of a column, a class or a file by chance."""
declared: set[tuple[str, str]] = set()
"""The secrets that an annotation declares, each with the name of its key. There it is masked, however short it is."""


def remember(secret: object) -> None:
    """Have `redact` hide this value from now on."""
    text = str(secret)
    if len(text) >= SHORTEST_REDACTED:
        all_secrets.update((text, unquote(text)))
        if not is_everyday(text):
            unmistakable.update((text, unquote(text)))


def remember_environment() -> None:
    """Remember the value of every environment variable that looks like a secret."""
    for name, value in os.environ.items():
        if is_secret_variable(name, value):
            remember(value)


def remember_interpolated(variable: str) -> None:
    """Remember an environment variable that the settings refer to, if it may be a secret.

    Such a value is in the settings by no coincidence, so it is masked there whatever it looks like.
    """
    value = os.environ.get(variable, "")
    if is_secret_variable(variable, value) and len(value) >= SHORTEST_REDACTED:
        all_secrets.add(value)
        unmistakable.add(value)
    elif may_be_secret(variable, value) and not is_path(value):
        remember_doubtful(variable, value)


def remember_doubtful(name: str, value: object) -> None:
    """Remember a value whose key only suggests a secret.

    It is hidden in logs. In other settings it is hidden only if it looks generated, since it may also be a column or a
    file that they name, and those must stay usable.
    """
    text = str(value)
    last_word = snake_case(name).rpartition("_")[2]
    if last_word not in DESCRIBING_WORDS and len(text) >= SHORTEST_REDACTED:
        all_secrets.add(text)
        if looks_generated(text) and not is_path(text):
            unmistakable.add(text)


def is_declared(name: str, value: object) -> bool:
    """Whether a key holds a value that was declared secret under that name."""
    return any((name, str(leaf)) in declared for leaf in leaves(value))


def replaced(text: str, secrets: set[str]) -> str:
    """The text with each of these secrets masked, the longest first."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text
