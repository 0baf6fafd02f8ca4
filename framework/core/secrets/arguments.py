"""Hides the secrets in the arguments of a user's program, whose meaning only their names hint at."""

import re
from collections.abc import Sequence

from framework.core.secrets.known import MASK
from framework.core.secrets.masking import redact
from framework.core.secrets.signs import is_credential, is_secret, may_be_secret
from framework.core.secrets.urls import split_user_info

_FLAG = re.compile(r"--?[A-Za-z][\w.-]*")
_ASSIGNMENT = re.compile(r"([-+~]*[\w./@-]+)=(.*)", re.DOTALL)
_INNER_PAIR = re.compile(r"""(?<![\w-])([\w-]+)\\?["']?\s*[:=]\s*(?=([^\s,;&}\]]{0,64}))""")
"""A name and the start of its value inside an argument, as in JSON, a header or a connection string."""


def masked_arguments(words: Sequence[str]) -> list[str]:
    """The arguments without the secrets in `--token abc`, `--token=abc`, `db.password=abc`, nested values and URLs."""
    masked = []
    for before, word in zip(["", *words], words, strict=False):
        is_flags_value = _FLAG.fullmatch(before) and not word.startswith("--")
        if is_flags_value and _names_secret(before, word):
            masked.append(MASK)
        elif assignment := _ASSIGNMENT.fullmatch(word):
            name, value = assignment.groups()
            masked.append(f"{name}={MASK if _names_secret(name, value) else _masked_value(value)}")
        else:
            masked.append(_masked_value(word))
    return masked


def _masked_value(text: str) -> str:
    """A value that holds a named secret is hidden whole, since its syntax is not known."""
    text = redact(split_user_info(text)[0])
    return MASK if any(_names_secret(name, value) for name, value in _INNER_PAIR.findall(text)) else text


def _names_secret(key: str, text: str) -> bool:
    """Whether any part of a dotted key or flag suggests that its value is a secret."""
    value = int(text) if re.fullmatch(r"\d{1,9}", text) else text  # `--max-tokens 512` is none
    names = key.lstrip("-+~").split(".")
    return any(is_credential(name) or is_secret(name, value) or may_be_secret(name, value) for name in names)
